package netiso

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A clause is one match or action of an nftables rule, in the kernel's register language.
type clause = []expr.Any

// Registers are numbered in words of four bytes from word0; a concatenated key fills consecutive words.
const (
	register = 1 // words 0 to 3
	word0    = unix.NFT_REG32_00
)

// Offsets in the IPv4 header.
const (
	source      = 12
	destination = 16
)

const conntrackDNAT = 1 << 5 // IPS_DST_NAT

var (
	loopbackNet = netip.MustParsePrefix("127.0.0.0/8")

	accept     = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop       = clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	masquerade = clause{&expr.Masq{}}

	established = conntrackHas(expr.CtKeySTATE, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)
	translated  = conntrackHas(expr.CtKeySTATUS, conntrackDNAT)
	toThisHost  = clause{
		&expr.Fib{Register: register, FlagDADDR: true, ResultADDRTYPE: true},
		equals(binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL)),
	}
)

// chain adds rules to one nftables chain.
type chain struct {
	conn *nftables.Conn
	*nftables.Chain
}

func addHook(conn *nftables.Conn, table *nftables.Table, name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority) chain {
	return chain{conn, conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: kind, Hooknum: hook, Priority: priority})}
}

func (c chain) rule(clauses ...clause) {
	c.conn.AddRule(&nftables.Rule{Table: c.Table, Chain: c.Chain, Exprs: slices.Concat(clauses...)})
}

func equals(data []byte) expr.Any {
	return &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: data}
}

func masked(mask []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: register, DestRegister: register, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))}
}

func meta(key expr.MetaKey) expr.Any { return &expr.Meta{Key: key, Register: register} }

func load(into uint32, base expr.PayloadBase, offset, length uint32) expr.Any {
	return &expr.Payload{DestRegister: into, Base: base, Offset: offset, Len: length}
}

func loadAddress(into, offset uint32) expr.Any {
	return load(into, expr.PayloadBaseNetworkHeader, offset, 4)
}

func loadDestinationPort(into uint32) expr.Any {
	return load(into, expr.PayloadBaseTransportHeader, 2, 2)
}

func inSet(set *nftables.Set) expr.Any {
	return &expr.Lookup{SourceRegister: register, SetName: set.Name, SetID: set.ID}
}

func throughMap(set *nftables.Set, into uint32) expr.Any {
	return &expr.Lookup{SourceRegister: register, DestRegister: into, IsDestRegSet: true, SetName: set.Name, SetID: set.ID}
}

func linkName(name string) []byte {
	return append([]byte(name), make([]byte, unix.IFNAMSIZ-len(name))...)
}

func portBytes(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }

// concat pads each field of a set's key or value to whole words.
func concat(fields ...[]byte) []byte {
	var out []byte
	for _, field := range fields {
		out = append(out, field...)
		out = append(out, make([]byte, -len(field)&3)...)
	}
	return out
}

func comesFrom(link string) clause { return clause{meta(expr.MetaKeyIIFNAME), equals(linkName(link))} }
func goesTo(link string) clause    { return clause{meta(expr.MetaKeyOIFNAME), equals(linkName(link))} }

func avoids(link string) clause {
	return clause{meta(expr.MetaKeyOIFNAME), &expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: linkName(link)}}
}

func addressIn(offset uint32, prefix netip.Prefix) clause {
	return clause{loadAddress(register, offset), masked(net.CIDRMask(prefix.Bits(), 32)), equals(prefix.Addr().AsSlice())}
}

func conntrackHas(key expr.CtKey, bits uint32) clause {
	return clause{
		&expr.Ct{Register: register, Key: key},
		masked(binary.NativeEndian.AppendUint32(nil, bits)),
		&expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: make([]byte, 4)},
	}
}

// redirectDNS sends queries that are addressed to from to the same port of to.
func (c chain) redirectDNS(condition clause, from, to netip.Addr) {
	for _, protocol := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
		c.rule(condition, clause{
			loadAddress(register, destination), equals(from.AsSlice()),
			meta(expr.MetaKeyL4PROTO), equals([]byte{protocol}),
			loadDestinationPort(register), equals(portBytes(53)),
			&expr.Immediate{Register: register, Data: to.AsSlice()},
			&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: register},
		})
	}
}
