#!/bin/sh
# Regenerates the Go code of the given .proto files, or of all. Needs protoc.
set -eu
cd "$(dirname "$0")/.."
# shellcheck disable=SC2046
[ $# -gt 0 ] || set -- $(git ls-files --cached --others --exclude-standard '*.proto')
protoc \
	--plugin="protoc-gen-go=$(go tool -n protoc-gen-go)" \
	--plugin="protoc-gen-go-vtproto=$(go tool -n protoc-gen-go-vtproto)" \
	--go_out=paths=source_relative:. \
	--go-vtproto_out=paths=source_relative,features=marshal+unmarshal+size:. \
	"$@"
