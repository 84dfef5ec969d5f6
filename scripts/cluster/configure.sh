#!/bin/sh
# Runs on a node, as root, in a directory with the .deb and the node's keys.
#
#   configure.sh ADDRESS MASTERS ROLE...
set -eu
address=$1 masters=$2
shift 2

dpkg --force-confold --install ./reeve_*.deb >/dev/null

for role; do
	case $role in
	master)
		install -o reeve -g reeve -m 600 cluster.key credentials /etc/reeve/
		# Plain HTTP spares the browser a certificate warning. The short times keep the drills short.
		cat >/etc/reeve/master.env <<-END
			REEVE_IP=$address
			REEVE_PEERS=$masters
			REEVE_CLUSTER_KEY=/etc/reeve/cluster.key
			REEVE_CREDENTIALS=/etc/reeve/credentials
			REEVE_OPERATORS=ops
			REEVE_PLAIN_HTTP=true
			REEVE_HARD_STOP_GRACE=10s
			REEVE_AGENT_TIMEOUT=10s
		END
		;;
	agent)
		install -m 600 agent.key /etc/reeve/
		cat >/etc/reeve/agent.env <<-END
			REEVE_IP=$address
			REEVE_MASTER=$masters
			REEVE_CLUSTER_KEY=/etc/reeve/agent.key
		END
		;;
	esac
	systemctl enable --quiet "reeve-$role"
	systemctl restart "reeve-$role"
done
