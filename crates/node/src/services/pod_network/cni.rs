//! The files that the container runtime needs to give a pod its network.

use std::path::Path;

use anyhow::Result;
use ipnet::Ipv4Net;
use keelyard_protocol::files::{AtomicFile, unless_missing, write_if_changed};
use serde_json::json;

use super::settings::BRIDGE;

const CONFIG_FILE: &str = "etc/cni/net.d/10-keelyard.conflist";
const PLUGIN_DIRECTORY: &str = "opt/cni/bin";
/// containerd runs `loopback` of its own accord.
const PLUGINS: [&str; 4] = ["bridge", "host-local", "loopback", "portmap"];
/// The leases are under `/run`, so that a reboot frees the addresses of the pods that it stopped.
const LEASE_DIRECTORY: &str = "run/keelyard-network";

/// Writes the CNI configuration, and returns whether the file changed.
pub fn write_config(root: &Path, pod_cidr: Ipv4Net, mtu: u32) -> Result<bool> {
    let config = json!({
        "cniVersion": "1.0.0",
        "name": "keelyard",
        "plugins": [
            {
                "type": "bridge",
                "bridge": BRIDGE,
                "mtu": mtu,
                "isDefaultGateway": true,
                "forceAddress": true,
                "hairpinMode": true,
                "ipMasq": false,
                "ipam": {
                    "type": "host-local",
                    "dataDir": format!("/{LEASE_DIRECTORY}"),
                    "ranges": [[{"subnet": pod_cidr}]],
                },
            },
            // portmap runs the host's `iptables`, and only for pods that have a hostPort.
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ],
    });
    write_if_changed(&root.join(CONFIG_FILE), format!("{config:#}\n").as_bytes(), 0o600)
}

/// Copies the plugins that the host lacks, and returns their names. Pre-existing plugins are kept.
pub fn install_plugins(source: &Path, root: &Path) -> Result<Vec<&'static str>> {
    let mut installed = Vec::new();
    for plugin in PLUGINS {
        let target = root.join(PLUGIN_DIRECTORY).join(plugin);
        // A link may lead to a place that only the host can see.
        if unless_missing(fs_err::symlink_metadata(&target))?.is_none() {
            let mut staged = AtomicFile::new(&target, 0o755)?;
            std::io::copy(&mut fs_err::File::open(source.join(plugin))?, &mut staged.file)?;
            staged.commit()?;
            installed.push(plugin);
        }
    }
    Ok(installed)
}

pub fn remove(root: &Path) -> Result<()> {
    unless_missing(fs_err::remove_file(root.join(CONFIG_FILE)))?;
    unless_missing(fs_err::remove_dir_all(root.join(LEASE_DIRECTORY)))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_missing_plugins_are_copied() {
        let source = tempfile::tempdir().unwrap();
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join(PLUGIN_DIRECTORY);
        fs_err::create_dir_all(&directory).unwrap();
        fs_err::write(directory.join("bridge"), "theirs").unwrap();
        std::os::unix::fs::symlink("/only/on/the/host", directory.join("portmap")).unwrap();
        for plugin in PLUGINS {
            fs_err::write(source.path().join(plugin), "ours").unwrap();
        }
        assert_eq!(install_plugins(source.path(), root.path()).unwrap(), ["host-local", "loopback"]);
        assert_eq!(fs_err::read_to_string(directory.join("bridge")).unwrap(), "theirs");
        assert_eq!(fs_err::metadata(directory.join("loopback")).unwrap().permissions().mode() & 0o777, 0o755);
        assert!(install_plugins(source.path(), root.path()).unwrap().is_empty());
    }
}
