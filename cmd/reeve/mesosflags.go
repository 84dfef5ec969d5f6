package main

import (
	"errors"
	"strings"

	"github.com/spf13/pflag"
)

// mesosFlags says what to do about the flags that most Mesos start-up scripts have. docs/from-mesos.md has them all.
var mesosFlags = map[string]string{
	"zk":             "there is no ZooKeeper: list the masters with --peers",
	"quorum":         "the quorum is a majority of --peers",
	"acls":           "use --permissions and --operators",
	"log-dir":        "logs go to stderr",
	"logging-level":  "use --log-level",
	"isolation":      "every limit is on; --enforce chooses among them",
	"containerizers": "there is one containerizer, and it runs no images",
	"recover":        "an agent always takes its tasks up again; --cleanup stops them",
}

// flagAdvice returns what replaces a flag of Mesos's that err says is unknown, or "".
func flagAdvice(err error) string {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		return mesosFlags[strings.ReplaceAll(unknown.GetSpecifiedName(), "_", "-")]
	}
	return ""
}
