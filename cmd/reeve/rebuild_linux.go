package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/reeve/reeve/api/cli/output"
	"github.com/reeve/reeve/master"
)

const afterRebuild = `Start this master, with its usual flags: it leads alone. Then start the others with empty work dirs, and they join it.
Do not recover or restore those. Agents keep their tasks, and what is newer than this state is adopted from them.`

func init() {
	addRebuildCommand(&cobra.Command{
		Use:   "recover --work-dir DIR",
		Short: "Rebuild a cluster from one surviving master",
		Long:  "Rebuild a cluster that has lost most of its masters for good. Stop all masters, and run this on the survivor that has the most entries.",
		Args:  cobra.NoArgs,
	}, func(workDir string, _ []string) (master.Rebuilt, error) { return master.Recover(workDir) })

	addRebuildCommand(&cobra.Command{
		Use:     "restore --work-dir DIR FILE",
		Short:   "Rebuild a cluster from a backup",
		Long:    "Rebuild a cluster from a file made by reeve backup. Stop all masters, and run this on one of them. FILE may be - for standard input.",
		Example: "  gunzip < cluster.backup.gz | sudo -u reeve reeve restore --work-dir /var/lib/reeve/master -",
		Args:    cobra.ExactArgs(1),
	}, func(workDir string, args []string) (master.Rebuilt, error) { return master.Restore(workDir, args[0]) })
}

func addRebuildCommand(cmd *cobra.Command, rebuild func(workDir string, args []string) (master.Rebuilt, error)) {
	workDir := cmd.Flags().String("work-dir", "", "the stopped master's work `directory`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *workDir == "" {
			return errors.New("--work-dir is required: name the directory in which the master keeps its state")
		}
		rebuilt, err := rebuild(*workDir, args)
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		output.Line(out, fmt.Sprintf("Cluster %s begins epoch %d in %s, from entry %d.", rebuilt.State.ClusterID, rebuilt.State.Epoch, *workDir, rebuilt.Index))
		if rebuilt.Previous != "" {
			output.Line(out, "The files from before are in "+rebuilt.Previous+"; delete them once the cluster runs.")
		}
		fmt.Fprintln(out, afterRebuild)
		return nil
	}
	root.AddCommand(cmd)
}
