//go:build bench

package node

import (
	"flag"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/integration/harness"
)

var (
	rounds    = flag.Int("rounds", 3, "how often each system is started afresh and measured")
	failovers = flag.Int("failovers", 4, "how many leaders are killed in each round; half as many are frozen")
	idleFor   = flag.Duration("idle", 10*time.Second, "how long cpu use is watched")
	chartFile = flag.String("chart", "", "where to draw the ratios, as SVG")
)

const (
	sleepers   = 200
	settleTime = 5 * time.Second
)

// launcher starts copies of a command.
type launcher interface {
	launch(count int, argv ...string) job
}

// job waits for what its system reports.
type job interface {
	awaitRunning()
	awaitFinished()
	// stop returns once the system says that nothing is left, and that logs are stored if it keeps any.
	stop()
}

// cluster is three masters and one agent.
type cluster interface {
	launcher
	agentPIDs() []int
	// aimAtLeader returns the leader's process, a write to the other masters, and a function that restarts the leader.
	aimAtLeader() (pid int, write func() bool, restart func())
}

func TestBesideNomad(t *testing.T) {
	require.Equal(t, 1, os.Getppid(), "this counts every process that it sees: run it with `make bench`, in namespaces of its own")
	results := results{}
	for round := range *rounds {
		t.Run(floorName, func(t *testing.T) {
			m := meter{t, floorName, results}
			m.singleTasks(floor{t})
			m.shortTasks(floor{t}, 2000)
			m.sleep(floor{t}, sleepers, running, stopped, nil)
			m.sleep(floor{t}, 1000, runningThousand, stoppedThousand, nil)
		})
		t.Run(reeveName, func(t *testing.T) {
			m, c := meter{t, reeveName, results}, startReeve(t)
			m.cluster(c, 2000)
			m.sleep(c, 1000, runningThousand, stoppedThousand, nil)
			require.Equal(t, 1, c.terms(), "a leader was lost under load")
			m.failover(c)
		})
		t.Run(tunedName, func(t *testing.T) {
			m, c := meter{t, tunedName, results}, startNomad(t, true)
			m.cluster(c, 200)
			m.failover(c)
		})
		if round == 0 {
			t.Run(defaultName, func(t *testing.T) { meter{t, defaultName, results}.cluster(startNomad(t, false), 100) })
		}
	}
	results.print(os.Stdout)
	if *chartFile != "" && !t.Failed() && results.ratio(started) > 0 {
		require.NoError(t, os.WriteFile(*chartFile, results.chart(), 0o644))
	}
}

// meter measures one system.
type meter struct {
	t       *testing.T
	system  string
	results results
}

func (m meter) record(what measure, value float64) { m.results.add(what, m.system, value) }

func (m meter) recordTime(what measure, since time.Time) {
	m.record(what, time.Since(since).Seconds()*1000)
}

// cluster weighs the sleepers after a few single tasks, so that what is paid once for all is not counted for each.
func (m meter) cluster(c cluster, shortTasks int) {
	time.Sleep(settleTime)
	all, anonymous := resident(m.t, c.agentPIDs())
	m.record(idleAgent, float64(all)/(1<<20))
	m.record(idleAgentHeap, float64(anonymous)/(1<<20))
	m.singleTasks(c)
	time.Sleep(settleTime)
	before := weigh(m.t)
	m.sleep(c, sleepers, running, stopped, func() {
		time.Sleep(settleTime)
		began, first := time.Now(), weigh(m.t)
		time.Sleep(*idleFor)
		last := weigh(m.t)
		m.record(sleepingCPU, float64(last.cpu-first.cpu)/float64(time.Since(began)))
		m.record(sleepingAgentCPU, float64(last.agentCPU-first.agentCPU)/float64(time.Since(began)))
		m.record(memoryPerTask, float64(last.pss-before.pss)/sleepers/1024)
	})
	// What is left of the sleepers' clean-up is not charged to the short tasks.
	time.Sleep(settleTime)
	m.shortTasks(c, shortTasks)
}

func (m meter) singleTasks(l launcher) {
	path := filepath.Join(m.t.TempDir(), "started")
	require.NoError(m.t, syscall.Mkfifo(path, 0o666))
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(m.t, err)
	defer pipe.Close()
	for range 10 {
		time.Sleep(100 * time.Millisecond)
		began, startedAt := time.Now(), make(chan time.Time, 1)
		go func() {
			_, _ = pipe.Read(make([]byte, 1))
			startedAt <- time.Now()
		}()
		one := l.launch(1, "/bin/sh", "-c", "echo >"+path)
		one.awaitFinished()
		m.recordTime(finished, began)
		m.record(started, (<-startedAt).Sub(began).Seconds()*1000)
	}
}

func (m meter) shortTasks(l launcher, count int) {
	began := time.Now()
	many := l.launch(count, "/bin/true")
	many.awaitFinished()
	if m.system == reeveName {
		many.stop()
	}
	m.record(throughput, float64(count)/time.Since(began).Seconds())
}

func (m meter) sleep(l launcher, count int, up, down measure, meanwhile func()) {
	began := time.Now()
	sleeping := l.launch(count, "/bin/sleep", "3600")
	sleeping.awaitRunning()
	m.recordTime(up, began)
	awaitSleepers(m.t, count)
	if meanwhile != nil {
		meanwhile()
	}
	began = time.Now()
	sleeping.stop()
	awaitSleepers(m.t, 0)
	m.recordTime(down, began)
}

// failover also freezes leaders: a killed one's closed sockets give a warning that a lost host does not.
func (m meter) failover(c cluster) {
	m.loseLeaders(c, *failovers, syscall.SIGKILL, failover)
	m.loseLeaders(c, *failovers/2, syscall.SIGSTOP, silentFailover)
}

func (m meter) loseLeaders(c cluster, count int, signal syscall.Signal, what measure) {
	for range count {
		pid, write, restart := c.aimAtLeader()
		began, written := time.Now(), make(chan struct{}, 1)
		require.NoError(m.t, syscall.Kill(pid, signal))
		attempts := time.NewTicker(25 * time.Millisecond)
		for waiting := true; waiting; {
			require.Less(m.t, time.Since(began), harness.Patience, "no write succeeded")
			select {
			case <-written:
				waiting = false
			case <-attempts.C:
				go func() {
					if write() {
						select {
						case written <- struct{}{}:
						default:
						}
					}
				}()
			}
		}
		m.recordTime(what, began)
		restart()
	}
}
