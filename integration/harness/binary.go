package harness

import (
	"debug/buildinfo"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// Binary returns the path of the reeve under test: $REEVE_BINARY, or one built from this checkout.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	require.NoError(t, err)
	return path
}

// HasRaceDetector reports whether the reeve under test was built with -race.
func HasRaceDetector(t testing.TB) bool {
	t.Helper()
	info, err := buildinfo.ReadFile(Binary(t))
	require.NoError(t, err)
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Checkout returns the root of the source tree.
func Checkout(t testing.TB) string {
	t.Helper()
	root, err := checkout()
	require.NoError(t, err)
	return root
}

var checkout = sync.OnceValues(func() (string, error) {
	goMod, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(strings.TrimSpace(string(goMod))), err
})

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("REEVE_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	root, err := checkout()
	if err != nil {
		return "", err
	}
	if err := dependOnSources(root); err != nil {
		return "", err
	}
	path := filepath.Join(root, "bin", "test", "reeve")
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	build := exec.Command("go", "build", "-trimpath", "-o", path, "./cmd/reeve")
	build.Dir, build.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building reeve: %w\n%s", err, output)
	}
	return path, nil
})

// dependOnSources lists the source directories. That tells `go test` to drop a
// cached result when the binary would change, which it cannot see from imports.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", "bin", "dist", "node_modules"}, entry.Name()) {
			return fs.SkipDir
		}
		return err
	})
}

// environment is the test's own, without the variables that would configure reeve.
func environment(extra ...string) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "REEVE_") })
	return append(inherited, extra...)
}
