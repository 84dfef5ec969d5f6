#!/bin/sh
# Stands in for systemctl on a node of cluster.sh. It runs the installed unit's command
# with the unit's user, variables and state directory, and knows only the verbs that we use.
set -eu
verb=$1
for unit; do :; done
pid_file=/run/$unit.pid

setting() { sed -n "s/^$1=//p" "/usr/lib/systemd/system/$unit.service"; }
is_running() { [ -e "$pid_file" ] && kill -0 "$(cat "$pid_file")" 2>/dev/null; }

start() {
	! is_running || return 0
	user=$(setting User)
	install -d -o "${user:=root}" "/var/lib/$(setting StateDirectory)"
	set -a
	eval "$(setting Environment)"
	# shellcheck source=/dev/null
	. "$(setting EnvironmentFile)"
	cd /
	# shellcheck disable=SC2046 # the command is several words
	setsid setpriv --reuid "$user" --regid "$user" --init-groups $(setting ExecStart) </dev/null >>"/var/lib/reeve/$unit.log" 2>&1 &
	echo $! >"$pid_file"
}

stop() {
	! is_running || kill "$(cat "$pid_file")" 2>/dev/null || true
	while is_running; do sleep 0.1; done
	rm -f "$pid_file"
}

case $verb in
enable) ;;
start) start ;;
stop) stop ;;
restart) stop && start ;;
kill) kill -s "${2#--signal=}" "$(cat "$pid_file")" ;;
*) echo "this stand-in for systemctl cannot $verb" >&2 && exit 1 ;;
esac
