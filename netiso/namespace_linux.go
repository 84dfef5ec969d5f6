package netiso

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Enter runs do on a thread that is in the network namespace at path; an empty path is the caller's own.
// Sockets that do opens stay in that namespace. Goroutines that it starts are outside it.
func Enter(path string, do func() error) error {
	if path == "" {
		return do()
	}
	target, err := netns.GetFromPath(path)
	if err != nil {
		return fmt.Errorf("open the network namespace %s: %w", path, err)
	}
	defer target.Close()
	return away(func() error {
		if err := netns.Set(target); err != nil {
			return fmt.Errorf("enter the network namespace %s: %w", path, err)
		}
		return do()
	})
}

const threadNamespace = "/proc/thread-self/ns/net"

// away runs do, which moves its thread to another namespace, and brings the thread back.
// A thread that cannot return stays locked, and so ends with its goroutine.
func away(do func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := netns.GetFromPath(threadNamespace)
		if err != nil {
			runtime.UnlockOSThread()
			done <- err
			return
		}
		defer home.Close()
		err = do()
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// createNamespace makes a namespace that lives, with no process in it, for as long as it is mounted at path.
func createNamespace(path string) error {
	if err := os.WriteFile(path, nil, 0o400); err != nil {
		return err
	}
	return away(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("create a network namespace: %w", err)
		}
		return os.NewSyscallError("mount", unix.Mount(threadNamespace, path, "", unix.MS_BIND, ""))
	})
}

func namespaceExists(path string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(path, &fs) == nil && fs.Type == unix.NSFS_MAGIC
}

func removeNamespace(path string) error {
	if namespaceExists(path) {
		if err := unix.Unmount(path, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount %s: %w", path, err)
		}
	}
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
