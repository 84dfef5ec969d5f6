#!/bin/sh
# Runs on a node, as root, in a copy of the checkout, and builds the packages for a host that has no Go.
#
#   build.sh TARGETS
set -eu
export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -qq --no-install-recommends golang-go ca-certificates >/dev/null
# Debian's Go fetches the newer one that go.mod asks for, and nfpm needs that too.
GOTOOLCHAIN=go$(sed -n 's/^go //p' go.mod)+auto TMPDIR=/var/tmp TARGETS=$1 scripts/dist.sh
