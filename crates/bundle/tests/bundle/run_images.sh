#!/bin/sh
# Runs each image under the bundle's own containerd, on the node root. Start it in new mount, network and PID
# namespaces, in a directory that holds bin/ and images/, with the version, the node image's name and the node root.
set -eux
version=$1 node=$2
mkdir work
mount -t tmpfs tmpfs work
mkdir work/upper work/scratch work/root
mount -t overlay overlay -o "lowerdir=$3,upperdir=work/upper,workdir=work/scratch" work/root
cp -rL bin images work/root/opt
cd work/root
for directory in dev proc sys; do mount --rbind "/$directory" "$directory"; done
mount -t tmpfs tmpfs run
pivot_root . mnt
cd /opt
PATH=/opt/bin:/usr/sbin:/usr/bin
ip link set lo up
printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' >config.toml
# In memory, since overlayfs cannot stack on itself.
containerd --config config.toml --root /run/containerd-data >containerd.log 2>&1 &
for _ in $(seq 100); do if ctr version >/dev/null 2>&1; then break; else sleep 0.1; fi; done
for archive in images/*; do ctr images import "$archive"; done

run() {
    image=$1
    shift
    # shellcheck disable=SC2086
    ctr run --rm --cgroup '' ${flags:-} "localhost/keelyard/$image" "keelyard-test-$$-$(od -An -N4 -tx4 /dev/urandom | tr -d ' ')" "$@"
}
for part in kube-apiserver kube-controller-manager kube-scheduler kube-proxy; do
    run "$part:v$version" "$part" --version | grep "v$version"
done
run "kube-proxy:v$version" nft --version
case $version in 1.31.*) run "kube-proxy:v$version" conntrack --version ;; esac
for program in 'etcd --version' 'etcdctl version' 'etcdutl version'; do
    # shellcheck disable=SC2086
    run etcd:3.5 $program | grep -F 3.5.
done
run pause:1 /pause --version | grep catatonit
flags=--net-host run toolbox:1 sh -c 'echo hello >/tmp/page && httpd -p 80 -h /tmp && wget -qO- 127.0.0.1/page' | grep hello

# CoreDNS binds port 53 although it is not root.
echo '.:53 {
  hosts {
    192.0.2.7 test.example
  }
}' >/run/Corefile
ctr run -d --null-io --cgroup '' --net-host --mount type=bind,src=/run/Corefile,dst=/Corefile,options=bind:ro \
    localhost/keelyard/coredns:1.8.4 keelyard-test-dns
trap 'ctr tasks rm -f keelyard-test-dns' EXIT
grep '^Uid:.65532' "/proc/$(ctr tasks ls | awk '/keelyard-test-dns/ {print $2}')/status"
# shellcheck disable=SC2016 # The container's shell expands it.
flags=--net-host run toolbox:1 sh -c \
    'for _ in $(seq 100); do nslookup -type=a test.example 127.0.0.1 && break || sleep 0.1; done' | grep -F 192.0.2.7

# The fake keelyard-node is this machine's shell, which the entrypoint starts with the libraries it brought.
# It must exit by itself: ctr can miss an input that ends before the container has started.
echo 'nft add table ip t && nft add chain ip t c && nft add rule ip t c meta l4proto udp && nft list ruleset; exit' |
    flags='--cap-add CAP_NET_ADMIN' run "${node#localhost/keelyard/}" | grep 'l4proto udp'
