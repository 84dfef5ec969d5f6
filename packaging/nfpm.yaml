# Read by scripts/dist.sh, in the directory that becomes the tarball.
name: reeve
arch: ${ARCH}
version: ${VERSION}
section: admin
priority: optional
maintainer: The reeve project
homepage: https://github.com/reeve/reeve
license: Apache-2.0
description: |
  cluster manager that speaks the Mesos v1 HTTP API
  One program is the master, the agent and the command-line client.
depends: [passwd]
recommends: [ca-certificates]
umask: 0o022
contents:
  - {src: reeve, dst: /usr/bin/reeve}
  - {src: systemd/*.service, dst: /usr/lib/systemd/system/}
  # These may come to hold the log store's secret. systemd reads them as root.
  - {src: etc/*.env, dst: /etc/reeve/, type: config|noreplace, file_info: {mode: 0o600}}
  - {src: completions/reeve.bash, dst: /usr/share/bash-completion/completions/reeve}
  - {src: completions/reeve.zsh, dst: /usr/share/zsh/vendor-completions/_reeve}
  - {src: completions/reeve.fish, dst: /usr/share/fish/vendor_completions.d/reeve.fish}
  - {src: LICENSE, dst: /usr/share/doc/reeve/copyright}
  - {src: docs, dst: /usr/share/doc/reeve/docs, type: tree}
scripts:
  postinstall: ../deb/postinst
  preremove: ../deb/prerm
  postremove: ../deb/postrm
