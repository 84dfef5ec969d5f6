#!/bin/bash
# Runs the README's commands as a newcomer would: its first block in one terminal, and its second in another.
# Needs root, for a network namespace in which port 5050 is free.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ "${1:-}" != inside ]; then
	make -s build # while modules can still be fetched
	exec unshare --net "$0" inside
fi
ip link set lo up

block() { awk -v wanted="$1" '/^```/ { inside = !inside; count += inside; next } inside && count == wanted' README.md; }

set -m
bash -c "$(block 1)" &
first=$!
trap 'kill -INT -- -$first; wait $first || true' EXIT
curl --silent --fail --retry 60 --retry-delay 1 --retry-all-errors --output /dev/null 127.0.0.1:5050/master/state
timeout 120 bash -e -o pipefail -c "$(block 2)"
echo "The README's commands work."
