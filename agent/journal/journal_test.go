package journal

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
)

// sample returns a journal's file, and its records. They fill several pages.
func sample(t testing.TB, tamper func(*bbolt.Tx) error) ([]byte, map[string]string) {
	path := filepath.Join(t.TempDir(), "journal.db")
	j, err := Open(path)
	require.NoError(t, err)
	records := map[string]string{}
	var changes []Change
	for i := range 60 {
		key, value := fmt.Sprint("key ", i), strings.Repeat(fmt.Sprint("value ", i), 20)
		records[key], changes = value, append(changes, Change{key, []byte(value)})
	}
	require.NoError(t, j.Commit(changes))
	if tamper != nil {
		require.NoError(t, j.db.Update(tamper))
	}
	require.NoError(t, j.Close())
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	return file, records
}

// openCopy returns a file's records. If it is refused, it must be as it was.
func openCopy(t *testing.T, file []byte) (map[string]string, error) {
	path := filepath.Join(t.TempDir(), "journal.db")
	require.NoError(t, os.WriteFile(path, file, 0o600))
	j, err := Open(path)
	if err != nil {
		after, readErr := os.ReadFile(path)
		require.NoError(t, readErr)
		require.True(t, bytes.Equal(file, after), "the file was changed")
		return nil, err
	}
	defer j.Close()
	records := map[string]string{}
	require.NoError(t, j.Scan("", func(key string, value []byte) bool { records[key] = string(value); return true }))
	return records, j.Commit([]Change{{"one more", []byte("record")}})
}

func TestANewerOrDamagedJournalIsRefusedAndLeftAlone(t *testing.T) {
	good, want := sample(t, nil)
	records, err := openCopy(t, good)
	require.NoError(t, err)
	require.Equal(t, want, records)

	newer, _ := sample(t, func(tx *bbolt.Tx) error {
		return tx.Bucket(headerBucket).Put(headerKey, header{version: version + 1}.encode())
	})
	_, err = openCopy(t, newer)
	assert.ErrorIs(t, err, ErrNewer)

	incomplete, _ := sample(t, func(tx *bbolt.Tx) error { return tx.Bucket(recordsBucket).Delete([]byte("key 7")) })
	flipped := func(offset int) []byte {
		file := bytes.Clone(good)
		file[offset] ^= 1
		return file
	}
	for name, file := range map[string][]byte{
		"first commit record":  flipped(40),
		"second commit record": flipped(os.Getpagesize() + 40),
		"empty":                nil,
		"cut short":            good[:len(good)/2],
		"zeroed":               make([]byte, len(good)),
		"junk pages":           append(bytes.Clone(good[:2*os.Getpagesize()]), bytes.Repeat([]byte{0xff}, len(good))...),
		"a changed record":     bytes.ReplaceAll(good, []byte("value 7"), []byte("value 8")),
		"a missing record":     incomplete,
	} {
		_, err := openCopy(t, file)
		assert.ErrorIs(t, err, ErrDamaged, name)
	}
}

// FuzzDamage overwrites part of a journal.
func FuzzDamage(f *testing.F) {
	good, want := sample(f, nil)
	used := len(bytes.TrimRight(good, "\x00"))
	for page := 0; page < used; page += os.Getpagesize() {
		f.Add(uint(page+10), []byte{0xff, 0x7f})
	}
	f.Fuzz(func(t *testing.T, offset uint, damage []byte) {
		file := bytes.Clone(good)
		copy(file[offset%uint(used):], damage)
		if records, err := openCopy(t, file); err == nil {
			require.Equal(t, want, records)
		} else {
			require.ErrorIs(t, err, ErrDamaged)
		}
	})
}
