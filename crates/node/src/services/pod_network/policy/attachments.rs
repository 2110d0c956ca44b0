//! Reads which pod has which address and bridge port on this node.
//!
//! The container runtime's CNI library records that before a pod's first container starts. A Pod's status tells the
//! address only afterwards, and may go on naming it when another pod has it.

use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result};
use keelyard_protocol::files::unless_missing;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice};
use serde::Deserialize;
use tokio::net::unix::pipe::Receiver;

use crate::services::pod_network::settings::BRIDGE;

/// The CNI result cache, relative to the host's root.
const DIRECTORY: &str = "var/lib/cni/results";
/// A record's name starts with that of its CNI network.
const PREFIX: &str = "keelyard-";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attachment {
    pub address: Ipv4Addr,
    /// The node's end of the pod's veth pair. Its name is random, so a later pod with this address has another.
    pub device: String,
    pub pod_namespace: String,
    pub pod_uid: String,
}

/// The attachments whose devices exist, sorted. Records outlast a reboot, and devices do not.
pub fn read(root: &Path) -> Result<Vec<Attachment>> {
    let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let mut attachments = Vec::new();
    for entry in unless_missing(fs_err::read_dir(root.join(DIRECTORY)))?.into_iter().flatten() {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with(PREFIX) {
            continue;
        }
        let record = unless_missing(fs_err::read(entry.path()))?;
        // A record that is still being written is read again when it is closed.
        let Some(attachment) = record.as_deref().and_then(parse) else { continue };
        match netdevice::name_to_index(&socket, &attachment.device) {
            Ok(_) => attachments.push(attachment),
            Err(Errno::NODEV) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot look up {}", attachment.device)),
        }
    }
    attachments.sort();
    Ok(attachments)
}

fn parse(record: &[u8]) -> Option<Attachment> {
    let Record { cni_args, result } = serde_json::from_slice(record).ok()?;
    let argument = |wanted: &str| cni_args.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.clone());
    let address = result.ips.iter().find_map(|ip| ip.address.split('/').next()?.parse().ok())?;
    let device = result.interfaces.into_iter().find(|device| device.sandbox.is_empty() && device.name != BRIDGE)?.name;
    // The name goes into a script for nft.
    if !device.chars().all(|character| character.is_ascii_alphanumeric()) {
        return None;
    }
    Some(Attachment {
        address,
        device,
        pod_namespace: argument("K8S_POD_NAMESPACE")?,
        pod_uid: argument("K8S_POD_UID")?,
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    cni_args: Vec<(String, String)>,
    result: CniResult,
}

#[derive(Deserialize)]
struct CniResult {
    interfaces: Vec<Interface>,
    ips: Vec<Ip>,
}

#[derive(Deserialize)]
struct Interface {
    name: String,
    /// The network namespace, which is empty for an interface on the node.
    #[serde(default)]
    sandbox: String,
}

#[derive(Deserialize)]
struct Ip {
    address: String,
}

/// Tells when a record has been written or removed.
pub struct Changes(Receiver);

impl Changes {
    pub fn watch(root: &Path) -> Result<Self> {
        let directory = root.join(DIRECTORY);
        let open = || -> std::io::Result<_> {
            let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            inotify::add_watch(
                &events,
                &directory,
                WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::DELETE,
            )?;
            // The descriptor is not a pipe, but reads like one, and tokio has no other safe way to wait for it.
            Receiver::from_owned_fd_unchecked(events)
        };
        open().map(Self).with_context(|| format!("cannot watch {} with inotify", directory.display()))
    }

    /// Waits for the next change. It is cancel-safe.
    pub async fn next(&self) -> Result<()> {
        loop {
            self.0.readable().await?;
            match self.0.try_read(&mut [0; 16 * 1024]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return read.map(drop).context("cannot read from inotify"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn record(device: &str) -> String {
        let interfaces = json!([{"name": "cni0"}, {"name": device}, {"name": "eth0", "sandbox": "/run/netns/cni-1"}]);
        let result = json!({"interfaces": interfaces, "ips": [{"address": "10.244.1.7/24", "interface": 2}]});
        let arguments = json!([["IgnoreUnknown", "1"], ["K8S_POD_UID", "u1"], ["K8S_POD_NAMESPACE", "shop"]]);
        json!({"kind": "cniCacheV1", "cniArgs": arguments, "result": result}).to_string()
    }

    #[test]
    fn only_whole_records_of_this_network_with_a_live_device_count() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(read(root.path()).unwrap(), []);
        let directory = root.path().join(DIRECTORY);
        fs_err::create_dir_all(&directory).unwrap();
        fs_err::write(directory.join("keelyard-live-eth0"), record("lo")).unwrap();
        fs_err::write(directory.join("keelyard-gone-eth0"), record("vethgone")).unwrap();
        fs_err::write(directory.join("keelyard-half-eth0"), &record("lo")[..40]).unwrap();
        fs_err::write(directory.join("podman-other-eth0"), record("lo")).unwrap();
        let live = Attachment {
            address: Ipv4Addr::new(10, 244, 1, 7),
            device: "lo".into(),
            pod_namespace: "shop".into(),
            pod_uid: "u1".into(),
        };
        assert_eq!(read(root.path()).unwrap(), [live]);
        assert_eq!(parse(record("a\" accept").as_bytes()), None);
    }
}
