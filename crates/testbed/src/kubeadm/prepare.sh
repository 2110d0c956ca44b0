#!/bin/sh
# Runs before kubelet. kubelet requires these machine-wide settings, so private files are mounted over them.
set -eu
mount --make-rshared /
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    real=/proc/sys/${setting%=*} value=${setting#*=}
    if [ -e "$real" ] && [ "$(cat "$real")" != "$value" ]; then
        echo "$value" >"/run/stand-in-${real##*/}"
        mount --bind "/run/stand-in-${real##*/}" "$real"
    fi
done
echo 1 >/proc/sys/net/ipv4/ip_forward
