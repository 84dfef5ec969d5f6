#!/bin/sh
# Runs the containment and limit tests on a pure cgroup v2 kernel, in the machine of vm.sh.
#
#   [RUN=PATTERN] scripts/test-cgroup2.sh [HOST...]
#
# Each HOST is one boot; the first three are the default.
#   systemd  root, in a delegated scope
#   user     an ordinary user's login session, in a user scope
#   bare     root, with no systemd
#   hybrid   systemd with the controllers in cgroup v1
set -eu
cd "$(dirname "$0")/.."
[ $# -gt 0 ] || set -- systemd user bare
files=$(mktemp -d)
trap 'rm -rf "$files"' EXIT

cp scripts/cgroup2-guest.sh "$files/guest.sh"
printf %s "${RUN:-}" >"$files/pattern"
export CGO_ENABLED=0 GOOS=linux GOARCH=amd64
go build -trimpath -o "$files/reeve" ./cmd/reeve
for package in agent/cgroups agent/keeper agent/limits integration; do
	mkdir -p "$files/$package"
	go test -trimpath -c -o "$files/$package/test" ./$package
	[ ! -d $package/testdata ] || cp -r $package/testdata "$files/$package/"
done

for host; do
	echo "=== $host"
	case $host in
	systemd) scripts/vm.sh "$files" ;;
	user) scripts/vm.sh "$files" reeve.rootless ;;
	bare) scripts/vm.sh "$files" init=/sbin/run-guest ;;
	hybrid) scripts/vm.sh "$files" systemd.unified_cgroup_hierarchy=0 ;;
	*) echo "$host is not one of systemd, user, bare, hybrid" >&2 && exit 2 ;;
	esac
done
