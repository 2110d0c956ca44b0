use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use keelyard_model::node_files::metadata;
use keelyard_model::ports;
use keelyard_node::services::metadata_proxy::{self, sanitize_request};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::namespace::Namespace;
use crate::support::TIMEOUT;

const INSTANCE: &str = "/computeMetadata/v1/instance";
const FLAVOR: &str = "Metadata-Flavor: Google";

/// Answers everything with the target that it was asked for, and keeps each request's head.
fn fake_metadata_server(seen: Arc<Mutex<Vec<String>>>) -> Router {
    Router::new().fallback(move |request: Request| async move {
        seen.lock().unwrap().push(format!("{} {:?}", request.uri(), request.headers()));
        match request.uri().path() {
            "/computeMetadata/v1/instance/disks" => {
                (StatusCode::MOVED_PERMANENTLY, [("location", format!("{INSTANCE}/attributes/kube-env"))])
                    .into_response()
            }
            _ => ([("metadata-flavor", "Google")], request.uri().to_string()).into_response(),
        }
    })
}

fn serve(runtime: &Runtime, at: SocketAddr, router: Router) -> SocketAddr {
    let listener = runtime.block_on(TcpListener::bind(at)).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(async { axum::serve(listener, router).await });
    address
}

/// Writes the request by hand, because a client library would normalize the path.
fn send(address: SocketAddr, line: &str, header: &str, connect_timeout: Duration) -> std::io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&address, connect_timeout)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    write!(stream, "{line} HTTP/1.1\r\nHost: metadata.test\r\n{header}\r\nConnection: close\r\n\r\n")?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    Ok(reply)
}

#[test]
fn only_what_is_allowed_reaches_the_server() {
    let runtime = Runtime::new().unwrap();
    let seen = Arc::default();
    let any = SocketAddr::from(([127, 0, 0, 1], 0));
    let upstream = serve(&runtime, any, fake_metadata_server(Arc::clone(&seen)));
    let proxy = serve(&runtime, any, metadata_proxy::router(&format!("http://{upstream}")).unwrap());
    let get = |target: &str, header: &str| send(proxy, &format!("GET {target}"), header, TIMEOUT).unwrap();

    for target in keelyard_testbed::gce::concealment_check::refused() {
        let reply = get(&target, FLAVOR);
        assert!(reply.starts_with("HTTP/1.1 403") && !reply.contains("kube-env"), "{target}: {reply}");
    }
    for target in keelyard_testbed::gce::concealment_check::allowed() {
        assert!(get(&target, "X-Forwarded-For: 192.0.2.1").starts_with("HTTP/1.1 403"), "{target}");
    }
    let put = send(proxy, &format!("PUT {INSTANCE}/name"), FLAVOR, TIMEOUT).unwrap();
    assert!(put.starts_with("HTTP/1.1 403"), "{put}");
    assert_eq!(*seen.lock().unwrap(), Vec::<String>::new());

    for target in keelyard_testbed::gce::concealment_check::allowed() {
        let reply = get(&target, FLAVOR);
        assert!(reply.starts_with("HTTP/1.1 200") && reply.contains("metadata-flavor: Google"), "{target}: {reply}");
        assert!(reply.ends_with(&target), "{target}: {reply}");
    }
    assert!(get(&format!("{INSTANCE}/disks"), FLAVOR).starts_with("HTTP/1.1 301"));
    for head in seen.lock().unwrap().iter() {
        assert!(head.contains("Google") && head.contains("metadata.test"), "{head}");
        assert!(!head.contains("forwarded") && !head.contains("kube-env"), "{head}");
    }
}

#[test]
fn an_upstream_that_is_not_a_plain_address_is_refused() {
    for upstream in ["192.0.2.254", "https://192.0.2.254", "http://192.0.2.254/v1", "http://me@192.0.2.254"] {
        assert!(metadata_proxy::router(upstream).unwrap_err().to_string().contains("http://HOST"), "{upstream}");
    }
}

prop_compose! {
    /// One step of a path: behind a detour, and with some characters encoded once or twice, or in the other case.
    fn respelt(segment: &'static str)(
        detour in select(vec!["/", "/", "/", "//", "/./", "/x/../", "/%2e/", "/x/%2E%2e/", "%2F", "/x/y/../../"]),
        ways in prop::collection::vec(0..60u8, segment.len()),
    ) -> String {
        let characters = segment.chars().zip(ways).map(|(c, way)| match way {
            0..=11 => format!("%{:02x}", c as u8),
            12 => format!("%25{:02x}", c as u8),
            13 => c.to_ascii_uppercase().to_string(),
            _ => c.to_string(),
        });
        format!("{detour}{}", characters.collect::<String>())
    }
}

fn hidden_paths() -> impl Strategy<Value = String> {
    let hidden = vec![
        "computeMetadata/v1/instance/attributes/kube-env",
        "computeMetadata/v1/instance/attributes/user-data",
        "computeMetadata/v1/instance/attributes/startup-script",
        "computeMetadata/v1/project/attributes/startup-script-url",
        "computeMetadata/v1/instance/service-accounts/default/identity",
        "computeMetadata/v1beta1/instance/attributes/kube-env",
        "0.1/meta-data/attributes/kube-env",
    ];
    let segments = select(hidden).prop_flat_map(|path| path.split('/').map(respelt).collect::<Vec<_>>());
    let ends = select(vec!["", "/", "/.", "//", "/x/..", ";x", "%00", "%20", "%3F", "%23", "\\"]);
    (segments, ends).prop_map(|(segments, end)| segments.concat() + end)
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_spelling_of_a_hidden_path_passes(path in hidden_paths()) {
        prop_assert!(sanitize_request(&path, None).is_err());
    }
}

#[test]
#[ignore = "needs root, iproute2 and nft"]
fn pods_reach_the_proxy_or_nothing() {
    let server = Ipv4Addr::new(192, 0, 2, 254);
    let node_address = Ipv4Addr::new(192, 0, 2, 1);
    let [cloud, node, pod] = [(); 3].map(|()| Namespace::new());
    node.sh(&format!(
        "ip link add eth0 type veth peer name eth0 netns {}; ip link add pod type veth peer name eth0 netns {}
         ip address add {node_address}/24 dev eth0; ip address add 10.244.0.1/24 dev pod
         ip link set eth0 up; ip link set pod up; echo 1 > /proc/sys/net/ipv4/ip_forward",
        cloud.pid(),
        pod.pid()
    ));
    let attach = |address: &str, gateway: &str| {
        format!("ip address add {address}/24 dev eth0; ip link set eth0 up; ip route add default via {gateway}")
    };
    cloud.sh(&attach(&server.to_string(), &node_address.to_string()));
    pod.sh(&attach("10.244.0.2", "10.244.0.1"));
    let _server = cloud.enter(|| {
        let runtime = Runtime::new().unwrap();
        for port in [53, 80, 8080] {
            serve(&runtime, (server, port).into(), fake_metadata_server(Arc::default()));
        }
        runtime
    });
    let hidden = format!("GET {INSTANCE}/attributes/kube-env");
    let status = |from: &Namespace, to: (Ipv4Addr, u16), line: &str| {
        let reply = from.enter(|| send(to.into(), line, FLAVOR, Duration::from_secs(5)));
        reply.ok().map(|reply| reply[9..12].parse::<u16>().unwrap())
    };
    assert_eq!(status(&pod, (server, 80), &hidden), Some(200));

    node.sh(&format!("nft -f - <<'END'\n{}END", metadata::redirect(server, node_address)));
    assert_eq!([80, 8080, 53].map(|port| status(&pod, (server, port), &hidden)), [None, None, Some(200)]);
    assert_eq!(status(&node, (server, 80), &hidden), Some(200));

    let own = (node_address, ports::METADATA_PROXY.port);
    let _proxy = node.enter(|| {
        let runtime = Runtime::new().unwrap();
        serve(&runtime, own.into(), metadata_proxy::router(&format!("http://{server}")).unwrap());
        runtime
    });
    for port in [80, 8080] {
        assert_eq!([&hidden, "GET /"].map(|line| status(&pod, (server, port), line)), [Some(403), Some(200)]);
    }
    assert_eq!([&node, &cloud].map(|from| status(from, own, "GET /")), [Some(200), None]);
}
