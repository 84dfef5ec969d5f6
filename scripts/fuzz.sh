#!/bin/sh
# Runs each fuzz target whose name matches $ONLY for $FUZZTIME, one at a time, since Go fuzzes no more at once.
# Arguments go to `go test`. Go saves a failing input under testdata/fuzz, where `make test` replays it.
set -eu
cd "$(dirname "$0")/.."

grep -rEo --include '*_test.go' '^func Fuzz\w+' . | grep -E "${ONLY:-.}" | sort | while IFS=': ' read -r file _ target; do
	echo "== $target in $(dirname "$file")"
	go test -trimpath -run '^$' -fuzz "^$target\$" -fuzztime "${FUZZTIME:-30s}" -fuzzminimizetime 20x "$@" "$(dirname "$file")"
done
