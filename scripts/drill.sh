#!/bin/sh
# Breaks an idle trial cluster, checks what its tasks do, and mends it. Needs curl and jq.
#
#   scripts/drill.sh [kill-leader] [partition-agent] [teardown]
set -eu
cd "$(dirname "$0")/.."
. scripts/cluster/nodes.sh
. scripts/cluster/jobs.sh

# master_that STATE prints the address of one leader or follower.
master_that() { status_has masters "first(.masters[] | select(.state == \"$1\")).address" | tr -d '"'; }

# curl_teardown MASTER FORM prints the status code, and keeps the body in $answer.
answer=$CLUSTER_DIR/answer.json
curl_teardown() { curl -sS --noproxy '*' -K "$REEVE_CURLRC" -o "$answer" -w '%{http_code}' -d "$2" "https://$1/master/teardown"; }

# break_node NODE LINE UNDO runs LINE there. mend runs UNDO, and is also called on any exit.
broken=''
break_node() {
	broken=$1 undo=$3
	on "$1" "$2"
}
mend() {
	[ -z "$broken" ] || on "$broken" "$undo"
	broken=''
}

kill_leader() {
	start_job 0.55
	leader=$(master_that leader)
	node=$(grep -F " ${leader%:*} " "$CLUSTER_DIR/nodes" | cut -d ' ' -f 1)
	step "kill -9 the leader, $node"
	break_node "$node" 'systemctl kill --signal=KILL reeve-master; systemctl stop reeve-master' 'systemctl start reeve-master'
	if [ "$(nodes_with master | count)" -gt 1 ]; then
		await "a new leader" status_has masters "any(.masters[]; .state == \"leader\" and .address != \"$leader\")"
		[ "$(reeve run -- echo hello)" = hello ] || fail "no task ran under the new leader"
		step "$(master_that leader) leads, and runs a new task"
	fi
	mend
	await "$node to rejoin" is_whole
	expect_running "$job" "$framework" "$pids"
	step "$node is back, and the tasks kept their pids"
}

partition_agent() {
	start_job 0.55
	kept_job=$job kept_framework=$framework kept_pids=$pids
	start_job 0.3
	node=$(nodes_with agent | tail -n 1)
	step "drop $node's packets to and from the masters"
	on "$node" 'command -v nft || { apt-get update -qq && apt-get install -qq nftables; }' >/dev/null
	break_node "$node" "nft 'table inet drill {
		chain outgoing { type filter hook output priority 0; tcp dport 5050 drop; }
		chain incoming { type filter hook input priority 0; tcp sport 5050 drop; }
	}'" 'nft delete table inet drill'
	await "$node to be unreachable" status_has agents 'any(.agents[]; .state == "unreachable")'

	code=$(curl_teardown "$(master_that leader)" "frameworkId=$framework&wait=true&timeout=1s")
	if [ "$code" != 504 ] || ! grep -qF "$(address_of "$node"):5051" "$answer"; then
		fail "teardown should name $node in a 504, and answered $code: $(cat "$answer")"
	fi
	await "the grace to pass" status_has lingering "any(.lingering[]; .framework_id == \"$framework\" and .hard_stop_in_seconds == 0)"
	await "only $node to run the job" has_sleepers "$job" 2
	step "one of two jobs is torn down; its grace has passed, and only $node still runs it"

	mend
	await "the hard stop" has_sleepers "$job" 0
	await "its record" status_has hard-stops "any(.hard_stops[]; .framework_id == \"$framework\")"
	await "$node to be active" is_whole
	expect_running "$kept_job" "$kept_framework" "$kept_pids"
	step "$node is back: that job is hard-stopped, and the other kept its pids"
}

teardown() {
	start_job 0.55
	master=$(master_that follower)
	master=${master:-$(master_that leader)}
	step "curl -d frameworkId=$framework -d wait=true https://$master/master/teardown"
	code=$(curl_teardown "$master" "frameworkId=$framework&wait=true&timeout=${PATIENCE}s")
	[ "$code" = 200 ] || fail "teardown answered $code: $(cat "$answer")"
	has_sleepers "$job" 0 || fail "these survived: $(sleepers "$job")"
	status_has agents '(.used.cpus // 0) == 0' >/dev/null || fail "cpus are still in use"
	step "no process is left, and every cpu is free"
}

[ $# -gt 0 ] || set -- kill-leader partition-agent teardown
for drill; do
	case $drill in
	kill-leader | partition-agent | teardown) ;;
	*) fail "the drills are kill-leader, partition-agent and teardown, not '$drill'" ;;
	esac
done
trap 'mend; end_jobs' EXIT
trap 'exit 130' INT TERM
await "the cluster to be whole" is_whole
for drill; do
	echo "Drill: $drill"
	case $drill in
	kill-leader) kill_leader ;;
	partition-agent) partition_agent ;;
	teardown) teardown ;;
	esac
	end_jobs
done
echo "Every drill passed."
