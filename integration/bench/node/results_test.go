//go:build bench

package node

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"
)

const (
	reeveName   = "reeve"
	tunedName   = "Nomad, tuned"
	defaultName = "Nomad, defaults"
	floorName   = "Floor"
)

type measure struct {
	name, unit string
	// target is the ratio to beat, or 0 if there is none.
	target       float64
	moreIsBetter bool
}

var (
	started          = measure{"One task, submit to started", "ms", 15, false}
	finished         = measure{"One task, submit to reported finished", "ms", 20, false}
	throughput       = measure{"Short tasks a second", "", 25, true}
	running          = measure{"200 tasks reported running", "ms", 25, false}
	stopped          = measure{"Those 200 stopped and gone", "ms", 15, false}
	runningThousand  = measure{"1,000 tasks reported running", "ms", 0, false}
	stoppedThousand  = measure{"Those 1,000 stopped and gone", "ms", 0, false}
	memoryPerTask    = measure{"Memory per running task", "KiB", 500, false}
	sleepingCPU      = measure{"Cpu while 200 tasks sleep", "cores", 8, false}
	sleepingAgentCPU = measure{"The same, without the masters", "cores", 0, false}
	idleAgent        = measure{"Idle agent, RSS", "MiB", 2, false}
	idleAgentHeap    = measure{"The same, without the binary's pages", "MiB", 0, false}
	failover         = measure{"Leader killed to first write", "ms", 4, false}
	silentFailover   = measure{"Leader frozen to first write", "ms", 0, false}

	measures = []measure{started, finished, throughput, running, stopped, runningThousand, stoppedThousand, memoryPerTask, sleepingCPU, sleepingAgentCPU, idleAgent, idleAgentHeap, failover, silentFailover}
)

type cell struct {
	measure
	system string
}

// results has each cell's samples, sorted.
type results map[cell][]float64

func (r results) add(what measure, system string, value float64) {
	key := cell{what, system}
	r[key] = append(r[key], value)
	slices.Sort(r[key])
}

func median(sorted []float64) float64 {
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// figure keeps three significant digits.
func figure(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	return humanize.Commaf(rounded)
}

// ratio says how many times better reeve is than the better of Nomad's two setups, or 0.
func (r results) ratio(what measure) float64 {
	var ratios []float64
	ours := r[cell{what, reeveName}]
	for _, peer := range []string{tunedName, defaultName} {
		if theirs := r[cell{what, peer}]; len(ours) > 0 && len(theirs) > 0 {
			ratio := median(theirs) / median(ours)
			if what.moreIsBetter {
				ratio = 1 / ratio
			}
			ratios = append(ratios, ratio)
		}
	}
	if len(ratios) == 0 {
		return 0
	}
	return slices.Min(ratios)
}

func (r results) print(out io.Writer) {
	fmt.Fprintf(out, "\n| Measure | %s | %s | %s | %s | Ratio | Target |\n|---|---|---|---|---|---|---|\n", reeveName, tunedName, defaultName, floorName)
	for _, what := range measures {
		fmt.Fprint(out, "| ", what.name)
		if what.unit != "" {
			fmt.Fprint(out, ", ", what.unit)
		}
		for _, system := range []string{reeveName, tunedName, defaultName, floorName} {
			fmt.Fprint(out, " | ")
			samples := r[cell{what, system}]
			if len(samples) > 0 {
				fmt.Fprint(out, figure(median(samples)))
			}
			if len(samples) > 1 {
				fmt.Fprintf(out, " (%s to %s)", figure(samples[0]), figure(samples[len(samples)-1]))
			}
		}
		switch ratio := r.ratio(what); {
		case ratio <= 0:
			fmt.Fprintln(out, " | | |")
		case what.target == 0:
			fmt.Fprintf(out, " | **%sx** | |\n", figure(ratio))
		default:
			fmt.Fprintf(out, " | **%sx** | %gx |\n", figure(ratio), what.target)
		}
	}
	if ours, bare := r[cell{runningThousand, reeveName}], r[cell{runningThousand, floorName}]; len(ours) > 0 && len(bare) > 0 {
		fmt.Fprintf(out, "\n%s: %sx the floor's time; the target is at most 3x.\n", runningThousand.name, figure(median(ours)/median(bare)))
	}
}

// chart draws a bar for each ratio and a tick for its target, on a logarithmic scale.
func (r results) chart() []byte {
	const left, decade, row, top = 290.0, 130.0, 28, 44
	compared := slices.DeleteFunc(slices.Clone(measures), func(what measure) bool { return r.ratio(what) <= 0 })
	x := func(ratio float64) float64 { return left + decade*math.Log10(max(ratio, 1)) }
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="800" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-weight="bold">How many times better than Nomad (logarithmic; the tick is the target)</text>
`, top+row*len(compared)+8)
	for i, what := range compared {
		y, ratio := top+row*i, r.ratio(what)
		svg = fmt.Appendf(svg, `<text x="%.0f" y="%d" text-anchor="end">%s</text><rect x="%.0f" y="%d" width="%.0f" height="18" fill="#2f6fb0"/>`+
			`<text x="%.0f" y="%d">%sx</text>`+"\n",
			left-10, y+14, what.name, left, y, x(ratio)-left, x(max(ratio, what.target))+8, y+14, figure(ratio))
		if what.target > 0 {
			svg = fmt.Appendf(svg, `<rect x="%.0f" y="%d" width="2" height="24" fill="#e08a00"/>`+"\n", x(what.target), y-3)
		}
	}
	return append(svg, "</svg>\n"...)
}
