// Package bench holds the benchmarks, under the build tag bench. docs/performance.md says how to run them.
package bench
