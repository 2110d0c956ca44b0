//! Nodes reboot and are switched off, and share directories with this machine.

use keelyard_provider::{Power, Provider};

use crate::life::{BOOT, assert_joined};
use crate::support::{Lab, SEALED, changes, wait_until};

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn a_node_comes_back_from_a_reboot_and_from_nothing_else() {
    let mut lab = Lab::new();
    lab.apply(SEALED).await;
    let provider = lab.provider(SEALED);
    for reboot in ["systemctl reboot", "systemctl reboot --force --force"] {
        lab.sh(1, "systemctl is-system-running --wait; touch /etc/mark /run/mark; nft add table ip mine").await;
        let is_new_boot = format!("test $({BOOT}) != {}", lab.sh(1, BOOT).await);
        lab.succeeds(1, reboot).await;
        wait_until("it has booted again", async || lab.succeeds(1, &is_new_boot).await).await;
        assert_eq!(lab.sh(1, "test -e /etc/mark; test ! -e /run/mark; nft list tables").await, "");
        assert_joined(&lab).await;
        assert_eq!(changes(&provider.survey().await.unwrap()), [""; 0]);
    }

    // A survey waits for a node that is slow to shut down, and does not take it for one that runs.
    lab.sh(1, "systemctl is-system-running --wait; systemd-run -p ExecStop='sleep 3' sleep 600").await;
    lab.succeeds(1, "systemctl poweroff").await;
    wait_until("it shuts down", async || !lab.succeeds(1, "true").await).await;
    assert_eq!(Vec::from_iter(provider.survey().await.unwrap().absent), ["workers-1"]);
    assert!(!lab.succeeds(0, &format!("busybox ping -c1 -W1 {}", lab.known[1].address)).await);

    provider.power_off("workers-2").await.unwrap();
    assert_eq!(Vec::from_iter(provider.running_nodes().unwrap()), ["control-1"]);
    provider.stop_network().await.unwrap();
    let left = lab.leftovers();
    assert!(left.iter().all(|line| line.starts_with("/run/keelyard/") || line.contains("/clusters/")), "{left:?}");
    lab.apply(SEALED).await;
    assert_joined(&lab).await;
    lab.destroy().await;
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn removing_nodes_leaves_a_shared_directory_as_it_is() {
    let dir = tempfile::tempdir().unwrap();
    let shared = dir.path().join("a b,c:d");
    std::fs::create_dir(&shared).unwrap();
    // The second lies in a folder of the node's disk, and not in its root.
    let mounts = ["/src", "/opt/src"].map(|path| format!("{{from: '{}', path: {path}}}", shared.display())).join(", ");
    let spec = format!("provider: {{local: {{uplink: false, mounts: [{mounts}]}}}}");
    let mut lab = Lab::new();
    lab.apply(&spec).await;
    lab.sh(1, "mount --make-rshared /; mkdir /src/inner; echo kept >/opt/src/inner/file").await;

    lab.provider(&spec).remove(&lab.known[1]).await.unwrap();
    assert_eq!(lab.sh(0, "cat /src/inner/file").await, "kept");
    lab.destroy().await;
    assert_eq!(std::fs::read_to_string(shared.join("inner/file")).unwrap(), "kept\n");
}
