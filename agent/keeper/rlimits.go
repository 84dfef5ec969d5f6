//go:build linux

package keeper

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reeve/reeve/api/mesos"
)

var rlimitResources = map[mesos.RLimitInfo_RLimit_Type]int{
	mesos.RLimitInfo_RLimit_RLMT_AS:         unix.RLIMIT_AS,
	mesos.RLimitInfo_RLimit_RLMT_CORE:       unix.RLIMIT_CORE,
	mesos.RLimitInfo_RLimit_RLMT_CPU:        unix.RLIMIT_CPU,
	mesos.RLimitInfo_RLimit_RLMT_DATA:       unix.RLIMIT_DATA,
	mesos.RLimitInfo_RLimit_RLMT_FSIZE:      unix.RLIMIT_FSIZE,
	mesos.RLimitInfo_RLimit_RLMT_LOCKS:      unix.RLIMIT_LOCKS,
	mesos.RLimitInfo_RLimit_RLMT_MEMLOCK:    unix.RLIMIT_MEMLOCK,
	mesos.RLimitInfo_RLimit_RLMT_MSGQUEUE:   unix.RLIMIT_MSGQUEUE,
	mesos.RLimitInfo_RLimit_RLMT_NICE:       unix.RLIMIT_NICE,
	mesos.RLimitInfo_RLimit_RLMT_NOFILE:     unix.RLIMIT_NOFILE,
	mesos.RLimitInfo_RLimit_RLMT_NPROC:      unix.RLIMIT_NPROC,
	mesos.RLimitInfo_RLimit_RLMT_RSS:        unix.RLIMIT_RSS,
	mesos.RLimitInfo_RLimit_RLMT_RTPRIO:     unix.RLIMIT_RTPRIO,
	mesos.RLimitInfo_RLimit_RLMT_RTTIME:     unix.RLIMIT_RTTIME,
	mesos.RLimitInfo_RLimit_RLMT_SIGPENDING: unix.RLIMIT_SIGPENDING,
	mesos.RLimitInfo_RLimit_RLMT_STACK:      unix.RLIMIT_STACK,
}

// setRLimits follows Mesos: a limit has both its values, or neither to mean unlimited.
func setRLimits(limits []*mesos.RLimitInfo_RLimit) error {
	for _, limit := range limits {
		resource, known := rlimitResources[limit.GetType()]
		if !known {
			return fmt.Errorf("cannot set the rlimit %v: there is no such limit", limit.GetType())
		}
		if (limit.Soft == nil) != (limit.Hard == nil) {
			return fmt.Errorf("cannot set the rlimit %v: give both soft and hard, or neither for no limit", limit.GetType())
		}
		values := syscall.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
		if limit.Soft != nil {
			values = syscall.Rlimit{Cur: limit.GetSoft(), Max: limit.GetHard()}
		}
		if err := syscall.Setrlimit(resource, &values); err != nil {
			return fmt.Errorf("cannot set the rlimit %v to %d (soft) and %d (hard): %w", limit.GetType(), values.Cur, values.Max, err)
		}
	}
	return nil
}
