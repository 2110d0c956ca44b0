//! Tests the uplink on a fake host, which consists of isolated namespaces that the test creates.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use keelyard_provider::MachineProvider;
use keelyard_spec::Role;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::{ID_VARIABLE, TestCluster, changes, contents, host, rerun, wait_until};

const TEST: &str = "uplink::nodes_reach_what_the_machine_reaches_and_only_with_an_uplink";
const INSIDE_VARIABLE: &str = "KEELYARD_TEST_INSIDE";
const SERVER: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 7);
const SIZE: usize = 4 << 20;
const FAKE_HOST_SETUP: &str = r#"set -e
mkdir -p /run/netns
mount -t tmpfs tmpfs /run/netns
printf 'nameserver 127.0.0.53\nsearch corp.test\n' >/run/netns/.resolv.conf
mount --bind /run/netns/.resolv.conf /etc/resolv.conf
ip link set lo up
# As on a machine with Docker.
echo 1 >/proc/sys/net/ipv4/ip_forward
iptables -P FORWARD DROP
ip address add 203.0.113.7/32 dev lo
exec "$@""#;

/// Serves one name at systemd-resolved's address.
fn serve_dns() {
    let socket = UdpSocket::bind("127.0.0.53:53").unwrap();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            let mut response = query[..length].to_vec();
            response[2..4].copy_from_slice(&[0x81, 0x80]);
            if response.ends_with(b"\x03web\x04corp\x04test\0\0\x01\0\x01") {
                response[7] = 1;
                response.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4].into_iter().chain(SERVER.octets()));
            }
            socket.send_to(&response, client).unwrap();
        }
    });
}

fn serve_web() {
    let listener = TcpListener::bind("0.0.0.0:80").unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = client.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n".as_slice(), &vec![b'x'; SIZE]].concat());
        }
    });
}

async fn assert_reaches_out(cluster: &TestCluster) {
    for index in 0..cluster.known.len() {
        assert_eq!(cluster.sh(index, "curl -sS --max-time 30 http://web | wc -c").await, SIZE.to_string());
    }
}

#[tokio::test]
#[ignore = "needs root, runc, slirp4netns, iptables and downloads"]
async fn nodes_reach_what_the_machine_reaches_and_only_with_an_uplink() {
    let with_uplink = "provider: {local: {uplink: true, mtu: 1460}}";
    let mut cluster = TestCluster::new();
    let without_uplink = with_uplink.replace("true", "false");
    if std::env::var_os(INSIDE_VARIABLE).is_none() {
        contents(Role::Worker).await;
        let mut inside = rerun(&["unshare", "--net", "--mount", "sh", "-c", FAKE_HOST_SETUP, "sh"], TEST);
        return assert!(inside.env(INSIDE_VARIABLE, "1").status().unwrap().success());
    }
    if let Ok(id) = std::env::var(ID_VARIABLE) {
        cluster.id = id;
        cluster.apply(with_uplink).await;
        return std::mem::forget(cluster);
    }
    serve_dns();
    serve_web();

    // The cluster holds none of its creator's pipes, and outlives its process group.
    let mut creator = rerun(&[], TEST);
    creator.env(ID_VARIABLE, &cluster.id).process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
    let creator = creator.spawn().unwrap();
    let group = Pid::from_child(&creator);
    let output = creator.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(kill_process_group(group, Signal::HUP).is_err());
    assert_eq!(changes(&cluster.apply(with_uplink).await), [""; 0]);
    assert_reaches_out(&cluster).await;
    // The switch has a namespace of its own, so the machine's drop policy never sees the nodes' traffic.
    let other_node = cluster.known[1].address;
    let exit_code = cluster.sh(0, &format!("curl -s --max-time 10 http://{other_node}:9 || echo $?")).await;
    assert_eq!(exit_code, "7", "curl's code for a refused connection");
    // Neither the machine's loopback nor a Service that the cluster lacks is reached.
    for address in ["192.0.0.130", "10.96.0.1"] {
        assert!(!cluster.succeeds(0, &format!("curl --max-time 2 http://{address}")).await, "{address}");
    }

    host(
        "kill -9 $(cat $(find /sys/fs/cgroup/ -path \"*/keelyard-$1/uplink/cgroup.procs\" | head -1))",
        &[&cluster.id],
    );
    wait_until("the survey notices that the uplink died", async || {
        !cluster.provider(with_uplink).survey().await.unwrap().changes.is_empty()
    })
    .await;
    assert_eq!(changes(&cluster.apply(with_uplink).await), ["update uplink"]);
    assert_reaches_out(&cluster).await;

    cluster.sh(0, "touch /run/same-boot").await;
    cluster.apply(&without_uplink).await;
    assert!(!cluster.leftovers().concat().contains("slirp4netns"));
    assert!(!cluster.succeeds(0, &format!("curl --max-time 5 http://{SERVER}")).await);
    assert_eq!(cluster.sh(0, "cat /run/same-boot /etc/resolv.conf").await, "");
    cluster.apply(with_uplink).await;
    assert_reaches_out(&cluster).await;
    cluster.destroy().await;
}
