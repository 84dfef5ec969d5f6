# shellcheck shell=sh
# How provision.sh and drill.sh reach a cluster's machines. They source this in the checkout's root.
#
#   CLUSTER_DRIVER  vagrant (the default), namespaces, or local for this very machine
#   CLUSTER_DIR     holds the keys, the host's reeve, and `nodes`, whose lines are NAME ADDRESS ROLE...
: "${CLUSTER_DRIVER:=vagrant}" "${CLUSTER_DIR:=$PWD/.vagrant/reeve}" "${CLUSTER_ENV:=$PWD/reeve.env}" "${PATIENCE:=120}"

fail() {
	echo "FAILED: $*" >&2
	exit 1
}

[ -s "$CLUSTER_DIR/nodes" ] || fail "there is no cluster: run 'vagrant up' first, or use 'make cluster'"

# quote prints its argument as one word of shell.
quote() { printf "'%s'" "$(printf %s "$1" | sed "s/'/'\\\\''/g")"; }

# on NODE LINE runs a line of shell as root on a node, with this script's streams.
on() {
	case $CLUSTER_DRIVER in
	vagrant) ssh -F "$CLUSTER_DIR/$1.ssh" "$1" "sudo sh -ec $(quote "$2")" ;;
	namespaces)
		read -r holder <"$CLUSTER_DIR/$1.pid"
		nsenter --target "$holder" --net --mount --uts --pid="/proc/$holder/ns/pid_for_children" \
			env -i PATH=/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin sh -ec "$2"
		;;
	local) sh -ec "$2" ;;
	*) fail "CLUSTER_DRIVER is vagrant, namespaces or local, not '$CLUSTER_DRIVER'" ;;
	esac
}

# nodes_with ROLE and roles_of NODE print words.
nodes_with() { while read -r name _ roles; do case " $roles " in *" $1 "*) echo "$name" ;; esac done <"$CLUSTER_DIR/nodes"; }
roles_of() { sed -n "s/^$1 [^ ]* //p" "$CLUSTER_DIR/nodes"; }
address_of() { sed -n "s/^$1 \([^ ]*\) .*/\1/p" "$CLUSTER_DIR/nodes"; }
count() { grep -c . || true; }

# await WHAT COMMAND... repeats a command until it succeeds, and shows its last output if it never does.
await() {
	awaited=$1 deadline=$(($(date +%s) + PATIENCE))
	shift
	until last_output=$("$@" 2>&1); do
		[ "$(date +%s)" -lt $deadline ] || fail "waited $PATIENCE s for $awaited. $last_output"
		sleep 0.3
	done
}

# is_whole succeeds when every master votes and every agent is active. It needs reeve.env.
is_whole() {
	status=$(reeve status masters agents --json) || return
	echo "$status"
	[ "$(echo "$status" | grep -Eo '"state": *"(leader|follower)"' | count)" = "$(nodes_with master | count)" ] &&
		[ "$(echo "$status" | grep -Eo '"state": *"active"' | count)" = "$(nodes_with agent | count)" ]
}
