package transport

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPrincipalWithItsSecretNeedsNoEntryInTheFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "credentials")
	require.NoError(t, os.WriteFile(file, []byte("ops one\n"), 0o600))
	credential, err := ClientConfig{CredentialFile: file, Principal: "spark", Secret: "two"}.credential()
	require.NoError(t, err)
	assert.Equal(t, "spark two", credential.Principal+" "+credential.Secret)
	_, err = ClientConfig{CredentialFile: file, Principal: "spark"}.credential()
	assert.ErrorContains(t, err, `has no principal "spark"`)
}
