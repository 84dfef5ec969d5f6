#!/bin/sh
# Installs the amd64 .deb from $DIST (dist) in a virtual machine, and checks its units under a real systemd.
#
#   scripts/test-systemd.sh [KERNEL_PARAMETER...]
#
# systemd.unified_cgroup_hierarchy=0 makes it a hybrid host. For what it needs, see vm.sh.
set -eu
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
mkdir "$work/dist"
cp "${DIST:-dist}"/reeve_*_amd64.deb "${DIST:-dist}"/reeve_*_linux_amd64.tar.gz "$work/dist"
cp -R scripts "$work"
cp scripts/systemd-guest.sh "$work/guest.sh"
scripts/vm.sh "$work" "$@"
