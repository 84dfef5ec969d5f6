package netiso

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Listener is a listening TCP socket.
type Listener struct {
	Port uint16
	// CgroupID is the inode number of the v2 cgroup in which the socket was made.
	CgroupID uint64
	Inode    uint64
}

// From linux/inet_diag.h.
const (
	diagRequestSize = 56 // struct inet_diag_req_v2
	diagMessageSize = 72 // struct inet_diag_msg
	diagCgroupID    = 21 // INET_DIAG_CGROUP_ID
	tcpListen       = 10
)

// Listeners lists the IPv4 and IPv6 listeners of the network namespace at path; an empty path is the caller's own.
func Listeners(path string) ([]Listener, error) {
	var listeners []Listener
	err := Enter(path, func() error {
		for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
			messages, err := consistently(func() ([][]byte, error) { return dumpListeners(family) })
			if family == unix.AF_INET6 && errors.Is(err, unix.ENOENT) {
				continue // a kernel without IPv6
			}
			if err != nil {
				return fmt.Errorf("list listening sockets: %w", err)
			}
			for _, message := range messages {
				listener, err := parseListener(message)
				if err != nil {
					return err
				}
				listeners = append(listeners, listener)
			}
		}
		return nil
	})
	return listeners, err
}

// dumpListeners makes its own request because the library's leaves out the cgroup and lists every state.
func dumpListeners(family byte) ([][]byte, error) {
	body := make([]byte, diagRequestSize)
	body[0], body[1] = family, unix.IPPROTO_TCP
	binary.NativeEndian.PutUint32(body[4:], 1<<tcpListen)
	request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
	request.AddRawData(body)
	return request.Execute(unix.NETLINK_INET_DIAG, nl.SOCK_DIAG_BY_FAMILY)
}

func parseListener(message []byte) (Listener, error) {
	if len(message) < diagMessageSize {
		return Listener{}, fmt.Errorf("the kernel described a socket in only %d bytes", len(message))
	}
	attributes, err := nl.ParseRouteAttr(message[diagMessageSize:])
	listener := Listener{Port: binary.BigEndian.Uint16(message[4:]), Inode: uint64(binary.NativeEndian.Uint32(message[68:]))}
	for _, attribute := range attributes {
		if attribute.Attr.Type == diagCgroupID && len(attribute.Value) == 8 {
			listener.CgroupID = binary.NativeEndian.Uint64(attribute.Value)
		}
	}
	return listener, err
}

// consistently repeats a netlink listing that a concurrent change interrupted, since it may have missed entries.
func consistently[T any](list func() (T, error)) (result T, err error) {
	for range 100 {
		if result, err = list(); !errors.Is(err, nl.ErrDumpInterrupted) {
			break
		}
	}
	return result, err
}
