#!/bin/sh
# Arguments: NAME PORT SUDO_USER HAS_CONTAINERD. Runs in a fresh root, with the authorised key on standard input.
set -eu
name=$1 port=$2 user=$3 has_containerd=$4
wanted=/etc/systemd/system/multi-user.target.wants

echo "$name" >/etc/hostname
echo "127.0.1.1 $name" >>/etc/hosts
echo "Port $port" >/etc/ssh/sshd_config.d/port.conf
mkdir -p "$wanted" /root/.ssh
cat >/root/.ssh/authorized_keys
ln -s /usr/lib/systemd/system/ssh.service "$wanted"

if [ -n "$user" ]; then
    useradd --create-home --shell /bin/bash "$user"
    cp -r /root/.ssh "/home/$user"
    chown -R "$user" "/home/$user"
    echo "$user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/testbed
fi
if [ "$has_containerd" = true ]; then
    ln -s /usr/lib/systemd/system/containerd.service "$wanted"
else
    rm -r /usr/lib/systemd/system/containerd.service /usr/bin/containerd* /usr/bin/ctr /usr/sbin/runc \
        /etc/containerd /usr/lib/cni
fi
