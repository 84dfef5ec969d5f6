//go:build linux

package agent

import (
	"os/user"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRootUnderAnotherNameIsRefused(t *testing.T) {
	_, err := identityOf(&user.User{Username: "toor", Uid: "0", Gid: "0"})
	assert.ErrorContains(t, err, "root under another name")
	identity, err := identityOf(&user.User{Username: "spark", Uid: "1000", Gid: "100"})
	require.NoError(t, err)
	assert.EqualValues(t, 1000, identity.UID)
}
