package integration

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/integration/harness"
)

const modulePrefix = "github.com/reeve/reeve/"

// directImports has each package's imports, with the module's prefix cut from its own packages.
func directImports(t *testing.T) map[string][]string {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")
	list.Dir = harness.Checkout(t)
	out, err := list.Output()
	require.NoError(t, err)
	imports := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		imports[strings.TrimPrefix(fields[0], modulePrefix)] = fields[1:]
	}
	return imports
}

func TestImportsRunOneWay(t *testing.T) {
	t.Parallel()
	below := map[string][]string{
		"api":         {},
		"fsm":         {"api"},
		"netiso":      {"api"},
		"master":      {"api", "fsm"},
		"agent":       {"api", "netiso"},
		"httpapi":     {"api", "fsm", "netiso", "master", "agent"},
		"cmd":         {"api", "fsm", "netiso", "master", "agent", "httpapi"},
		"examples":    {"api"},
		"integration": {"api", "fsm", "netiso", "master", "agent", "httpapi"},
	}
	layerOf := func(path string) string { return strings.Split(path, "/")[0] }
	for path, imports := range directImports(t) {
		allowed, known := below[layerOf(path)]
		assert.True(t, known, "%s is in no layer", path)
		for _, imported := range imports {
			if own, ok := strings.CutPrefix(imported, modulePrefix); ok && layerOf(own) != layerOf(path) {
				assert.Contains(t, allowed, layerOf(own), "%s imports %s", path, own)
			}
		}
	}
}

func TestDecisionsImportNoSourceOfChance(t *testing.T) {
	t.Parallel()
	imports := directImports(t)
	banned := []string{"os", "os/exec", "net/http", "sync", "math/rand", "math/rand/v2", "crypto/rand", "github.com/hashicorp/raft"}
	for _, path := range []string{"fsm", "master/leader", "master/rollcall", "master/allocator", "master/admit", "agent/core"} {
		require.Contains(t, imports, path)
		for _, imported := range imports[path] {
			assert.False(t, slices.Contains(banned, imported), "%s imports %s, so the simulator cannot replay it", path, imported)
		}
	}
}
