//go:build browser

// Package browser tests the web UI in Chromium, against real clusters.
package browser

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/integration/harness"
)

// tab is a browser with one page. An exception or a breach of the content policy fails the test.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func open(t *testing.T, url string, more ...chromedp.ExecAllocatorOption) tab {
	options := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], more, []chromedp.ExecAllocatorOption{
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.StartTimeout(harness.Patience),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.*"),
	})
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	b, messages, drained := tab{t, ctx}, chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(drained)
		for message, err := range messages {
			if err != nil {
				return
			}
			// The page itself reports calls that fail.
			assert.Equal(t, "network", message.Source, "the console has: %s", message)
		}
	}()
	t.Cleanup(func() {
		closeTab()
		stop()
		<-drained
	})
	b.do(chromedp.EmulateViewport(1280, 800), chromedp.Navigate(url))
	return b
}

func run[T any](b tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, harness.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	require.NoError(b.t, err)
	return result
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	run(b, chromedp.Steps(steps...))
}

func (b tab) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// search types text after the shortcut. KeyEvent would type the shortcut too, even if the page consumed it.
func (b tab) search(text string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: input.DispatchKeyEventTypeKeyDown, Key: "/", Text: "/"})
	require.NoError(b.t, err)
	b.press(text)
}

// text is what a reader sees in the elements that match, with each run of white space as one space.
func (b tab) text(selector string) string {
	b.t.Helper()
	return run(b, chromedp.Evaluate[string](fmt.Sprintf(
		`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText).join(" ").replace(/\s+/g, " ").trim()`, selector)))
}

func (b tab) count(selector string) int {
	b.t.Helper()
	return run(b, chromedp.Evaluate[int](fmt.Sprintf(`document.querySelectorAll(%q).length`, selector)))
}

// see waits until the text of a selector matches a pattern, and returns the match.
func (b tab) see(selector, pattern string) (match string) {
	b.t.Helper()
	harness.Eventually(b.t, selector+" to show "+pattern, func() error {
		text := b.text(selector)
		found := regexp.MustCompile(pattern).FindStringSubmatch(text)
		if found == nil {
			return fmt.Errorf("it shows %q, and the page %q", text, b.text("body"))
		}
		match = found[0]
		return nil
	})
	return match
}

// tabTo presses Tab until the focus is on a control whose text or label matches.
func (b tab) tabTo(pattern string) {
	b.t.Helper()
	harness.Eventually(b.t, "Tab to reach "+pattern, func() error {
		b.press(kb.Tab)
		focused := run(b, chromedp.Evaluate[string](`(e => e === document.body ? "" : e.labels?.[0]?.innerText ?? e.ariaLabel ?? e.innerText)(document.activeElement)`))
		if !regexp.MustCompile(pattern).MatchString(focused) {
			return fmt.Errorf("the focus is on %q in %q", focused, b.text("body"))
		}
		return nil
	})
}

// activate follows a link or presses a button, by keyboard alone.
func (b tab) activate(pattern string) {
	b.t.Helper()
	b.tabTo(pattern)
	b.press(kb.Enter)
}

func (b tab) preferScheme(scheme string) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	require.NoError(b.t, err)
}

// screenshot saves the page if REEVE_SCREENSHOTS names a directory.
func (b tab) screenshot(name string) {
	if dir := os.Getenv("REEVE_SCREENSHOTS"); dir != "" {
		require.NoError(b.t, os.WriteFile(filepath.Join(dir, name+".png"), run(b, chromedp.CaptureScreenshot()), 0o644))
	}
}
