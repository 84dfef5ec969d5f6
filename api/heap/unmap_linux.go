package heap

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// unmapStartupPages lets go of the binary's pages, most of which only start-up
// has touched. They stay in the page cache, and those in use come straight back.
func unmapStartupPages() {
	mappings, _ := os.ReadFile("/proc/self/smaps") // Without it, they stay.
	for _, m := range untouchedFileMappings(string(mappings)) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED)
	}
}

type mapping struct{ start, end uintptr }

// untouchedFileMappings leaves out any with private pages, such as a loader's relocations, which would be lost.
func untouchedFileMappings(smaps string) (found []mapping) {
	var current mapping
	readOnlyFile := false
	for line := range strings.Lines(smaps) {
		fields := strings.Fields(line)
		switch {
		case len(fields) < 2:
		case !strings.HasSuffix(fields[0], ":"):
			_, err := fmt.Sscanf(fields[0], "%x-%x", &current.start, &current.end)
			readOnlyFile = err == nil && (fields[1] == "r--p" || fields[1] == "r-xp") && len(fields) > 5 && strings.HasPrefix(fields[5], "/")
		case readOnlyFile && fields[0] == "Anonymous:" && fields[1] == "0":
			found = append(found, current)
		}
	}
	return found
}
