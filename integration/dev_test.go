package integration

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/integration/harness"
)

// devPort finds five free ports in a row, below those of the harness's tasks, and keeps other tests off them.
func devPort(t *testing.T) (port int) {
	harness.Eventually(t, "free ports", func() error {
		port = 16000 + 10*rand.IntN(300)
		for i := range 6 {
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port+5-i))
			if err != nil {
				return err
			}
			if i == 0 {
				t.Cleanup(func() { listener.Close() })
			} else {
				listener.Close()
			}
		}
		return nil
	})
	return port
}

func startDev(t *testing.T, port int, dir string) *harness.Command {
	dev := harness.StartCommand(t, harness.Reeve(t, "dev", "--port", strconv.Itoa(port), "--work-dir", dir))
	t.Cleanup(func() {
		dev.Signal(os.Interrupt)
		dev.Wait()
	})
	dev.Stdout.WaitFor("Ctrl-C")
	return dev
}

// processesOf lists the command lines that mention dir.
func processesOf(t *testing.T, dir string) (found []string) {
	paths, err := filepath.Glob("/proc/[0-9]*/cmdline")
	require.NoError(t, err)
	for _, path := range paths {
		if line, _ := os.ReadFile(path); strings.Contains(string(line), dir) {
			found = append(found, string(line))
		}
	}
	return found
}

func TestDevRunsTasksAndLeavesNothing(t *testing.T) {
	t.Parallel()
	port, dir := devPort(t), filepath.Join(t.TempDir(), "cluster")
	runOn := func(command string) *harness.Command {
		masters := fmt.Sprintf("127.0.0.1:%d,127.0.0.1:%d", port, port+2)
		return harness.StartCommand(t, harness.Reeve(t, "run", "--master", masters, "--", "sh", "-c", command))
	}

	killed, orphan := startDev(t, port, dir), harness.NewMarker(t)
	client := runOn(orphan.Sleep())
	orphan.WaitSleepers(1)
	killed.Signal(syscall.SIGKILL)
	killed.Wait()
	client.Signal(syscall.SIGKILL)

	dev := startDev(t, port, dir)
	assert.Empty(t, orphan.PIDs(), "the next run clears what a killed one left")
	second := harness.StartCommand(t, harness.Reeve(t, "dev", "--port", strconv.Itoa(port), "--work-dir", dir)).Wait()
	assert.Contains(t, second.Stderr, "another `reeve dev` is running")

	nodes := regexp.MustCompile(`(?m)^(master|agent)-\d +127\.0\.0\.1:\d+ +pid (\d+)$`).FindAllStringSubmatch(dev.Stdout.String(), -1)
	require.Len(t, nodes, 5)
	master, err := strconv.Atoi(nodes[0][2])
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(master, syscall.SIGKILL))
	dev.Stdout.WaitFor("master-1 ended")
	marker := harness.NewMarker(t)
	runOn("trap '' TERM; setsid sleep " + marker.String() + " & " + marker.Sleep())
	cgroups := harness.Cgroups(t, marker.WaitSleepers(2)...)

	dev.Signal(os.Interrupt)
	dev.Stdout.WaitFor("Stopping")
	dev.Signal(os.Interrupt)
	result := dev.Wait()
	assert.Zero(t, result.Code, result.Stderr)
	assert.Empty(t, marker.Sleepers())
	assert.Empty(t, processesOf(t, dir))
	for _, path := range append(cgroups, dir) {
		assert.NoDirExists(t, path)
	}
}

func TestDevRefusesWhatIsNotItsOwn(t *testing.T) {
	t.Parallel()
	port, dir := devPort(t), t.TempDir()
	precious := filepath.Join(dir, "precious")
	require.NoError(t, os.WriteFile(precious, nil, 0o600))
	result := harness.StartCommand(t, harness.Reeve(t, "dev", "--port", strconv.Itoa(port), "--work-dir", dir)).Wait()
	assert.Contains(t, result.Stderr, "is not empty")
	assert.FileExists(t, precious)

	result = harness.StartCommand(t, harness.Reeve(t, "dev", "--port", strconv.Itoa(port+5), "--work-dir", dir+"/new")).Wait()
	assert.Equal(t, 1, result.Code)
	assert.Contains(t, result.Stderr, "move the cluster with --port")
	assert.NoDirExists(t, dir+"/new")
}
