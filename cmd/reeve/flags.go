package main

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/pflag"

	"github.com/reeve/reeve/api/duration"
	"github.com/reeve/reeve/api/logging"
)

func dashesForUnderscores(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
}

// plainSwitches shows a boolean flag in the help as --force, without pflag's reminder that it can take a value.
func plainSwitches(usage string) string {
	const reminder = "[=true|false]"
	return strings.ReplaceAll(usage, reminder, strings.Repeat(" ", len(reminder)))
}

// flagsFromEnvironment sets each flag that the command line left out from its REEVE_* variable.
func flagsFromEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "REEVE_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		// A file of variables saved with CRLF leaves a carriage return on each value.
		value := strings.TrimSpace(os.Getenv(variable))
		if flag.Changed || value == "" {
			return
		}
		if err := flags.Set(flag.Name, value); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", variable, err))
		}
	})
	return errors.Join(errs...)
}

// flagValues gives a daemon's flags for /flags, spelt as in Mesos, and without the password of any URL.
func flagValues(flags *pflag.FlagSet) map[string]string {
	values := map[string]string{}
	flags.VisitAll(func(flag *pflag.Flag) {
		value := flag.Value.String()
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			value = strings.Join(list.GetSlice(), ",")
		}
		if address, err := url.Parse(value); err == nil && address.User != nil {
			value = address.Redacted()
		}
		if flag.Name != "help" {
			values[strings.ReplaceAll(flag.Name, "-", "_")] = value
		}
	})
	return values
}

// durationVar is pflag's DurationVar for a flag that also takes Mesos's units.
func durationVar(flags *pflag.FlagSet, target *time.Duration, name string, value time.Duration, usage string) {
	*target = value
	flags.Var((*durationValue)(target), name, usage)
}

type durationValue time.Duration

func (d *durationValue) Type() string { return "duration" }

func (d *durationValue) String() string {
	if *d == 0 {
		return "0" // pflag's help leaves out a default that is spelt so
	}
	return time.Duration(*d).String()
}

func (d *durationValue) Set(text string) error {
	parsed, err := duration.Parse(text)
	*d = durationValue(parsed)
	return err
}

// logFlags are the logging flags that the daemons share.
type logFlags struct {
	level string
	json  bool
}

func addLogFlags(flags *pflag.FlagSet) *logFlags {
	f := new(logFlags)
	flags.StringVar(&f.level, "log-level", "info", "least severe level to log: trace, debug, info, warn or error")
	flags.BoolVar(&f.json, "log-json", false, "log one JSON object a line")
	return f
}

func (f *logFlags) logger(name string) (hclog.Logger, error) {
	return logging.New(os.Stderr, name, f.level, f.json)
}
