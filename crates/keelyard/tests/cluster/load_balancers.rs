//! Services of type LoadBalancer, and the loopback ports that are forwarded to them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::harness::{Cluster, eventually, http_get, run};

const TIMEOUT: Duration = Duration::from_secs(5);
/// The kernel accepts a connection to an open port at once, so only a closed port takes this long.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);

/// Two ports below the ephemeral range, where no outgoing connection can take them before they are used.
pub fn free_ports() -> [u16; 2] {
    let first = 10_300 + (std::process::id() % 160) as u16 * 10;
    let mut free = (first..).filter(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok());
    [free.next().unwrap(), free.next().unwrap()]
}

/// The settings, with a loopback port that is forwarded to port 80.
pub fn with_port(settings: &str, port: u16) -> String {
    settings.replace("uplink: false", &format!("ports: [{{host: {port}, to: 80}}], uplink: false"))
}

pub fn a_taken_port_is_refused_before_anything_is_made(cluster: &Cluster, port: u16) {
    let _other_program = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    let output = cluster.keelyard("apply --yes").says(&format!("the port {port} of this machine is in use"));
    assert_ne!(output.code, Some(0));
    assert_eq!(cluster.keelyard("list -o json").json(), json!([]));
}

/// [`crate::harness::web`] must be running.
pub fn a_service_is_reached_at_its_address_and_on_loopback(cluster: &Cluster, port: u16) {
    let images = cluster.on("workers-1", "/opt/keelyard/bin/ctr --namespace k8s.io images list --quiet");
    let image = images.lines().find(|image| image.starts_with("localhost/keelyard/node:")).unwrap();
    cluster
        .kubectl(&format!("run echo --image {image} --image-pull-policy Never -- probe listen --seconds 900 8053/udp"));
    cluster.kubectl("expose pod echo --type LoadBalancer --protocol UDP --port 53 --target-port 8053");
    let web = cluster.expose_web();
    let echo = cluster.load_balancer_address("echo");
    for address in [SocketAddr::from((web, 80)), (Ipv4Addr::LOCALHOST, port).into()] {
        assert!(eventually("the load balancer answers", || http_get(address, TIMEOUT)).starts_with("web-"));
    }
    eventually("UDP is answered", || {
        let mut probe = Command::new(env!("CARGO_BIN_EXE_keelyard-node"));
        let output = run(probe.args(["probe", "connect", &format!("{echo}:53/udp")]), "").out;
        if output.to_lowercase().contains("\"answered\"") { Ok(()) } else { Err(output) }
    });
    let connect = |port| TcpStream::connect_timeout(&(web, port).into(), CONNECT_TIMEOUT);
    assert!(connect(crate::harness::WEB_PORT).is_err(), "the address is open on a port that its Service lacks");
    cluster.keelyard(&format!("explain reach 203.0.113.9 {web} 80")).ok();

    cluster.kubectl(r#"patch service front -p {"spec":{"externalTrafficPolicy":"Local"}}"#);
    let pods = cluster.kubectl("get pods -l app=web -o name");
    eventually("a pod sees the client's own address", || {
        let connection = connect(80).map_err(|error| error.to_string())?;
        let client = connection.local_addr().unwrap().to_string();
        let seen: String = pods.lines().map(|pod| cluster.in_pod(pod, "busybox netstat -tn").ok().out).collect();
        if seen.contains(&client) { Ok(()) } else { Err(seen) }
    });

    cluster.kubectl(r#"patch service front -p {"spec":{"loadBalancerSourceRanges":["203.0.113.0/24"]}}"#);
    eventually("other sources are shut out", || connect(80).err().ok_or("it is open".to_owned()));
    cluster.kubectl(r#"patch service front -p {"spec":{"loadBalancerSourceRanges":null}}"#);
}

pub fn the_loopback_port_has_moved(from: u16, to: u16) {
    eventually("the new port answers", || http_get((Ipv4Addr::LOCALHOST, to), TIMEOUT));
    assert!(TcpStream::connect((Ipv4Addr::LOCALHOST, from)).is_err());
}
