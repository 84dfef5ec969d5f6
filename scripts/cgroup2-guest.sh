#!/bin/sh
# The part of test-cgroup2.sh that runs inside the virtual machine.
export PATH=/usr/sbin:/usr/bin REEVE_BINARY=/mnt/reeve

if [ "$(id -u)" = 0 ]; then
	echo "Linux $(uname -r), cgroup v2 has: $(cat /sys/fs/cgroup/cgroup.controllers 2>/dev/null)"
	# With swap, a memory limit that left it out would not be hit.
	fallocate -l 512M /swap && chmod 600 /swap && mkswap -q /swap && swapon /swap || exit
	if grep -q reeve.rootless /proc/cmdline; then
		systemctl start systemd-logind systemd-user-sessions
		exec runuser --login tester --command /mnt/guest.sh
	fi
fi

only=$(cat /mnt/pattern)
failed=0
for package in agent/cgroups agent/keeper agent/limits integration; do
	pattern=.
	[ $package != integration ] || pattern='^Test(Containment|Limit|Group)'
	echo "--- $package"
	(cd /mnt/$package && ./test -test.v -test.run "${only:-$pattern}" -test.timeout 30m) 2>&1 | tee /tmp/output | grep --line-buffered -vE '^=== '
	grep -qx PASS /tmp/output || failed=1
	# Every limit can be had here, so a test that skips for lack of one has found a fault.
	! grep -q 'limits are off\|gave no scope' /tmp/output || failed=1
done
exit $failed
