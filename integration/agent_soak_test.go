//go:build linux && soak

package integration

import "testing"

func TestSoakAThousandAppsWhoseUploadsHung(t *testing.T) { checkHungAppsLeaveNothing(t, 20, 50) }

func TestSoakTenThousandUploadsThatWait(t *testing.T) { checkWaitingUploadsCostNothing(t, 40, 250) }

func TestSoakRecoveryAfterFiveThousandTasks(t *testing.T) { checkRecoveryIgnoresHistory(t, 100, 50) }

func TestSoakAgentCrashesDuringLaunches(t *testing.T) { checkCrashesDuringLaunches(t, 200) }
