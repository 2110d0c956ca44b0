#!/bin/sh
# Installs what a node needs and this image lacks. The mirror may be out of reach at first, or apt busy.
export DEBIAN_FRONTEND=noninteractive PATH="$PATH:/usr/sbin:/sbin"
for attempt in 1 2 3 4 5 6 7 8 9 10 last; do
    set --
    for pair in curl=curl iptables=iptables nft=nftables sudo=sudo; do
        command -v "${pair%=*}" >/dev/null || set -- "$@" "${pair#*=}"
    done
    [ $# = 0 ] && exit 0
    [ "$attempt" = last ] && break
    apt-get -q update
    apt-get -q -o DPkg::Lock::Timeout=120 install --yes --no-install-recommends "$@" || sleep 15
done
echo "cannot install $*: give this machine a way to its package mirror, or use an image that has them" >&2
exit 1
