package admit

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/reeve/reeve/api/mesos"
	"github.com/reeve/reeve/api/resources"
)

const bridgeNetwork = "bridge"

// checkContainer refuses whatever reeve would otherwise have to ignore. held is all that the container is given.
func checkContainer(container *mesos.ContainerInfo, held resources.Set) error {
	switch {
	case container == nil:
		return nil
	case container.GetType() == mesos.ContainerInfo_DOCKER || container.Docker != nil:
		return errors.New("reeve does not run Docker containers: tasks run on the host's file system, so use a command and 'uris'")
	case container.Mesos.GetImage() != nil:
		return errors.New("reeve does not run container images: tasks run on the host's file system, so use a command and 'uris'")
	case len(container.Volumes) > 0:
		return errors.New("reeve does not support 'container.volumes': tasks see the host's paths, and persistent volumes go in 'resources'")
	case container.GetHostname() != "":
		return errors.New("reeve does not support 'container.hostname'")
	case container.TtyInfo != nil:
		return errors.New("reeve does not support 'container.tty_info'")
	case len(container.NetworkInfos) > 1:
		return errors.New("A container can join only one network")
	}
	if err := checkLinuxInfo(container.LinuxInfo); err != nil {
		return err
	}
	for _, limit := range container.RlimitInfo.GetRlimits() {
		switch {
		case limit.GetType() == mesos.RLimitInfo_RLimit_UNKNOWN:
			return errors.New("An rlimit has no 'type', or one that is not known")
		case (limit.Soft == nil) != (limit.Hard == nil) || limit.GetSoft() > limit.GetHard():
			return fmt.Errorf("%s needs both 'soft' and 'hard', with soft at most hard, or neither for no limit", limit.GetType())
		}
	}
	for _, network := range container.NetworkInfos {
		if err := checkNetwork(network, held); err != nil {
			return err
		}
	}
	return nil
}

// checkLinuxInfo lets through the settings that describe what reeve does anyway.
func checkLinuxInfo(info *mesos.LinuxInfo) error {
	if info == nil {
		return nil
	}
	if !info.GetShareCgroups() {
		return errors.New("reeve does not support 'share_cgroups': false: the tasks of a group share their limits")
	}
	rest := proto.CloneOf(info)
	rest.ShareCgroups = nil
	if rest.GetSharePidNamespace() {
		rest.SharePidNamespace = nil
	}
	if rest.GetIpcMode() == mesos.LinuxInfo_SHARE_PARENT {
		rest.IpcMode = nil
	}
	if rest.SizeVT() > 0 {
		return errors.New("reeve does not support capabilities, seccomp, or private pid and IPC namespaces in 'container.linux_info'")
	}
	return nil
}

func checkNetwork(network *mesos.NetworkInfo, held resources.Set) error {
	switch name := network.GetName(); {
	case name == "" && len(network.PortMappings) > 0:
		return fmt.Errorf("'port_mappings' need the network '%s'", bridgeNetwork)
	case name != "" && name != bridgeNetwork:
		return fmt.Errorf("Unknown network '%s': name '%s', or none for the host's network", name, bridgeNetwork)
	case len(network.Groups) > 0:
		return errors.New("reeve does not support network 'groups': containers of one framework reach each other")
	}
	for _, address := range network.IpAddresses {
		if address.GetIpAddress() != "" || address.GetProtocol() != mesos.NetworkInfo_IPv4 {
			return errors.New("reeve chooses a container's address, and it is IPv4: leave 'ip_addresses' out")
		}
	}
	type hostPort struct {
		number   uint64
		protocol string
	}
	mapped, ports := map[hostPort]bool{}, held.Ranges("ports")
	for _, mapping := range network.PortMappings {
		port := hostPort{uint64(mapping.GetHostPort()), strings.ToLower(mapping.GetProtocol())}
		if port.protocol == "" {
			port.protocol = "tcp"
		}
		switch {
		case port.protocol != "tcp" && port.protocol != "udp":
			return fmt.Errorf("A port mapping's protocol is tcp or udp, not '%s'", mapping.GetProtocol())
		case !validPort(mapping.GetHostPort()) || !validPort(mapping.GetContainerPort()):
			return errors.New("A port mapping's ports must be from 1 to 65535")
		case !slices.ContainsFunc(ports, func(r resources.Range) bool { return r.Begin <= port.number && port.number <= r.End }):
			return fmt.Errorf("Host port %d is mapped, but is not among the container's 'ports' resources", port.number)
		case mapped[port]:
			return fmt.Errorf("Host port %d is mapped twice", port.number)
		}
		mapped[port] = true
	}
	return nil
}

func validPort(port uint32) bool { return port >= 1 && port <= 65535 }
