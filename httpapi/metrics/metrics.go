// Package metrics serves Prometheus's /metrics on masters and agents.
package metrics

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/reeve/reeve/api/version"
	"github.com/reeve/reeve/httpapi/guard"
)

// Path is where Prometheus looks by default.
const Path = "/metrics"

// Scrape collects the figures of one request. Names get the prefix reeve_.
type Scrape struct{ samples []prometheus.Metric }

// Gauge adds a value that may fall.
func (s *Scrape) Gauge(name, help string, value float64, labels prometheus.Labels) {
	s.add(prometheus.GaugeValue, name, help, value, labels)
}

// Flag adds a gauge that is 1 or 0.
func (s *Scrape) Flag(name, help string, set bool) {
	s.Gauge(name, help, map[bool]float64{true: 1}[set], nil)
}

// Counter adds a value that only rises.
func (s *Scrape) Counter(name, help string, value float64, labels prometheus.Labels) {
	s.add(prometheus.CounterValue, name, help, value, labels)
}

// add leaves out a sample whose label, such as a resource's name, is not UTF-8.
func (s *Scrape) add(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
	if sample, err := prometheus.NewConstMetric(prometheus.NewDesc("reeve_"+name, help, nil, labels), kind, value); err == nil {
		s.samples = append(s.samples, sample)
	}
}

// Route serves this node's own figures, with those of its process and of the Go runtime.
func Route(measure func(*http.Request, *Scrape)) guard.Route {
	return guard.Route{Path: Path, Level: guard.Client, Handler: func(w http.ResponseWriter, r *http.Request) {
		var scrape Scrape
		scrape.Gauge("build_info", "The version of reeve.", 1, prometheus.Labels{"version": version.Reeve})
		measure(r, &scrape)
		registry := prometheus.NewRegistry()
		registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
			prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
				for _, sample := range scrape.samples {
					out <- sample
				}
			}))
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(w, r)
	}}
}
