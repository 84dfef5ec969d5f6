package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSizesAreReadAsMesosReadsThem(t *testing.T) {
	var cache cacheSizeValue
	for text, want := range map[string]int64{"2GB": 2 << 30, "2.0 GiB": 2 << 30, "512mb": 512 << 20, "1.5K": 1536, "100B": 100, "0B": 0, "0": 0} {
		require.NoError(t, cache.Set(text), text)
		assert.EqualValues(t, want, cache, text)
	}
	for _, text := range []string{"", "2048", "-1GB", "GB", "1,5GB", "2000PB", "99999999999TB"} {
		assert.Error(t, cache.Set(text), text)
	}
}

func TestLogSizesCountInTheSameUnits(t *testing.T) {
	var size sizeValue
	require.NoError(t, size.Set("10GB"))
	assert.EqualValues(t, 10<<30, size)
	assert.ErrorContains(t, size.Set("0B"), "above zero")
}
