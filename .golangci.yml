version: "2"
run:
  build-tags: [soak, mutants, chaos, spark, bench, qemu, browser]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, misspell, nolintlint, unconvert, usestdlibvars, wastedassign]
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling]
    staticcheck:
      # Mesos clients still send fields that Mesos deprecated (SA1019), and match its capitalised messages (ST1005).
      checks: [all, -SA1019, -ST1000, -ST1003, -ST1005, -ST1016, -ST1020, -ST1021, -ST1022]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
