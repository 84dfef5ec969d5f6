#!/bin/sh
# Builds a tarball for each target, a .deb for each Linux one, and their checksums. Needs Go and GNU tar.
#
#   TARGETS  OS/ARCH pairs; the macOS builds have only the client commands
#   VERSION  by default the one in api/version
#   DIST     where to write, dist by default; earlier packages there are removed
set -eu
cd "$(dirname "$0")/.."
umask 022
: "${TARGETS:=linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}" "${DIST:=dist}"
: "${VERSION:=$(sed -n 's/^var Reeve = "\(.*\)"$/\1/p' api/version/version.go)}"
VERSION=${VERSION#v}
case $VERSION in
*[!0-9A-Za-z.+-]* | [!0-9]* | '') echo "VERSION must look like 1.2.3 or 1.2.3-rc1, not '$VERSION'" >&2 && exit 2 ;;
esac
for target in $TARGETS; do
	case $target in
	linux/?* | darwin/?*) ;;
	*) echo "a target is linux/ARCH or darwin/ARCH, not '$target'" >&2 && exit 2 ;;
	esac
done
export CGO_ENABLED=0 VERSION

nfpm_version=v2.45.2
tools=$PWD/.tools/nfpm-$nfpm_version
[ -x "$tools/nfpm" ] || GOBIN=$tools go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$nfpm_version

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM
mkdir "$work/out" "$work/completions"
cp -R packaging/deb packaging/nfpm.yaml "$work"
go build -trimpath -o "$work/reeve" ./cmd/reeve
for shell in bash zsh fish; do
	"$work/reeve" completion $shell >"$work/completions/reeve.$shell"
done

for target in $TARGETS; do
	os=${target%/*} arch=${target#*/}
	name=reeve_${VERSION}_${os}_$arch
	mkdir "$work/$name"
	GOOS=$os GOARCH=$arch go build -trimpath -o "$work/$name/reeve" \
		-ldflags "-s -w -X $(go list -m)/api/version.Reeve=$VERSION" ./cmd/reeve
	cp -R LICENSE docs "$work/completions" "$work/$name"
	if [ "$os" = linux ]; then
		cp -R packaging/systemd packaging/etc "$work/$name"
		(cd "$work/$name" && ARCH=$arch "$tools/nfpm" package --config ../nfpm.yaml --packager deb --target ../out/ >/dev/null)
	fi
	tar -czf "$work/out/$name.tar.gz" -C "$work" --owner=0 --group=0 --numeric-owner --sort=name "$name"
done

(cd "$work/out" && sha256sum reeve_* >SHA256SUMS)
mkdir -p "$DIST"
rm -f "$DIST"/reeve_*.deb "$DIST"/reeve_*.tar.gz
mv "$work"/out/* "$DIST"
ls -1 "$DIST"/reeve_*
