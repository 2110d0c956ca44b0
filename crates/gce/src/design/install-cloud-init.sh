#!/bin/sh
# Google's Debian images lack cloud-init, which reads the user data.
set -eu
if command -v cloud-init >/dev/null; then exit 0; fi

# The network is up, and a client may have pinned the host keys already.
mkdir -p /etc/cloud/cloud.cfg.d
cat >/etc/cloud/cloud.cfg.d/99-keelyard.cfg <<SETTINGS
datasource_list: [GCE]
network: {config: disabled}
ssh_deletekeys: false
SETTINGS

export DEBIAN_FRONTEND=noninteractive
until apt-get -qq update && apt-get -qq install --no-install-recommends cloud-init iptables nftables sudo; do
    sleep 5
done
systemctl reboot
