package heap

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyPagesThatTheFileCanGiveBackAreUnmapped(t *testing.T) {
	require.Equal(t, []mapping{{0x1000, 0x2000}, {0x2000, 0x3000}}, untouchedFileMappings(`1000-2000 r-xp 00000000 fe:00 7 /usr/bin/reeve
Anonymous:             0 kB
VmFlags: rd ex mr mw me
2000-3000 r--p 00001000 fe:00 7 /usr/bin/reeve (deleted)
Anonymous:             0 kB
3000-4000 r--p 00002000 fe:00 7 /usr/bin/reeve
Anonymous:             4 kB
4000-5000 rw-p 00003000 fe:00 7 /usr/bin/reeve
Anonymous:             0 kB
5000-6000 r--p 00000000 00:00 0
Anonymous:             0 kB
6000-7000 r-xp 00000000 00:00 0 [vdso]
Anonymous:             0 kB
7000-8000 r--s 00000000 fe:00 8 /var/lib/reeve/journal.db
Anonymous:             0 kB
`))
}
