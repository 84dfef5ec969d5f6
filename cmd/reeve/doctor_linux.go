package main

import (
	"github.com/spf13/cobra"

	"github.com/reeve/reeve/agent/doctor"
)

func init() {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check whether this host is fit to run reeve",
		Long:  "Check this host's cgroups, ports, clock and key, and say how to mend them. Run it as the user, and with the flags, that the daemon will have.",
		Args:  cobra.NoArgs,
	}
	var config doctor.Config
	flags := cmd.Flags()
	flags.StringVar(&config.IP, "ip", "127.0.0.1", "`address` to listen on")
	flags.IntSliceVar(&config.Ports, "ports", []int{5050, 5051}, "`ports` to listen on")
	flags.StringVar(&config.KeyFile, "cluster-key", "", "key `file` to check")
	flags.StringVar(&config.CgroupRoot, "cgroup-root", "", "the agent's --cgroup-root")
	flags.StringVar(&config.WorkDir, "work-dir", "", "work `directory` to check")
	flags.StringSliceVar(&config.Masters, "master", nil, "masters' `addresses`, to check that they answer and share the key and the time")
	asJSON := flags.Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return doctor.Run(cmd.Context(), cmd.OutOrStdout(), config, *asJSON)
	}
	root.AddCommand(cmd)
}
