//go:build browser

package browser

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/reeve/reeve/api/client"
	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/integration/harness"
)

func named(name string) harness.FrameworkOption {
	return func(config *client.SchedulerConfig) { config.Framework.Name = &name }
}

func TestFromAFailureToAHardStopByKeyboard(t *testing.T) {
	c := harness.Start(t, harness.Options{Masters: 3, Agents: 1, MasterFlags: []string{"--hard-stop-grace", "30m"}})
	b := open(t, "http://"+c.Follower().Address)
	b.see("main", `No framework has subscribed yet.*`+c.Leader().Address+` leader`)
	b.screenshot("empty")

	marker, f, gate := harness.NewMarker(t), c.Framework(named("web")), filepath.Join(c.Dir, "gate")
	server := harness.Task("server", `trap '' TERM; echo first; echo oops >&2; until [ -e `+gate+` ]; do sleep 0.1; done; printf '\033[32msecond\033[0m\n'; `+marker.Sleep())
	server.KillPolicy = &mesos.KillPolicy{GracePeriod: &mesos.DurationInfo{Nanoseconds: new(int64(time.Hour))}}
	f.Run(server)
	f.Launch(harness.Task("broken", "exit 7"))
	b.see("main", `CPUs 3% 0.1 of 4 .* web connected .* broken failed .*exited with status 7`)

	b.activate("^Agents$")
	b.see("tbody", `agent0 \S+ active 1 0.1 / 4 32 MiB / 4 GiB`)
	b.screenshot("agents")
	b.activate("^agent0$")
	b.see("tbody", `server running .* broken failed`)
	b.activate("^server$")
	b.see("task-log", `^first Following`)
	require.NoError(t, os.WriteFile(gate, nil, 0o644))
	b.see("task-log", `^first second Following`)
	b.screenshot("task")
	b.activate("^stderr$")
	b.see("task-log", `^oops Following`)

	b.activate("^web$")
	b.see(".reasons", "suppressed")
	f.TakeOffers(nil)
	b.tabTo("^For a task")
	b.press("cpus:")
	b.see("main", "Invalid 'need'")
	b.press("64")
	b.see(".reasons", "agent too small")
	b.screenshot("framework")

	b.activate("^Tear down…$")
	b.see("dialog", `^Tear down web\? `+f.ID)
	b.screenshot("confirmation")
	b.press(kb.Enter) // The focus starts on Cancel.
	b.see("dialog", "^$")
	assert.True(t, c.State().Frameworks[0].Connected)
	b.press(kb.Enter)
	b.activate("^Tear down$")
	b.see(".heading", "^web stopping$")

	b.activate("^Lingering$")
	b.see("main", "^Lingering .* agent0: stopping, 1 task")
	first := b.see("[role=timer]", `^in 2\dm \d+s$`)
	harness.Eventually(t, "the countdown to move", func() error {
		if b.text("[role=timer]") == first {
			return fmt.Errorf("it stands at %s", first)
		}
		return nil
	})
	b.screenshot("lingering")
	assert.Len(t, marker.Sleepers(), 1)

	deposed := c.Leader()
	deposed.Kill()
	c.Leader()
	b.activate("^Stop now…$")
	b.activate("^Tear down$")
	b.see("main", `Nothing is left .* ago web agent0 stopping, 1 task`)
	marker.WaitGone()
	b.activate("^Overview$")
	b.see("main", deposed.Address+` cannot be reached.* down`)

	c.Leader().Kill()
	b.see("#problem", "^Not up to date")
	c.Start()
	b.see("#problem", "^$")
}

func TestNamesStayText(t *testing.T) {
	const name = `<script>alert(1)</script><img src=x>"&` + "\n\x1b[2J\u202e"
	shown := regexp.QuoteMeta(`<script>alert(1)</script><img src=x>"&\n\x1b[2J\u202e`)
	c := harness.Start(t, harness.Options{Agents: 1})
	f, task := c.Framework(named(name)), harness.Task(`<b>&run=#?%`, `printf '<script>\033[2J</script>'; exit 1`)
	task.Name = new(name)
	f.Launch(task)

	b := open(t, "http://"+c.Masters[0].Address)
	b.see("main", shown+` connected .*`+shown+` <b>&run=#\?% failed`)
	assert.Zero(t, b.count("main :is(script, img, b)"))
	b.activate("^Tasks$")
	b.activate("^<script>")
	b.see("h1", "^"+shown+"$")
	b.see("task-log", `^<script>\\x1b\[2J</script> The task has ended`)
	assert.Regexp(t, "^"+shown, run(b, chromedp.Title()))
	b.activate("^<script>")
	b.activate("^Tear down…$")
	b.see("dialog h2", shown)
	assert.Zero(t, b.count("body :is(script, img[src=x], b)"))
	assert.Contains(t, c.Masters[0].HTTP(http.MethodGet, "/", nil, "").Header.Get("Content-Security-Policy"), "default-src 'none'; script-src 'self';")
}

func TestSearchPagingAndThemes(t *testing.T) {
	c := harness.Start(t, harness.Options{Agents: 1, Resources: "cpus:8;mem:4096;disk:1000"})
	f := c.Framework()
	var tasks []*mesos.TaskInfo
	for i := range 60 {
		tasks = append(tasks, harness.Task(fmt.Sprintf("job-%02d", i), fmt.Sprintf("test %d != 42", i)))
	}
	f.Launch(tasks...)

	b := open(t, "http://"+c.Masters[0].Address+"/#/tasks")
	b.see(".choices", "^all 60 failed 1 finished 59$")
	assert.Equal(t, 50, b.count("tbody tr"))
	b.screenshot("tasks")
	b.activate("^Next$")
	b.see(".pager", "^51–60 of 60")
	assert.Equal(t, 10, b.count("tbody tr"))
	b.search("JOB-4")
	b.see(".choices", "^all 10 ")
	b.activate("^failed 1$")
	b.see("tbody", `^job-42 failed [^-]*$`)
	b.do(chromedp.Reload())
	b.see("tbody", `^job-42 failed [^-]*$`)
	assert.Equal(t, "JOB-4", run(b, chromedp.Value("input[name=search]")))

	b.tabTo("^job-42$")
	f.Launch(harness.Task("job-4-late", "false"))
	b.see("tbody", "^job-4-late failed .* job-42 failed")
	assert.Equal(t, "job-42", b.text(":focus"), "an update must not move the focus")

	const light, dark = "rgb(244, 246, 249)", "rgb(14, 18, 24)"
	background := chromedp.Evaluate[string](`getComputedStyle(document.body).backgroundColor`)
	assert.Equal(t, light, run(b, background))
	b.preferScheme("dark")
	assert.Equal(t, dark, run(b, background))
	b.screenshot("dark")
	b.activate("^Theme: auto$")
	assert.Equal(t, light, run(b, background))
	b.do(chromedp.Reload())
	b.see("#theme", "Theme: light")
	assert.Equal(t, light, run(b, background))
}

func TestUnderAKeyAPrincipalSeesAndStopsItsOwn(t *testing.T) {
	keys := harness.NewKeys(t)
	c := harness.Start(t, keys.Secure(harness.Options{Masters: 3, Agents: 1}))
	marker, others := harness.NewMarker(t), c.Framework(named("of-ops"))
	c.StartCLI("run", "--principal", "ann", "--name", "anns-task", "--command", "echo hello; "+marker.Sleep())
	marker.WaitSleepers(1)

	// The browser does not know the cluster's CA.
	b := open(t, "https://ann:"+harness.Secret("ann")+"@"+c.Follower().Address, chromedp.IgnoreCertErrors)
	assert.NotContains(t, b.see("main", ".*anns-task.* connected.*"), "of-ops")
	b.do(chromedp.Evaluate[chromedp.Void](`location.hash = "/framework?id=` + others.ID + `"`))
	b.see("h1", "No such framework")
	b.activate("^Tasks$")
	b.see("tbody", "anns-task running")
	b.search("nothing")
	b.see("main", "No task matches")
	b.press(kb.Escape)
	b.activate("^anns-task$")
	b.see("task-log", "^hello Following")
	b.activate("anns-task")
	b.activate("^Tear down…$")
	b.activate("^Tear down$")
	marker.WaitGone()
}
