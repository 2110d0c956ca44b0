//! A cluster's machines from creation to deletion.

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use keelyard_provider::{CommandFailed, MachineProvider};
use keelyard_spec::Role;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{NO_UPLINK, TestCluster, changes, contents, host, wait_until};

/// Prints a value that differs for each boot of a node.
pub const BOOT_ID: &str = "cut -d' ' -f22 /proc/1/stat";

pub async fn assert_connected(cluster: &TestCluster) {
    let listener = TcpListener::bind((Ipv4Addr::from(u32::from(cluster.known[0].address) & !255 | 1), 0)).unwrap();
    let machine = listener.local_addr().unwrap();
    for index in 0..cluster.known.len() {
        let other = cluster.known[(index + 1) % cluster.known.len()].address;
        cluster
            .sh(
                index,
                &format!("busybox ping -c1 -W5 {other}; bash -c ': >/dev/tcp/{}/{}'", machine.ip(), machine.port()),
            )
            .await;
    }
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn nodes_boot_with_their_binaries_and_images_and_leave_nothing_behind() {
    let mut cluster = TestCluster::new();
    cluster.provider(NO_UPLINK).survey().await.unwrap();
    assert_eq!(cluster.leftovers(), [""; 0]);
    assert_eq!(cluster.apply(NO_UPLINK).await.absent.len(), 3);
    let again = cluster.provider(NO_UPLINK).survey().await.unwrap();
    assert_eq!((again.changes, again.absent, again.warnings), Default::default());
    assert_eq!(cluster.provider(NO_UPLINK).user_directory().unwrap().metadata().unwrap().mode() & 0o777, 0o755);

    assert_connected(&cluster).await;
    assert_eq!(cluster.sh(1, "systemctl is-system-running --wait; hostname").await, "running\nworkers-1");
    assert_ne!(cluster.sh(0, "cat /etc/machine-id").await, cluster.sh(1, "cat /etc/machine-id").await);
    assert!(!cluster.succeeds(0, "test -w /proc/sys/kernel/panic").await);
    assert_eq!(host("ip -n keelyard-$1 route show default", &[&cluster.id]), "");

    for (index, role) in [(0, Role::ControlPlane), (1, Role::Worker)] {
        let wanted = contents(role).await;
        let stored = |name: &str| format!("/opt/keelyard/store/{}", wanted.binaries[name].sha256);
        let containerd = stored("containerd");
        let ctr = stored("ctr") + " --namespace k8s.io";
        cluster.sh(index, &format!("systemd-run --service-type=notify {containerd}")).await;
        let filter = r#"'labels."keelyard.io/origin"==bundle,labels."io.cri-containerd.pinned"==pinned'"#;
        let listed = cluster.sh(index, &format!("{ctr} images list --quiet {filter} | grep -v ^sha256:")).await;
        let mut references: Vec<_> = wanted.images.iter().map(|image| image.reference.as_str()).collect();
        references.sort();
        assert_eq!(Vec::from_iter(listed.lines()), references);
        assert_eq!(
            cluster.sh(index, &format!("{ctr} run --rm localhost/keelyard/toolbox:1 test echo ran")).await,
            "ran"
        );
    }

    // Pods need limits of their own, so on cgroup v2 every cgroup above them must delegate its controllers.
    let limits = r#"cd /sys/fs/cgroup
        if [ -e cgroup.controllers ]; then
            systemd-run --quiet --unit pod --property Delegate=yes sleep 600
            cd system.slice/pod.service; ls cpu.max cpuset.cpus memory.max pids.max
        else
            mkdir cpu/pod cpuset/pod memory/pod pids/pod
        fi"#;
    cluster.sh(0, limits).await;

    cluster.sh(0, "echo kept >/var/backups/keelyard/one; nft add table ip mine").await;
    assert!(cluster.leftovers().len() > 10);
    cluster.destroy().await;
    cluster.destroy().await;
    assert_eq!(std::fs::read(cluster.backups().join("one")).unwrap(), b"kept\n");
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn a_machine_takes_input_files_and_connections() {
    let mut cluster = TestCluster::new();
    cluster.apply(&format!("{NO_UPLINK}\npools: [{{name: only, role: control-plane}}]")).await;
    let node = cluster.node(0);
    let input = vec![7; 1 << 20];
    assert!(node.run(&["cat"], &input).await.unwrap() == input);
    assert_eq!(node.run(&["echo", "--tty", "$HOME; a  b"], b"").await.unwrap(), b"--tty $HOME; a  b\n");
    let failure: CommandFailed =
        node.run(&["sh", "-c", "echo why >&2; exit 42"], b"").await.unwrap_err().downcast().unwrap();
    assert_eq!((failure.status.code(), failure.stderr.as_str()), (Some(42), "why"));

    let mut command = node.command(&["sh", "-c", "read -r word; echo $word --tty; exit 42"], false);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"in\n").await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    assert_eq!((output.status.code(), output.stdout), (Some(42), b"in --tty\n".to_vec()));

    let blob = contents(Role::Worker).await.binaries["runc"].path.clone();
    let size = blob.metadata().unwrap().len();
    for (to, mode) in
        [("/etc/new folder/$x", 0o640), ("/opt/keelyard/store/new", 0o555), ("/opt/keelyard/store/new", 0o600)]
    {
        node.put(&blob, to, mode).await.unwrap();
        assert_eq!(cluster.sh(0, &format!("stat -c '%a %s' '{to}'")).await, format!("{mode:o} {size}"));
    }
    assert_eq!(blob.metadata().unwrap().mode() & 0o777, 0o555);

    cluster.sh(0, "echo hello >/tmp/page; busybox httpd -p 127.0.0.1:8080 -h /tmp").await;
    let forward = node.forward(8080).await.unwrap();
    let address = forward.address;
    let mut response = String::new();
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    assert!(response.ends_with("hello\n"), "{response}");
    drop(forward);
    wait_until("the port is closed", async || TcpStream::connect(address).await.is_err()).await;
    cluster.destroy().await;
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn stopped_nodes_start_again_with_their_data() {
    let mut cluster = TestCluster::new();
    cluster.apply(NO_UPLINK).await;
    let places = cluster.known.clone();
    let files = "/etc/mark /opt/mark /var/lib/kubelet/mark /var/lib/containerd/mark";
    cluster.sh(1, &format!("touch {files} /run/mark")).await;
    let boot_id = cluster.sh(0, BOOT_ID).await;

    cluster.succeeds(1, "systemctl poweroff").await;
    wait_until("it is off", async || !cluster.provider(NO_UPLINK).survey().await.unwrap().absent.is_empty()).await;
    assert!(cluster.node(1).run(&["true"], b"").await.unwrap_err().to_string().contains("`keelyard apply` starts it"));
    host("ip link delete ky$1", &[&cluster.id]);
    assert_eq!(changes(&cluster.apply(NO_UPLINK).await), ["update machine", "update switch"]);
    assert_eq!(cluster.sh(0, BOOT_ID).await, boot_id);
    assert_connected(&cluster).await;

    // Simulate a reboot of the machine, with /run in memory and with /run on disk.
    for afterwards in ["rm -rf /run/netns/keelyard-$1* /run/keelyard/$1", "true"] {
        let power_cut =
            "for node in control-1 workers-1 workers-2; do runc --root /run/keelyard/$1/runc kill $node KILL; done";
        host(
            &format!("{power_cut}; ip link delete ky$1; umount /run/netns/keelyard-$1*; {afterwards}"),
            &[&cluster.id],
        );
        wait_until("all are off", async || !cluster.succeeds(0, "true").await && !cluster.succeeds(2, "true").await)
            .await;
        let range = cluster.provider(NO_UPLINK).survey().await.unwrap().node_cidr.unwrap();
        let error = TestCluster::new()
            .provider(&format!("{NO_UPLINK}\nnetwork: {{nodeCIDR: {range}}}"))
            .survey()
            .await
            .unwrap_err();
        assert!(error.to_string().contains(&cluster.name()), "{error}");

        assert_eq!((cluster.apply(NO_UPLINK).await.absent.len(), &cluster.known), (3, &places));
        cluster.sh(1, &format!("ls {files}; test ! -e /run/mark")).await;
        assert_connected(&cluster).await;
    }
    cluster.destroy().await;
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn nodes_are_added_and_removed_and_links_get_a_new_mtu() {
    let spec = |mtu, workers| {
        format!(
            "provider: {{local: {{uplink: false, mtu: {mtu}}}}}\npools: [{{name: c, role: control-plane}}, {workers}]"
        )
    };
    let mut cluster = TestCluster::new();
    cluster.apply(&spec(1460, "{name: old, count: 1}")).await;
    let boot_id = cluster.sh(0, BOOT_ID).await;
    assert_eq!(
        changes(&cluster.apply(&spec(1460, "{name: new, count: 1}")).await),
        ["create machine", "delete machine"]
    );
    assert_connected(&cluster).await;
    let old = cluster.known.pop().unwrap();
    cluster.provider(NO_UPLINK).remove(&old).await.unwrap();
    assert!(!cluster.leftovers().concat().contains("old-1") && !cluster.directory().join("nodes/old-1").exists());
    assert_eq!(cluster.sh(0, BOOT_ID).await, boot_id);
    assert_eq!(cluster.sh(1, "cat /sys/class/net/eth0/mtu").await, "1460");

    cluster.apply(&spec(9000, "{name: new, count: 1}")).await;
    assert_eq!(cluster.sh(1, "cat /sys/class/net/eth0/mtu").await, "9000");
    cluster.sh(1, &format!("busybox ping -c1 -W5 -s 8972 {}", cluster.known[0].address)).await;
    assert_eq!(changes(&cluster.provider(&spec(9000, "{name: new, count: 1}")).survey().await.unwrap()), [""; 0]);
    cluster.destroy().await;
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn clusters_created_at_the_same_moment_run_side_by_side() {
    let mut first = TestCluster::new();
    let mut second = TestCluster::new();
    // Ids with the same ending prefer the same range.
    second.id.replace_range(9.., &first.id[9..]);
    tokio::join!(first.apply(NO_UPLINK), second.apply(NO_UPLINK));
    assert_ne!(first.known[0].address, second.known[0].address);
    assert!(!first.succeeds(0, &format!("busybox ping -c1 -W1 {}", second.known[0].address)).await);
    first.destroy().await;
    assert_connected(&second).await;
    second.destroy().await;
}
