// Package version names this build.
package version

// Mesos is the version of the Mesos API that reeve serves. Clients parse it.
const Mesos = "1.11.0"

// Reeve is reeve's own version. A release sets it with the linker's -X flag.
var Reeve = "0.1.0"
