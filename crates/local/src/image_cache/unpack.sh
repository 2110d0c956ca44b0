#!/bin/sh
# Imports image archives into a containerd root. Start it as the first process of new mount, network and PID namespaces,
# in a folder that holds containerd/ and root/.
# Arguments: the node root, containerd, ctr, then a reference and an archive for each image.
set -eu
mount --bind -o ro "$1" root
mount -t proc proc root/proc
mount --rbind /dev root/dev
mount -t tmpfs tmpfs root/run
mount -t tmpfs tmpfs root/tmp
mount --bind containerd root/mnt
offer() {
    : >"root/run/$2"
    mount --bind -o ro "$1" "root/run/$2"
}
offer "$2" daemon
offer "$3" ctr
shift 3
ctr() { chroot root /run/ctr --namespace k8s.io "$@"; }

cat >root/run/config.toml <<'END'
version = 2
root = "/mnt"
disabled_plugins = [
  "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime",
  "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.zfs",
]
END
chroot root /run/daemon --config /run/config.toml --log-level error >&2 &
daemon=$!
tries=3000
until [ -S root/run/containerd/containerd.sock ]; do
    kill -0 "$daemon"
    tries=$((tries - 1))
    [ "$tries" -gt 0 ] || { echo "containerd did not start" >&2; exit 1; }
    sleep 0.01
done

imports=
while [ $# -gt 0 ]; do
    offer "$2" "archive-$#"
    {
        ctr images import --local "/run/archive-$#"
        ctr images label "$1" io.cri-containerd.pinned=pinned keelyard.io/origin=bundle
    } >/dev/null &
    imports="$imports $!"
    shift 2
done
for import in $imports; do wait "$import"; done
kill "$daemon"
wait "$daemon"
