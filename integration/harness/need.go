package harness

import (
	"os"
	"os/exec"
	"testing"
)

// NeedRoot skips the test for an ordinary user.
func NeedRoot(t testing.TB, why string) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root: " + why)
	}
}

// Need skips the test if looking for something gave an error. With CI=true it
// fails instead, since a test that is skipped there would never run.
func Need(t testing.TB, missing error, what string) {
	t.Helper()
	switch {
	case missing == nil:
	case os.Getenv("CI") == "true":
		t.Fatalf("needs %s: %v", what, missing)
	default:
		t.Skipf("needs %s: %v", what, missing)
	}
}

// NeedProgram is Need for a program on PATH, whose path it returns.
func NeedProgram(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	Need(t, err, name)
	return path
}
