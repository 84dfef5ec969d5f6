#!/bin/sh
# Installs reeve on a trial cluster's nodes, from the host. It can be repeated, and restarts
# the daemons but no task. After the last node it waits for the cluster, and says how to use it.
#
#   scripts/provision.sh [NODE...]
#
# The packages come from $DIST (dist), and are built on the node if they are not there.
set -eu
cd "$(dirname "$0")/.."
. scripts/cluster/nodes.sh
: "${DIST:=dist}"
umask 077
export COPYFILE_DISABLE=1 # or macOS's tar adds files of its own

# shellcheck disable=SC2016 # for the node's shell
unpack='dir=$(mktemp -d -p /var/tmp); trap "rm -rf $dir" EXIT; cd "$dir"; tar -xf - --no-same-owner'
host_os=$(uname -s | tr '[:upper:]' '[:lower:]')
host_arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
masters=$(for master in $(nodes_with master); do echo "$(address_of "$master"):5050"; done | paste -s -d , -)

# find_packages NODE sets deb for the node and tarball for the host.
find_packages() {
	node_arch=$(on "$1" 'dpkg --print-architecture')
	for deb in "$DIST"/reeve_*_"$node_arch".deb; do :; done
	for tarball in "$DIST"/reeve_*_"${host_os}_$host_arch".tar.gz; do :; done
	[ -e "$deb" ] && [ -e "$tarball" ]
}

build_packages() {
	echo "Building reeve on $1, since $DIST has no packages for it and this host."
	targets=$(printf '%s\n' "linux/$node_arch" "$host_os/$host_arch" | sort -u | paste -s -d ' ' -)
	tar -cf - --exclude ./.git --exclude ./.vagrant --exclude ./.tools --exclude ./bin --exclude ./dist --exclude node_modules . |
		on "$1" "$unpack; scripts/cluster/build.sh '$targets' >&2; tar -cf - -C dist ." >"$CLUSTER_DIR/packages.tar"
	mkdir -p "$DIST"
	tar -xf "$CLUSTER_DIR/packages.tar" -C "$DIST"
	rm "$CLUSTER_DIR/packages.tar"
}

prepare_host() {
	mkdir -p "$CLUSTER_DIR/bin"
	tar -xzOf "$tarball" "$(basename "$tarball" .tar.gz)/reeve" >"$CLUSTER_DIR/bin/reeve.new"
	chmod +x "$CLUSTER_DIR/bin/reeve.new"
	mv "$CLUSTER_DIR/bin/reeve.new" "$CLUSTER_DIR/bin/reeve"
	(
		cd "$CLUSTER_DIR"
		[ -e cluster.key ] || bin/reeve keygen cluster.key
		[ -e agent.key ] || bin/reeve keygen --agent --cluster-key cluster.key agent.key
		[ -e credentials ] || echo "ops $(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')" >credentials
		printf 'user = "%s"\ncacert = "%s"\n' "$(tr ' ' : <credentials)" "$(echo "$PWD" | sed 's/["\\]/\\&/g')/cluster.key.crt" >curlrc
	) >/dev/null
	cat >"$CLUSTER_ENV" <<-END
		export PATH=$(quote "$CLUSTER_DIR/bin"):"\$PATH"
		export REEVE_MASTER=$masters
		export REEVE_CA_FILE=$(quote "$CLUSTER_DIR/cluster.key.crt")
		export REEVE_CREDENTIAL=$(quote "$CLUSTER_DIR/credentials")
		export REEVE_CURLRC=$(quote "$CLUSTER_DIR/curlrc")
		export REEVE_URL=https://${masters%%,*}
	END
}

# configure_node sends a node only the keys of its roles.
configure_node() {
	parcel=$CLUSTER_DIR/parcel
	rm -rf "$parcel"
	mkdir "$parcel"
	cp "$deb" scripts/cluster/configure.sh "$parcel"
	for role in $(roles_of "$1"); do
		case $role in
		master) cp "$CLUSTER_DIR/cluster.key" "$CLUSTER_DIR/credentials" "$parcel" ;;
		agent) cp "$CLUSTER_DIR/agent.key" "$parcel" ;;
		esac
	done
	tar -cf - -C "$parcel" . | on "$1" "umask 022; $unpack; ./configure.sh $(address_of "$1") $masters $(roles_of "$1")"
	rm -r "$parcel"
}

welcome() {
	# shellcheck source=/dev/null
	. "$CLUSTER_ENV"
	await "the cluster to form" is_whole
	cat <<-END

		The cluster is up. From this host:

		  . $(quote "$CLUSTER_ENV")
		  curl -K "\$REEVE_CURLRC" $REEVE_URL/master/state
		  reeve run -- uname -a

		In a browser: http://${masters%%,*}/ as ops, with the secret in $CLUSTER_DIR/credentials
	END
}

all=$(cut -d ' ' -f 1 "$CLUSTER_DIR/nodes")
# shellcheck disable=SC2086 # one name a word
[ $# -gt 0 ] || set -- $all
for node; do
	echo "$all" | grep -qxF -- "$node" || fail "'$node' is not in $CLUSTER_DIR/nodes"
	echo "Provisioning $node."
	[ "$CLUSTER_DRIVER" != vagrant ] || vagrant ssh-config "$node" >"$CLUSTER_DIR/$node.ssh"
	if ! find_packages "$node"; then
		build_packages "$node"
		find_packages "$node" || fail "the build left no packages in $DIST"
	fi
	prepare_host
	configure_node "$node"
done
[ "$node" != "$(echo "$all" | tail -n 1)" ] || welcome
