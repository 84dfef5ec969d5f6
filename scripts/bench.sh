#!/bin/sh
# Runs integration/bench/node with the given test flags. Needs root.
# In namespaces of its own it sees no other process, and leaves none behind.
set -eu
cd "$(dirname "$0")/.."
go test -trimpath -c -tags bench -o bin/bench ./integration/bench/node
# The shell stays as process 1, to reap orphans.
REEVE_BINARY=${REEVE_BINARY:-bin/reeve} exec unshare --net --mount --pid --fork --kill-child --mount-proc \
	sh -c 'ip link set lo up && bin/bench -test.timeout 1h "$@"; exit $?' sh "$@"
