//! A cluster's machines from their making to their end.

use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use keelyard_provider::{Exited, Provider};
use keelyard_spec::Role;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Lab, SEALED, changes, contents, host, wait_until};

/// Tells one boot of a node from the next.
pub const BOOT: &str = "cut -d' ' -f22 /proc/1/stat";

pub async fn assert_joined(lab: &Lab) {
    let listener = TcpListener::bind((Ipv4Addr::from(u32::from(lab.known[0].address) & !255 | 1), 0)).unwrap();
    let machine = listener.local_addr().unwrap();
    for index in 0..lab.known.len() {
        let other = lab.known[(index + 1) % lab.known.len()].address;
        lab.sh(
            index,
            &format!("busybox ping -c1 -W5 {other}; bash -c ': >/dev/tcp/{}/{}'", machine.ip(), machine.port()),
        )
        .await;
    }
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn nodes_boot_with_their_programs_and_images_and_leave_nothing_behind() {
    let mut lab = Lab::new();
    lab.provider(SEALED).survey().await.unwrap();
    assert_eq!(lab.leftovers(), [""; 0]);
    assert_eq!(lab.apply(SEALED).await.absent.len(), 3);
    let again = lab.provider(SEALED).survey().await.unwrap();
    assert_eq!((again.changes, again.absent, again.warnings), Default::default());
    assert_eq!(lab.provider(SEALED).user_folder().unwrap().metadata().unwrap().mode() & 0o777, 0o755);

    assert_joined(&lab).await;
    assert_eq!(lab.sh(1, "systemctl is-system-running --wait; hostname").await, "running\nworkers-1");
    assert_ne!(lab.sh(0, "cat /etc/machine-id").await, lab.sh(1, "cat /etc/machine-id").await);
    assert!(!lab.succeeds(0, "test -w /proc/sys/kernel/panic").await);
    assert_eq!(host("ip -n keelyard-$1 route show default", &[&lab.id]), "");

    for (index, role) in [(0, Role::ControlPlane), (1, Role::Worker)] {
        let wanted = contents(role).await;
        let stored = |name: &str| format!("/opt/keelyard/store/{}", wanted.programs[name].sha256);
        let (containerd, ctr) = (stored("containerd"), stored("ctr") + " --namespace k8s.io");
        lab.sh(index, &format!("systemd-run --service-type=notify {containerd}")).await;
        let filter = r#"'labels."keelyard.io/origin"==bundle,labels."io.cri-containerd.pinned"==pinned'"#;
        let listed = lab.sh(index, &format!("{ctr} images list --quiet {filter} | grep -v ^sha256:")).await;
        let mut references: Vec<_> = wanted.images.iter().map(|image| image.reference.as_str()).collect();
        references.sort();
        assert_eq!(Vec::from_iter(listed.lines()), references);
        assert_eq!(lab.sh(index, &format!("{ctr} run --rm localhost/keelyard/toolbox:1 test echo ran")).await, "ran");
    }

    // Pods need limits of their own, which in version 2 takes that every cgroup above them hands controllers down.
    let limits = r#"cd /sys/fs/cgroup
        if [ -e cgroup.controllers ]; then
            systemd-run --quiet --unit pod --property Delegate=yes sleep 600
            cd system.slice/pod.service; ls cpu.max cpuset.cpus memory.max pids.max
        else
            mkdir cpu/pod cpuset/pod memory/pod pids/pod
        fi"#;
    lab.sh(0, limits).await;

    lab.sh(0, "echo kept >/var/backups/keelyard/one; nft add table ip mine").await;
    assert!(lab.leftovers().len() > 10);
    lab.destroy().await;
    lab.destroy().await;
    assert_eq!(std::fs::read(lab.backups().join("one")).unwrap(), b"kept\n");
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn a_machine_takes_input_files_and_connections() {
    let mut lab = Lab::new();
    lab.apply(&format!("{SEALED}\npools: [{{name: only, role: control-plane}}]")).await;
    let node = lab.node(0);
    let input = vec![7; 1 << 20];
    assert!(node.run(&["cat"], &input).await.unwrap() == input);
    assert_eq!(node.run(&["echo", "--tty", "$HOME; a  b"], b"").await.unwrap(), b"--tty $HOME; a  b\n");
    let failure: Exited = node.run(&["sh", "-c", "echo why >&2; exit 42"], b"").await.unwrap_err().downcast().unwrap();
    assert_eq!((failure.status.code(), failure.said.as_str()), (Some(42), "why"));

    let mut command = node.command(&["sh", "-c", "read -r word; echo $word --tty; exit 42"], false);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"in\n").await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    assert_eq!((output.status.code(), output.stdout), (Some(42), b"in --tty\n".to_vec()));

    let blob = contents(Role::Worker).await.programs["runc"].path.clone();
    let size = blob.metadata().unwrap().len();
    for (to, mode) in
        [("/etc/new folder/$x", 0o640), ("/opt/keelyard/store/new", 0o555), ("/opt/keelyard/store/new", 0o600)]
    {
        node.put(&blob, to, mode).await.unwrap();
        assert_eq!(lab.sh(0, &format!("stat -c '%a %s' '{to}'")).await, format!("{mode:o} {size}"));
    }
    assert_eq!(blob.metadata().unwrap().mode() & 0o777, 0o555);

    lab.sh(0, "echo hello >/tmp/page; busybox httpd -p 127.0.0.1:8080 -h /tmp").await;
    let forward = node.forward(8080).await.unwrap();
    let (address, mut answer) = (forward.address, String::new());
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.ends_with("hello\n"), "{answer}");
    drop(forward);
    wait_until("the port is closed", async || TcpStream::connect(address).await.is_err()).await;
    lab.destroy().await;
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn stopped_nodes_start_again_with_their_data() {
    let mut lab = Lab::new();
    lab.apply(SEALED).await;
    let (places, files) = (lab.known.clone(), "/etc/mark /opt/mark /var/lib/kubelet/mark /var/lib/containerd/mark");
    lab.sh(1, &format!("touch {files} /run/mark")).await;
    let untouched = lab.sh(0, BOOT).await;

    lab.succeeds(1, "systemctl poweroff").await;
    wait_until("it is off", async || !lab.provider(SEALED).survey().await.unwrap().absent.is_empty()).await;
    assert!(lab.node(1).run(&["true"], b"").await.unwrap_err().to_string().contains("`keelyard apply` starts it"));
    host("ip link delete ky$1", &[&lab.id]);
    assert_eq!(changes(&lab.apply(SEALED).await), ["update machine", "update switch"]);
    assert_eq!(lab.sh(0, BOOT).await, untouched);
    assert_joined(&lab).await;

    // A reboot of the machine, with /run in memory and with /run on disk.
    for afterwards in ["rm -rf /run/netns/keelyard-$1* /run/keelyard/$1", "true"] {
        let power_cut =
            "for node in control-1 workers-1 workers-2; do runc --root /run/keelyard/$1/runc kill $node KILL; done";
        host(&format!("{power_cut}; ip link delete ky$1; umount /run/netns/keelyard-$1*; {afterwards}"), &[&lab.id]);
        wait_until("all are off", async || !lab.succeeds(0, "true").await && !lab.succeeds(2, "true").await).await;
        let range = lab.provider(SEALED).survey().await.unwrap().node_cidr.unwrap();
        let refusal =
            Lab::new().provider(&format!("{SEALED}\nnetwork: {{nodeCIDR: {range}}}")).survey().await.unwrap_err();
        assert!(refusal.to_string().contains(&lab.name()), "{refusal}");

        assert_eq!((lab.apply(SEALED).await.absent.len(), &lab.known), (3, &places));
        lab.sh(1, &format!("ls {files}; test ! -e /run/mark")).await;
        assert_joined(&lab).await;
    }
    lab.destroy().await;
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn nodes_come_and_go_and_links_get_a_new_mtu() {
    let spec = |mtu, workers| {
        format!(
            "provider: {{local: {{uplink: false, mtu: {mtu}}}}}\npools: [{{name: c, role: control-plane}}, {workers}]"
        )
    };
    let mut lab = Lab::new();
    lab.apply(&spec(1460, "{name: old, count: 1}")).await;
    let untouched = lab.sh(0, BOOT).await;
    assert_eq!(changes(&lab.apply(&spec(1460, "{name: new, count: 1}")).await), ["create machine", "delete machine"]);
    assert_joined(&lab).await;
    let old = lab.known.pop().unwrap();
    lab.provider(SEALED).remove(&old).await.unwrap();
    assert!(!lab.leftovers().concat().contains("old-1") && !lab.folder().join("nodes/old-1").exists());
    assert_eq!(lab.sh(0, BOOT).await, untouched);
    assert_eq!(lab.sh(1, "cat /sys/class/net/eth0/mtu").await, "1460");

    lab.apply(&spec(9000, "{name: new, count: 1}")).await;
    assert_eq!(lab.sh(1, "cat /sys/class/net/eth0/mtu").await, "9000");
    lab.sh(1, &format!("busybox ping -c1 -W5 -s 8972 {}", lab.known[0].address)).await;
    assert_eq!(changes(&lab.provider(&spec(9000, "{name: new, count: 1}")).survey().await.unwrap()), [""; 0]);
    lab.destroy().await;
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn clusters_made_at_the_same_moment_live_side_by_side() {
    let (mut first, mut second) = (Lab::new(), Lab::new());
    // Both would like the same range.
    second.id.replace_range(9.., &first.id[9..]);
    tokio::join!(first.apply(SEALED), second.apply(SEALED));
    assert_ne!(first.known[0].address, second.known[0].address);
    assert!(!first.succeeds(0, &format!("busybox ping -c1 -W1 {}", second.known[0].address)).await);
    first.destroy().await;
    assert_joined(&second).await;
    second.destroy().await;
}
