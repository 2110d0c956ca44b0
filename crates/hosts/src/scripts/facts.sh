#!/bin/sh
# Arguments: OWNER_FILE CRI_SOCKET FOLDER... Prints one fact a line, as KEY VALUE, and changes nothing.
export LC_ALL=C
owner=$1 state=${1%/*} socket=$2
shift 2

each() { while IFS= read -r line; do printf '%s %s\n' "$1" "$line"; done; }
first_line() {
    line=
    [ -r "$2" ] && IFS= read -r line <"$2"
    [ -z "$line" ] || printf '%s %s\n' "$1" "$line"
}

echo "time $(date +%s)"
echo "kernel $(uname -srm)"
first_line machine-id /etc/machine-id
first_line owner "$owner"
first_line name "$state/name"
[ -e "$state/journal" ] && echo "set-up yes"
[ -d /run/systemd/system ] && echo "systemd yes"
for mark in /run/systemd/container /.dockerenv /run/.containerenv; do
    [ -e "$mark" ] && echo "container yes"
done
sed -n 's/^ID=/os /p' /etc/os-release 2>/dev/null
sed -n 's/^MemTotal:/memory/p' /proc/meminfo
sed '1d; s/^/swap /' /proc/swaps 2>/dev/null

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    first_line cgroups /sys/fs/cgroup/cgroup.controllers
else
    for controller in /sys/fs/cgroup/*; do echo "cgroups ${controller##*/}"; done
fi
for tool in ip ss mount nft iptables; do
    command -v "$tool" >/dev/null && echo "tool $tool"
done

{
    ip -4 -o address show scope global | each address
    ip -4 route show default | each route
    ss -Hlntup | each listener
    ss -Hlx | grep -oE '/run/(containerd/containerd|crio/crio|cri-dockerd)\.sock ' | each runtime
} 2>/dev/null
[ -S "$socket" ] && echo "cri-socket yes"

for folder; do
    existing=$folder
    while [ ! -e "$existing/" ]; do existing=${existing%/*}; done
    echo "disk $folder $(stat -L -c %d "$existing/") $(stat -f -c '%a %S' "$existing/")"
done

for trace in /etc/kubernetes/kubelet.conf /etc/kubernetes/admin.conf /etc/kubernetes/pki/ca.crt \
    /var/lib/rancher/k3s/agent /var/lib/rancher/rke2/agent /var/lib/k0s /var/snap/microk8s/current \
    /etc/systemd/system/kubelet.service.d/10-kubeadm.conf /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf; do
    [ -e "$trace" ] && echo "trace $trace"
done
# A reset empties these, so what is in them now would be lost.
for folder in /etc/kubernetes/manifests /var/lib/etcd /var/lib/kubelet; do
    for entry in "$folder"/*; do
        [ -e "$entry" ] && [ "$entry" != "$folder/lost+found" ] && echo "trace $folder" && break
    done
done
for file in /etc/cni/net.d/*.conf /etc/cni/net.d/*.conflist /etc/cni/net.d/*.json; do
    [ -e "$file" ] && echo "pod-network $file"
done
echo "end yes"
