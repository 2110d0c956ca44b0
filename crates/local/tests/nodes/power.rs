//! Nodes reboot and are switched off, and share directories with this machine.

use keelyard_provider::{MachineProvider, PowerControl};

use crate::lifecycle::{BOOT_ID, assert_connected};
use crate::support::{NO_UPLINK, TestCluster, changes, wait_until};

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn a_node_restarts_after_a_reboot_but_not_after_a_power_off() {
    let mut cluster = TestCluster::new();
    cluster.apply(NO_UPLINK).await;
    let provider = cluster.provider(NO_UPLINK);
    for reboot in ["systemctl reboot", "systemctl reboot --force --force"] {
        cluster.sh(1, "systemctl is-system-running --wait; touch /etc/mark /run/mark; nft add table ip mine").await;
        let is_new_boot = format!("test $({BOOT_ID}) != {}", cluster.sh(1, BOOT_ID).await);
        cluster.succeeds(1, reboot).await;
        wait_until("it has booted again", async || cluster.succeeds(1, &is_new_boot).await).await;
        assert_eq!(cluster.sh(1, "test -e /etc/mark; test ! -e /run/mark; nft list tables").await, "");
        assert_connected(&cluster).await;
        assert_eq!(changes(&provider.survey().await.unwrap()), [""; 0]);
    }

    // A survey waits for a node that is slow to shut down, and does not take it for one that runs.
    cluster.sh(1, "systemctl is-system-running --wait; systemd-run -p ExecStop='sleep 3' sleep 600").await;
    cluster.succeeds(1, "systemctl poweroff").await;
    wait_until("it shuts down", async || !cluster.succeeds(1, "true").await).await;
    assert_eq!(Vec::from_iter(provider.survey().await.unwrap().absent), ["workers-1"]);
    assert!(!cluster.succeeds(0, &format!("busybox ping -c1 -W1 {}", cluster.known[1].address)).await);

    provider.power_off("workers-2").await.unwrap();
    assert_eq!(Vec::from_iter(provider.running_nodes().unwrap()), ["control-1"]);
    provider.stop_network().await.unwrap();
    let left = cluster.leftovers();
    assert!(left.iter().all(|line| line.starts_with("/run/keelyard/") || line.contains("/clusters/")), "{left:?}");
    cluster.apply(NO_UPLINK).await;
    assert_connected(&cluster).await;
    cluster.destroy().await;
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn removing_nodes_leaves_a_shared_directory_as_it_is() {
    let dir = tempfile::tempdir().unwrap();
    let shared = dir.path().join("a b,c:d");
    std::fs::create_dir(&shared).unwrap();
    // The second mount lies in a directory of the node's disk, and not in its root.
    let mounts = ["/src", "/opt/src"].map(|path| format!("{{from: '{}', path: {path}}}", shared.display())).join(", ");
    let spec = format!("provider: {{local: {{uplink: false, mounts: [{mounts}]}}}}");
    let mut cluster = TestCluster::new();
    cluster.apply(&spec).await;
    cluster.sh(1, "mount --make-rshared /; mkdir /src/inner; echo kept >/opt/src/inner/file").await;

    cluster.provider(&spec).remove(&cluster.known[1]).await.unwrap();
    assert_eq!(cluster.sh(0, "cat /src/inner/file").await, "kept");
    cluster.destroy().await;
    assert_eq!(std::fs::read_to_string(shared.join("inner/file")).unwrap(), "kept\n");
}
