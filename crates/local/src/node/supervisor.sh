#!/bin/sh
# Runs one node until it is powered off. The current folder is the node's disk.
runc_root=$1 run=$2 name=$3 switch_namespace=$4 node_namespace=$5 port=$6

# keelyard sends a line once this process is in a cgroup of the cluster, where a later run can find it.
read -r _ || exit
exec </dev/null

# This runs in a mount namespace of its own, so the root is mounted nowhere else, and goes when the node does.
# Its paths are relative, since overlayfs would split a path at a comma or colon.
# shellcheck disable=SC2016
boot='mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,index=off overlay root &&
    exec runc --root "$1" run --bundle "$2" --pid-file "$2/pid" "$3"'

# In a PID namespace, reboot(2) ends the first process as if by SIGHUP for a restart, and by SIGINT for a power-off.
rebooted=129

while true; do
    # As a slave, the namespace keeps no file system busy that the machine unmounts.
    unshare --mount --propagation=slave sh -c "$boot" sh "$runc_root" "$run" "$name"
    status=$?
    rm -f "$run/pid"
    # The node's namespace outlives it, and would go on answering for its addresses.
    nsenter --net="$switch_namespace" ip link delete "$port"
    [ "$status" = "$rebooted" ] || exit "$status"

    ip netns delete "${node_namespace##*/}" || exit
    nsenter --net="$switch_namespace" ip -batch "$run/switch.ip" || exit
    nsenter --net="$node_namespace" ip -batch "$run/node.ip" || exit
done
