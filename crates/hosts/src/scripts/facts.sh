#!/bin/sh
# Arguments: OWNER_FILE CRI_SOCKET DIRECTORIES MODULES FIREWALL_FILE CLUSTER NODE [COMMAND...]
# Prints one fact a line, as KEY VALUE, and changes nothing. DIRECTORIES and MODULES are lists of words.
# If the host is that node of that cluster, it then runs the command, which gets the standard input.
export LC_ALL=C LANGUAGE=C
owner=$1 state=${1%/*} socket=$2 directories=$3 modules=$4 firewall=$5 cluster=$6 node=$7
shift 7
exec 3<&0 </dev/null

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
sed -n 's/^ID=/os /p; s/^ID_LIKE=/os-like /p' /etc/os-release 2>/dev/null
sed -n 's/^MemTotal:/memory/p' /proc/meminfo
sed '1d; s/^/swap /' /proc/swaps 2>/dev/null

is_masked() { [ "$(readlink "/etc/systemd/system/$1")" = /dev/null ]; }
if ! is_masked swap.target; then
    [ -r /etc/fstab ] && each fstab </etc/fstab | grep -w swap
    # What zram-generator and a swap partition of a GPT disk bring. Units made from fstab are told above.
    for unit in /run/systemd/generator/swap.target.wants/dev-zram*.swap \
        /run/systemd/generator.late/swap.target.wants/*.swap /etc/systemd/system/swap.target.wants/*.swap; do
        [ -L "$unit" ] && ! is_masked "${unit##*/}" && printf 'swap-unit %s\n' "${unit##*/}"
    done
fi
for unit in zramswap.service zram-config.service dphys-swapfile.service; do
    [ -L "/etc/systemd/system/multi-user.target.wants/$unit" ] && ! is_masked "$unit" && echo "swap-unit $unit"
done

# Without both lists, as in a container or with a kernel that loads no modules, nothing shows that one is missing.
lists=/lib/modules/$(uname -r)
if [ -s "$lists/modules.builtin" ] && [ -s "$lists/modules.dep" ]; then
    for module in $modules; do
        [ -d "/sys/module/$module" ] || grep -qF "/$module.ko" "$lists/modules.builtin" "$lists/modules.dep" ||
            echo "missing-module $module"
    done
fi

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
[ -e "$firewall" ] && echo "own-firewall yes"

{
    rules=$(ufw status) && [ "${rules#Status: active}" != "$rules" ] && printf '%s\n' "$rules" | each ufw
    rules=$(firewall-cmd --list-all-zones) && printf '%s\n' "$rules" | each firewalld

    containerd=$(systemctl show --property ExecStart containerd | sed -n 's/^ExecStart={ path=\([^ ]*\) .*/\1/p')
    case $containerd in
    /opt/keelyard/*) ;;
    */containerd) "$containerd" --version | each containerd ;;
    esac

    # The excepted settings switch the reboots off, or let the hosts take turns.
    systemctl is-active --quiet locksmithd &&
        ! grep -qE '^REBOOT_STRATEGY="?(off|etcd-lock)' /etc/flatcar/update.conf && echo "reboots locksmithd"
    systemctl is-active --quiet zincati &&
        ! grep -rqE '^ *(enabled *= *false|strategy *= *"fleet_lock")' /etc/zincati/config.d && echo "reboots zincati"
    grep -rqE '^[[:space:]]*Unattended-Upgrade::Automatic-Reboot[[:space:]]+"true"' /etc/apt/apt.conf.d &&
        echo "reboots unattended-upgrades"
} 2>/dev/null

for directory in $directories; do
    existing=$directory
    while [ ! -e "$existing/" ]; do existing=${existing%/*}; done
    echo "disk $directory $(stat -L -c %d "$existing/") $(stat -f -c '%a %S' "$existing/")"
done

for trace in /etc/kubernetes/kubelet.conf /etc/kubernetes/admin.conf /etc/kubernetes/pki/ca.crt \
    /var/lib/rancher/k3s/agent /var/lib/rancher/rke2/agent /var/lib/k0s /var/snap/microk8s/current \
    /etc/systemd/system/kubelet.service.d/10-kubeadm.conf /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf; do
    [ -e "$trace" ] && echo "trace $trace"
done
# A reset empties these, so what is in them now would be lost.
for directory in /etc/kubernetes/manifests /var/lib/etcd /var/lib/kubelet; do
    for entry in "$directory"/*; do
        [ -e "$entry" ] && [ "$entry" != "$directory/lost+found" ] && echo "trace $directory" && break
    done
done
for file in /etc/cni/net.d/*.conf /etc/cni/net.d/*.conflist /etc/cni/net.d/*.json; do
    [ -e "$file" ] && echo "pod-network $file"
done
echo "end yes"

if [ $# -gt 0 ] && [ "$(cat "$owner" "$state/name" 2>/dev/null)" = "$(printf '%s\n' "$cluster" "$node")" ]; then
    "$@" <&3 2>/dev/null && echo "command succeeded"
fi
exit 0
