#!/bin/sh
# The Vagrant cluster without virtual machines: each node has its own network, processes, and
# overlays on /etc, /usr and /var, so the package and the bridge never touch this host.
# It provisions the nodes, runs the drills or a given command, and removes everything.
#
#   [REEVE_MASTERS=5] [REEVE_AGENTS=2] scripts/cluster.sh [COMMAND...]
#
# Needs root, dpkg, iproute2, nftables, curl and jq, and packages in $DIST (dist).
set -eu
cd "$(dirname "$0")/.."
export CLUSTER_DRIVER=namespaces

if [ $$ != 1 ]; then
	[ "$(id -u)" = 0 ] || { echo "namespaces need root: run this with sudo" >&2 && exit 1; }
	for tool in dpkg ip nft curl jq; do
		command -v $tool >/dev/null || { echo "$tool is missing: apt-get install iproute2 nftables curl jq" >&2 && exit 1; }
	done
	ls "${DIST:-dist}"/reeve_*.deb >/dev/null 2>&1 || { echo "${DIST:-dist} has no .deb: run make dist" >&2 && exit 1; }
	# As the first process of a pid namespace, the script takes every node with it, however it ends.
	exec unshare --net --pid --mount-proc --kill-child scripts/cluster.sh "$@"
fi

work=$(mktemp -d)
chmod 755 "$work"
export CLUSTER_DIR="$work/host" CLUSTER_ENV="$work/reeve.env"
mkdir "$CLUSTER_DIR" "$work/overlays"
{
	for i in $(seq "${REEVE_MASTERS:-3}"); do echo "master$i 192.168.56.$((10 + i)) master"; done
	for i in $(seq "${REEVE_AGENTS:-2}"); do echo "agent$i 192.168.56.$((20 + i)) agent"; done
} >"$CLUSTER_DIR/nodes"
. scripts/cluster/nodes.sh

remove_cluster() {
	outcome=$?
	set +e
	[ $outcome = 0 ] || tail -n 20 "$work"/*/*.log >&2
	for node in $(nodes_with agent); do
		[ ! -d "$work/$node/agent" ] ||
			on "$node" 'systemctl stop reeve-agent; reeve agent --cleanup --work-dir /var/lib/reeve/agent --log-level warn' || outcome=1
	done
	for node in $(nodes_with master); do
		[ ! -d "$work/$node/master" ] || on "$node" 'systemctl stop reeve-master'
	done
	umount "$work/overlays"
	rm -rf --one-file-system "$work"
	exit $outcome
}
trap remove_cluster EXIT
trap 'exit 130' INT TERM

add_node() {
	mkdir -m 755 "$work/$1"
	# The loop reaps orphans, as an init must.
	# shellcheck disable=SC2016
	setsid unshare --net --uts --pid --mount-proc --kill-child sh -ec '
		for dir in etc usr var; do
			mkdir -m 755 "$1/overlays/$2-$dir" "$1/overlays/$2-$dir-work"
			mount -t overlay -o "lowerdir=/$dir,upperdir=$1/overlays/$2-$dir,workdir=$1/overlays/$2-$dir-work" overlay /$dir
		done
		install scripts/cluster/systemctl.sh /usr/local/sbin/systemctl
		mount -t tmpfs -o mode=755 tmpfs /run
		echo "$2" >/proc/sys/kernel/hostname
		# An agent names its cgroups after its work dir, and these nodes share a kernel.
		rm -rf --one-file-system /var/lib/reeve
		ln -s "$1/$2" /var/lib/reeve
		touch "$1/$2/booted"
		while :; do sleep 3600 & wait; done' sh "$work" "$1" &
	echo $! >"$CLUSTER_DIR/$1.pid"
	await "$1 to boot" test -e "$work/$1/booted"
	ip link add "$1" up master lan type veth peer name eth0 netns "$!"
	on "$1" "ip link set lo up; ip address add $(address_of "$1")/24 dev eth0; ip link set eth0 up"
}

mount -t tmpfs tmpfs "$work/overlays"
ip link set lo up
ip link add lan up type bridge
ip address add 192.168.56.1/24 dev lan
for node in $(nodes_with master) $(nodes_with agent); do add_node "$node"; done

scripts/provision.sh
[ $# -gt 0 ] || set -- scripts/drill.sh
# shellcheck source=/dev/null
(. "$CLUSTER_ENV" && exec "$@")
