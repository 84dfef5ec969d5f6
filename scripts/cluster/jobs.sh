# shellcheck shell=sh
# Jobs for drills and tests. They are judged by each agent's /proc, not by what reeve says. Needs nodes.sh and jq.
# shellcheck source=/dev/null
. "$CLUSTER_ENV"
command -v jq >/dev/null || fail "jq is missing: install it with apt-get or brew"
jobs_started=0 frameworks='' runners=''

step() { echo "  $*"; }

# status_has SECTION JQ_FILTER
status_has() { reeve status "$1" --json --limit 10000 | jq -e "$2"; }

# sleepers_on NODE JOB lists the pids that have the job's number as an argument.
sleepers_on() { on "$1" "grep -slz '^$2\$' /proc/[0-9]*/cmdline | cut -d / -f 3" </dev/null; }
sleepers() { for agent in $(nodes_with agent); do sleepers_on "$agent" "$1" | sed "s/^/$agent:/"; done; }
has_sleepers() { [ "$(sleepers "$1" | count)" = "$2" ]; }

# start_job SHARE runs a task on each agent, and sets job, framework and pids. SHARE is the part of an
# agent's cpus to take, and must leave no room for a second. Each task is deaf to SIGTERM and has an orphan.
start_job() {
	jobs_started=$((jobs_started + 1)) agents=$(nodes_with agent | count)
	job=3600.$$$jobs_started
	cpus=$(status_has agents "[.agents[] | select(.state == \"active\").total.cpus] | min * $1 * 100 | floor / 100")
	reeve run --name "drill-$job" --count "$agents" --cpus "$cpus" --mem 32 --no-output --failover-timeout 5m -- \
		sh -c "trap '' TERM; (setsid env -i sleep $job &); exec sleep $job" >>"$CLUSTER_DIR/jobs.log" 2>&1 &
	runners="$runners $!"
	await "the job to run" status_has tasks "[.tasks[] | select(.state == \"TASK_RUNNING\" and (.id | startswith(\"drill-$job\")))] | length == $agents"
	framework=$(status_has tasks "first(.tasks[] | select(.id | startswith(\"drill-$job\"))).framework_id" | tr -d '"')
	frameworks="$frameworks $framework"
	await "the job's processes" has_sleepers "$job" $((agents * 2))
	# shellcheck disable=SC2034 # for the caller
	pids=$(sleepers "$job")
}

# expect_running JOB FRAMEWORK PIDS
expect_running() {
	await "the job to be listed as running" status_has tasks "[.tasks[] | select(.framework_id == \"$2\").state] | unique == [\"TASK_RUNNING\"]"
	[ "$(sleepers "$1")" = "$3" ] || fail "the job had the pids $3, and now has $(sleepers "$1")"
}

end_jobs() {
	for id in $frameworks; do reeve teardown --force --timeout "${PATIENCE}s" "$id" >/dev/null || fail "$id is not gone"; done
	for runner in $runners; do kill "$runner" 2>/dev/null || true; done
	frameworks='' runners=''
}
