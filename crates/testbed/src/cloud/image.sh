#!/bin/sh
# Turns Debian's root into a cloud image, as a layer over it. Start it in new mount and PID namespaces, in an empty folder.
# Argument: the root.
set -eu
mkdir layer work root
ln -s "$1" lower
mount -t overlay -o lowerdir=lower,upperdir=layer,workdir=work,index=off,metacopy=off,redirect_dir=off overlay root
mount -t proc proc root/proc
mount --rbind /dev root/dev
for scratch in run tmp var/cache var/lib/apt/lists; do mount -t tmpfs tmpfs "root/$scratch"; done
for file in /etc/resolv.conf /etc/hosts; do mount --bind "$file" "root$file"; done
if [ -n "${KEELYARD_DEBIAN_MIRROR:-}" ]; then
    echo "deb $KEELYARD_DEBIAN_MIRROR trixie main" >root/run/sources.list
    mount --bind root/run/sources.list root/etc/apt/sources.list
fi

cat >root/run/install <<'END'
export DEBIAN_FRONTEND=noninteractive PATH=/usr/sbin:/usr/bin LC_ALL=C.UTF-8
mkdir -p /var/cache/apt/archives/partial /var/cache/debconf
apt-get -qq -o Acquire::Retries=4 update
apt-get -qq -o Acquire::Retries=4 -o DPkg::Options::=--force-unsafe-io install --no-install-recommends cloud-init
# What a cloud's image does not have.
rm -r /usr/lib/systemd/system/containerd.service /usr/bin/containerd* /usr/bin/ctr /usr/sbin/runc /etc/containerd \
    /usr/lib/cni /usr/bin/etcd*
systemctl --quiet enable ssh.service
# The network is up before boot, and the user data lies on the disk.
printf '%s\n' 'datasource_list: [NoCloud, None]' 'network: {config: disabled}' 'ssh_genkeytypes: [ed25519]' \
    >/etc/cloud/cloud.cfg.d/90_testbed.cfg
END
chroot root sh -e /run/install </dev/null
