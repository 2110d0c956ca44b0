//! The namespaces: the user's, which is also the internet; the cloud's router; and one for each machine.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::{METADATA, SERVICES, USER};
use crate::shell::sh;

const ROUTER: &str = "router";
const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// The router's link to the user.
pub const OUTSIDE: &str = "outside";

/// Moves this thread, and so everything that it starts, into new namespaces that are connected only to a new router.
pub fn seal(directory: &Path) -> Result<()> {
    #[allow(deprecated, reason = "it is unsafe only with the flag for file descriptors")]
    rustix::thread::unshare(UnshareFlags::NEWNET | UnshareFlags::NEWNS).context("cannot make namespaces")?;
    let directory = directory.display();
    let forward = "for setting in ip_forward=1 conf/all/rp_filter=0 conf/default/rp_filter=0 \
        conf/all/send_redirects=0 conf/default/send_redirects=0; do echo ${setting#*=} >/proc/sys/net/ipv4/${setting%=*}; done";
    sh(&format!(
        "mount --make-rslave /
         mkdir -p /run/netns
         mount -t tmpfs netns /run/netns
         echo nameserver {METADATA} >{directory}/resolv.conf
         sed 's/^hosts:.*/hosts: files dns/' /etc/nsswitch.conf >{directory}/nsswitch.conf
         for file in resolv.conf nsswitch.conf; do mount --bind {directory}/$file /etc/$file; done
         ip netns add {ROUTER}
         {forward}
         ip netns exec {ROUTER} sh -ec '{forward}'
         ip link add eth0 type veth peer name {OUTSIDE} netns {ROUTER}
         printf '%s\\n' 'link set dev lo up' 'address add {USER}/32 dev eth0' 'link set dev eth0 up' \
             'route add default via {GATEWAY} dev eth0 onlink' | ip -batch -
         printf '%s\\n' 'link set dev lo up' 'address add {GATEWAY}/32 dev {OUTSIDE}' 'link set dev {OUTSIDE} up' \
             'address add {METADATA}/32 dev lo' 'address add {SERVICES}/32 dev lo' \
             'route add default via {USER} dev {OUTSIDE} onlink' 'route add blackhole 10.0.0.0/8' \
             'route add blackhole 172.16.0.0/12' 'route add blackhole 192.168.0.0/16' \
             | ip -n {ROUTER} -batch -"
    ))
    .map(drop)
}

/// Runs `work` on a thread in the router's namespace. Its sockets, and the threads and programs it starts, stay there.
pub fn in_router<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            let namespace = File::open(Path::new("/run/netns").join(ROUTER))?;
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        });
        thread.join().map_err(|_| anyhow!("a thread died"))?
    })
}

/// The router's link to the machine with this address.
pub fn port(address: Ipv4Addr) -> String {
    format!("to{:08x}", address.to_bits())
}

/// Creates a machine's network namespace. As on a cloud it has no neighbours: all its traffic passes the router.
pub fn plug(namespace: &str, address: Ipv4Addr) -> Result<()> {
    let port = port(address);
    sh(&format!(
        "ip netns add {namespace}
         printf '%s\\n' 'link add {port} type veth peer name eth0 netns {namespace}' 'link set dev {port} up' \
             'route add {address}/32 dev {port} src {SERVICES}' | ip -n {ROUTER} -batch -
         printf '%s\\n' 'link set dev lo up' 'address add {address}/32 dev eth0' 'link set dev eth0 up' \
             'route add default via {GATEWAY} dev eth0 onlink' | ip -n {namespace} -batch -"
    ))
    .map(drop)
}

pub fn unplug(namespace: &str, address: Ipv4Addr) -> Result<()> {
    sh(&format!("ip -n {ROUTER} link delete dev {}; ip netns delete {namespace}", port(address))).map(drop)
}

/// Adds this address to the router, so that it can send from it.
pub fn add_router_address(address: Ipv4Addr) -> Result<()> {
    sh(&format!("ip -n {ROUTER} address replace {address}/32 dev lo")).map(drop)
}

pub fn load_rules(directory: &Path, rules: &str) -> Result<()> {
    let file = directory.join("rules.nft");
    fs_err::write(&file, rules)?;
    in_router(|| sh(&format!("nft -f {}", file.display()))).map(drop)
}
