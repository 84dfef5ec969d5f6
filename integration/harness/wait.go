package harness

import (
	"context"
	"testing"
	"time"
)

// Patience bounds every wait. It is long so that a loaded machine fails no test.
const Patience = 60 * time.Second

// Eventually polls until check returns nil, and fails the test with its last error after Patience.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s: %v", Patience, what, err)
		}
		time.Sleep(pause)
	}
}

// Context ends after Patience, or with the test.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}
