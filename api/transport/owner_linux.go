package transport

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Socket is a TCP socket of this network namespace, as sock_diag describes it.
type Socket struct {
	UID uint32
	// Inode is zero while no process holds the socket: before accept, and after close. UID then means nothing.
	Inode     uint32
	Listening bool
	// CgroupID is the inode of the v2 cgroup in which the socket was made, if the kernel says.
	CgroupID uint64
}

func checkCaller(caller, server netip.AddrPort) error {
	if err := checkLoopback(caller); err != nil {
		return err
	}
	socket, err := FindSocket(caller, server)
	if err != nil {
		return fmt.Errorf("cannot tell which user is calling: %w", err)
	}
	if socket.Inode == 0 || socket.Listening {
		return errors.New("the caller hung up before its user was known")
	}
	return checkOwner("the calling process", socket.UID)
}

func checkServer(server, caller netip.AddrPort) error {
	socket, err := FindSocket(server, caller)
	if err == nil && socket.Inode == 0 {
		// Not accepted yet, so it is the listener's. No connection has port 0.
		socket, err = FindSocket(server, netip.AddrPortFrom(caller.Addr(), 0))
	}
	if err != nil {
		return fmt.Errorf("cannot tell which user listens there: %w", err)
	}
	return checkOwner("the listening process", socket.UID)
}

// The layouts of linux/inet_diag.h. The netlink package offers only a dump of
// all sockets, which would make accepting n connections cost n squared.
type (
	diagID struct {
		LocalPort, RemotePort [2]byte
		Local, Remote         [16]byte
		Interface             uint32
		Cookie                [2]uint32
	}
	diagRequest struct {
		Header                          unix.NlMsghdr
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		ID                              diagID
	}
	diagReply struct {
		Family, State, Timer, Retransmits       uint8
		ID                                      diagID
		Expires, RecvQueue, SendQueue, UID, Ino uint32
	}
)

const diagCgroupID = 21

// FindSocket returns the socket that a packet from remote to local would reach:
// the connection's, or else a listener.
func FindSocket(local, remote netip.AddrPort) (Socket, error) {
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: ^uint32(0)}
	if local.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	request.ID.Cookie = [2]uint32{^uint32(0), ^uint32(0)}
	binary.BigEndian.PutUint16(request.ID.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(request.ID.RemotePort[:], remote.Port())
	copy(request.ID.Local[:], local.Addr().AsSlice())
	copy(request.ID.Remote[:], remote.Addr().AsSlice())

	payload, err := askKernel(request)
	if err != nil {
		return Socket{}, fmt.Errorf("sock_diag: %w", err)
	}
	var reply diagReply
	size, err := binary.Decode(payload, binary.NativeEndian, &reply)
	if err != nil {
		return Socket{}, fmt.Errorf("sock_diag: %w", err)
	}
	socket := Socket{UID: reply.UID, Inode: reply.Ino, Listening: reply.State == unix.BPF_TCP_LISTEN}
	for attributes := payload[size:]; len(attributes) >= unix.SizeofRtAttr+8; {
		if binary.NativeEndian.Uint16(attributes[2:]) == diagCgroupID {
			socket.CgroupID = binary.NativeEndian.Uint64(attributes[unix.SizeofRtAttr:])
		}
		padded := (int(binary.NativeEndian.Uint16(attributes)) + 3) &^ 3
		attributes = attributes[min(max(padded, unix.SizeofRtAttr), len(attributes)):]
	}
	return socket, nil
}

func askKernel(request diagRequest) ([]byte, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	message, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return nil, err
	}
	// The kernel queues its answer before the write returns.
	if _, err := unix.Write(fd, message); err != nil {
		return nil, err
	}
	answer := make([]byte, 1024)
	n, err := unix.Read(fd, answer)
	if err != nil {
		return nil, err
	}
	payload := answer[unix.SizeofNlMsghdr:max(n, unix.SizeofNlMsghdr)]
	if binary.NativeEndian.Uint16(answer[4:]) == unix.NLMSG_ERROR {
		return nil, unix.Errno(-int32(binary.NativeEndian.Uint32(payload)))
	}
	return payload, nil
}
