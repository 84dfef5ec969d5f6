#!/bin/sh
# The part of test-systemd.sh that runs inside the virtual machine: the one-machine cluster of the Vagrantfile.
set -eu
[ "$0" = /mnt/guest.sh ] || { echo "this installs packages: run scripts/test-systemd.sh instead" >&2 && exit 1; }
cd /mnt
export CLUSTER_DRIVER=local CLUSTER_DIR=/root/cluster CLUSTER_ENV=/root/reeve.env PATIENCE=300
mkdir $CLUSTER_DIR
ip address add 192.168.56.11/32 dev lo
echo "reeve 192.168.56.11 master agent" >$CLUSTER_DIR/nodes
. scripts/cluster/nodes.sh
trap '[ $? = 0 ] || { journalctl --no-pager -n 60 -u "reeve*"; systemd-cgls --no-pager; }' EXIT

main_pid() { systemctl show --value --property MainPID "$1"; }
has_restarted() { pid=$(main_pid "$1") && [ "$pid" != 0 ] && [ "$pid" != "$2" ]; }
scopes() { systemctl list-units --plain --no-legend 'reeve-agent-*.scope' | cut -d ' ' -f 1; }

# expect_kept also runs a task, which shows that the agent is back and can still start one.
expect_kept() {
	await "the cluster to be whole" is_whole
	[ "$(cd / && /usr/bin/reeve run -- id -un)" = nobody ] || fail "no new task ran as nobody"
	expect_running "$job" "$framework" "$pids"
}

expect_memory_limit() {
	code=0
	reeve run --mem 32 -- dd if=/dev/zero of=/dev/null bs=200M count=1 2>/tmp/limit || code=$?
	if [ $code != 137 ] || ! grep -qi memory /tmp/limit; then
		fail "a task past its memory limit ended with $code: $(cat /tmp/limit)"
	fi
}

echo "$(systemctl --version | head -n 1), Linux $(uname -r), $(stat -f -c %T /sys/fs/cgroup) at /sys/fs/cgroup"
scripts/provision.sh
. scripts/cluster/jobs.sh

step "the units are valid and enabled, the master is unprivileged, and the agent has every limit"
complaints=$(systemd-analyze verify reeve-master.service reeve-agent.service 2>&1) || fail "$complaints"
[ -z "$complaints" ] || fail "$complaints"
[ "$(systemctl is-enabled reeve-master reeve-agent | uniq)" = enabled ] || fail "a unit is not enabled"
[ "$(stat -c %U "/proc/$(main_pid reeve-master)")" = reeve ] || fail "the master does not run as reeve"
warnings=$(status_has agents '.agents[0].warnings // []')
[ "$warnings" = '[]' ] || fail "the agent warns: $warnings"

step "tasks run in a delegated scope, outside the agent's unit"
start_job 0.55
for pid in $pids; do
	grep -qF "/$(scopes)/" "/proc/${pid#*:}/cgroup" || fail "$pid is in $(cat "/proc/${pid#*:}/cgroup")"
done

step "systemctl restart reeve-agent keeps the tasks"
systemctl restart reeve-agent
expect_kept

step "so does killing all of the agent's unit and the master's, which systemd restarts"
agent_pid=$(main_pid reeve-agent) master_pid=$(main_pid reeve-master)
systemctl kill --signal=KILL reeve-agent reeve-master
await "the agent to restart" has_restarted reeve-agent "$agent_pid"
await "the master to restart" has_restarted reeve-master "$master_pid"
expect_kept

step "so does installing the package again, which restarts both"
agent_pid=$(main_pid reeve-agent) master_pid=$(main_pid reeve-master)
dpkg --install dist/*.deb >/dev/null
has_restarted reeve-agent "$agent_pid" || fail "the old agent still runs"
has_restarted reeve-master "$master_pid" || fail "the old master still runs"
expect_kept

step "after daemon-reexec, a task past its memory limit ends alone"
systemctl daemon-reexec
expect_memory_limit
expect_kept

step "the tasks outlive the agent and its keeper together"
systemctl stop reeve-agent
[ "$(systemctl show --value --property Result reeve-agent)" = success ] || fail "the agent did not stop cleanly"
keeper=$(cat "$(find /sys/fs/cgroup -path "*/$(scopes)/*/keeper/cgroup.procs" | head -n 1)")
# shellcheck disable=SC2086 # pids
kill -KILL $keeper
systemctl start reeve-agent
expect_kept
end_jobs
has_sleepers "$job" 0 || fail "these survived a teardown: $(sleepers "$job")"

step "a last task that ends while the agent is stopped reports its exit code"
# shellcheck disable=SC2016 # for the task's shell
reeve run --no-output -- sh -c 'echo $$ >/tmp/began; until [ -e /tmp/end ]; do sleep 1; done; exit 7' 2>/tmp/last &
last=$!
await "the task to begin" test -s /tmp/began
systemctl stop reeve-agent
touch /tmp/end
await "the task to end" test ! -e "/proc/$(cat /tmp/began)"
systemctl start reeve-agent
code=0
wait $last || code=$?
[ $code = 7 ] || fail "it ended with $code: $(cat /tmp/last)"

scripts/drill.sh kill-leader teardown

step "removing the package stops the daemons and keeps the data; stopping the scope ends the tasks"
start_job 0.55
dpkg --remove reeve >/dev/null
! systemctl is-active --quiet reeve-master reeve-agent || fail "a daemon still runs"
[ -e /etc/reeve/cluster.key ] || fail "the key is gone"
[ -e /var/lib/reeve/master/raft/identity.json ] || fail "the master's state is gone"
[ "$(sleepers "$job")" = "$pids" ] || fail "the tasks were stopped"
systemctl stop 'reeve-agent-*.scope'
has_sleepers "$job" 0 || fail "these outlived their scope: $(sleepers "$job")"
echo "The units passed."
