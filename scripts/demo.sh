#!/usr/bin/env bash
# Walks through subscribe, launch, a killed leader and teardown with plain curl,
# on a local cluster of its own. Fails if a process survives the teardown.
set -euo pipefail

reeve=${REEVE_BINARY:-$(dirname "$0")/../bin/reeve}
port=${DEMO_PORT:-16050}
dir=$(mktemp -d)
# The tasks sleep for this long, which also tells their processes from all others.
marker=600.$$$RANDOM

clean_up() {
	# shellcheck disable=SC2046
	kill $(jobs -p) 2>/dev/null || true
	wait
	rm -rf "$dir"
}
trap clean_up EXIT

step() { printf '\n== %s\n' "$*"; }

fail() {
	echo "FAILED: $*" >&2
	tail -n 20 "$dir/cluster" >&2
	exit 1
}

# await WHAT COMMAND...: repeats the command until it succeeds, for about a minute.
await() {
	local deadline=$((SECONDS + 60))
	until "${@:2}"; do
		((SECONDS < deadline)) || fail "gave up waiting for $1"
		sleep 0.05
	done
}

# show curl ...: prints a command, then runs it.
show() {
	local word line='$'
	for word; do
		[[ $word == *[[:space:]]* ]] && word="'$word'"
		line+=" $word"
	done
	echo "$line"
	"$@"
}

# The brackets keep grep from finding itself.
processes() { grep -lsazx -- "${marker/./[.]}" /proc/[0-9]*/cmdline | cut -d/ -f3 | xargs || true; }
has_processes() { (($(processes | wc -w) == $1)); }

# value_of FIELD: the first ID under that name in the event stream.
value_of() { grep -o "\"$1\":{\"value\":\"[^\"]*" "$dir/events" | sed -n '1s/.*"//p'; }

find_leader() {
	leader=$(curl -s -o /dev/null -w '%{redirect_url}' "http://$1/redirect" | cut -d/ -f3)
	[[ $leader && $leader != "${2:-}" ]]
}

cluster_is_ready() {
	kill -0 "$cluster" 2>/dev/null || fail "the cluster did not start; DEMO_PORT moves its ports"
	grep -q '^Ready' "$dir/cluster"
}

step "Start three masters and two agents"
touch "$dir/cluster" "$dir/events"
"$reeve" dev --port "$port" >"$dir/cluster" 2>&1 &
cluster=$!
await "the cluster" cluster_is_ready
grep ' pid ' "$dir/cluster"
await "a leader" find_leader "127.0.0.1:$port"
follower=$(awk -v leader="$leader" '/^master-.* pid / && $2 != leader { print $2; exit }' "$dir/cluster")
echo "The leader is $leader. Every call below goes to a follower, $follower."

step "Subscribe, and wait for an offer"
scheduler=http://$follower/api/v1/scheduler
subscribe='{"type":"SUBSCRIBE","subscribe":{"framework_info":{"user":"","name":"demo"}}}'
echo "\$ curl -N -H 'Content-Type: application/json' -d '$subscribe' $scheduler &"
curl -sN -D "$dir/headers" -H 'Content-Type: application/json' -d "$subscribe" "$scheduler" >"$dir/events" &
await "an offer" grep -q '"agent_id".*}}' "$dir/events"
framework=$(value_of framework_id)
stream=$(grep -i '^Mesos-Stream-Id:' "$dir/headers" | tr -d '\r')
offer=$(value_of 'offers":\[{"id')
echo "Framework $framework has the offer $offer."

step "Launch a task that ignores SIGTERM, and whose child escapes with setsid"
show curl -fsS -H 'Content-Type: application/json' -H "$stream" "$scheduler" -d '{
  "type": "ACCEPT", "framework_id": {"value": "'"$framework"'"},
  "accept": {"offer_ids": [{"value": "'"$offer"'"}], "operations": [{"type": "LAUNCH", "launch": {"task_infos": [{
    "name": "stubborn", "task_id": {"value": "stubborn"}, "agent_id": {"value": "'"$(value_of agent_id)"'"},
    "resources": [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 0.1}}, {"name": "mem", "type": "SCALAR", "scalar": {"value": 32}}],
    "command": {"value": "trap \"\" TERM; (setsid env -i sleep '"$marker"' &); exec sleep '"$marker"'"}}]}}]}}'
await "the task" has_processes 2
before=$(processes)
echo "Its processes are $before."

step "Kill the leader"
show kill -9 "$(awk -v leader="$leader" '/ pid / && $2 == leader { print $4 }' "$dir/cluster")"
await "a new leader" find_leader "$follower" "$leader"
await "the state" curl -fs -o "$dir/state" "http://$follower/master/state"
grep -q '"stubborn"' "$dir/state" || fail "the new leader does not know the task"
[[ $(processes) == "$before" ]] || fail "the task's processes changed: $(processes)"
echo "The leader is now $leader, and the task's processes are still $before."

step "Tear the framework down"
show curl -fsS -d "frameworkId=$framework" -d wait=true "http://$follower/master/teardown"
has_processes 0 || fail "these processes survived: $(processes)"
printf '\nNo process survived.\n'
