package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASizeNeedsAUnit(t *testing.T) {
	var size sizeValue
	require.ErrorContains(t, size.Set("10240"), "unit")
	require.NoError(t, size.Set("10GiB"))
	require.EqualValues(t, 10<<30, size)
}
