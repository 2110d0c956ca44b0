use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use keelyard_node::services::api_proxy::{self, Config, Listener};
use keelyard_pki::Authority;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::fake_api::{Behavior, FakeApi, authority};
use crate::support::{Process, TIMEOUT, eventually, free_address, this_test_again};

const READY: Behavior = Behavior::Answers(200);
const NOT_READY: Behavior = Behavior::Answers(500);

struct Proxy {
    directory: TempDir,
    address: SocketAddr,
}

impl Proxy {
    fn configured(ca: &Authority, backends: &[&FakeApi], preferred: Option<&FakeApi>) -> Self {
        let proxy = Self { directory: TempDir::new().unwrap(), address: free_address() };
        proxy.trust(&[ca]);
        proxy.configure(backends, preferred);
        proxy
    }

    async fn start(ca: &Authority, backends: &[&FakeApi], preferred: Option<&FakeApi>) -> Self {
        let proxy = Self::configured(ca, backends, preferred);
        let file = proxy.directory.path().join("proxy.json");
        tokio::spawn(async move { api_proxy::run(&file).await.unwrap() });
        for backend in backends {
            backend.checked().await;
        }
        proxy
    }

    fn trust(&self, authorities: &[&Authority]) {
        let pem: String = authorities.iter().map(|ca| ca.certificate().unwrap().to_pem()).collect();
        fs_err::write(self.directory.path().join("ca.crt"), pem).unwrap();
    }

    fn configure(&self, backends: &[&FakeApi], preferred: Option<&FakeApi>) {
        let backends = backends.iter().map(|backend| backend.address).collect();
        let listener =
            Listener { address: self.address, backends, preferred: preferred.map(|backend| backend.address) };
        let config = Config::new(self.directory.path().join("ca.crt"), vec![listener]);
        fs_err::write(self.directory.path().join("proxy.json"), serde_json::to_vec(&config).unwrap()).unwrap();
    }

    /// A connection, and the name of the backend that it reached.
    async fn connect(&self) -> (TcpStream, u8) {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_u8(b'.').await.unwrap();
        let mut response = [0; 2];
        timeout(TIMEOUT, stream.read_exact(&mut response)).await.unwrap().unwrap();
        (stream, response[0])
    }
}

async fn echoes(stream: &mut TcpStream) -> bool {
    stream.write_u8(b'?').await.is_ok() && stream.read_u8().await.is_ok_and(|byte| byte == b'?')
}

fn two_ready() -> (Authority, FakeApi, FakeApi) {
    let ca = authority();
    let a = FakeApi::start(b'a', &ca, READY);
    let b = FakeApi::start(b'b', &ca, Behavior::Answers(401));
    (ca, a, b)
}

#[tokio::test]
async fn connections_spread_and_may_be_half_closed() {
    let (ca, a, b) = two_ready();
    let proxy = Proxy::start(&ca, &[&a, &b], None).await;
    let (mut stream, first) = proxy.connect().await;
    let (_, second) = proxy.connect().await;
    assert_ne!(first, second);
    stream.shutdown().await.unwrap();
    let mut rest = String::new();
    stream.read_to_string(&mut rest).await.unwrap();
    assert_eq!(rest, "bye");
}

#[tokio::test]
async fn connections_are_held_until_a_backend_is_ready() {
    let ca = authority();
    let a = FakeApi::start(b'a', &ca, NOT_READY);
    let b = FakeApi::start(b'b', &ca, Behavior::Answers(403));
    let proxy = Proxy::start(&ca, &[&a, &b], Some(&a)).await;
    let ((_, reached), _) = tokio::join!(proxy.connect(), async {
        b.checked().await;
        b.behavior.send_replace(READY)
    });
    assert_eq!(reached, b'b');
}

#[tokio::test]
async fn a_signal_ends_the_hold_on_waiting_connections() {
    /// Without the signal, the proxy holds a connection for eight seconds.
    const WITHIN_THE_HOLD: Duration = Duration::from_secs(7);
    if let Some(file) = std::env::var_os("PROXY_CONFIG") {
        return api_proxy::run(Path::new(&file)).await.unwrap();
    }
    let ca = authority();
    let a = FakeApi::start(b'a', &ca, NOT_READY);
    let proxy = Proxy::configured(&ca, &[&a], None);
    let child =
        Process(this_test_again().env("PROXY_CONFIG", proxy.directory.path().join("proxy.json")).spawn().unwrap());
    a.checked().await;
    // The signal is repeated, since it affects only the connections that the proxy has accepted.
    let keep_signalling = async {
        loop {
            a.checked().await;
            kill_process(Pid::from_child(&child.0), Signal::USR1).unwrap();
        }
    };
    tokio::select! {
        connected = timeout(WITHIN_THE_HOLD, proxy.connect()) => assert_eq!(connected.unwrap().1, b'a'),
        () = keep_signalling => {}
    }
}

#[tokio::test]
async fn an_unready_backend_is_used_if_none_becomes_ready() {
    let ca = authority();
    let a = FakeApi::start(b'a', &ca, NOT_READY);
    assert_eq!(Proxy::start(&ca, &[&a], None).await.connect().await.1, b'a');
}

#[tokio::test]
async fn once_its_own_server_is_long_gone_a_node_refuses_in_tls_and_later_serves_again() {
    let ca = authority();
    let own_process = tokio::runtime::Runtime::new().unwrap();
    let a = {
        let _inside = own_process.enter();
        FakeApi::start(b'a', &ca, READY)
    };
    let proxy = Proxy::start(&ca, &[&a], Some(&a)).await;
    own_process.shutdown_background();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let is_refused = async || {
        let error = client.get(format!("https://{}", proxy.address)).send().await.unwrap_err();
        format!("{:#}", anyhow::Error::from(error)).contains("fatal alert: InternalError")
    };
    eventually("a refusal", is_refused).await;

    let b = FakeApi::start(b'b', &ca, READY);
    proxy.configure(&[&b], Some(&a));
    b.checked().await;
    assert_eq!(proxy.connect().await.1, b'b');
}

#[tokio::test]
async fn a_backend_that_shuts_down_keeps_its_connections_for_a_while() {
    let (ca, a, b) = two_ready();
    let proxy = Proxy::start(&ca, &[&a, &b], Some(&a)).await;
    let (mut stream, first) = proxy.connect().await;
    let (_, second) = proxy.connect().await;
    assert_eq!([first, second], *b"aa");
    a.behavior.send_replace(NOT_READY);
    a.checked().await;
    assert_eq!(proxy.connect().await.1, b'b');
    assert!(echoes(&mut stream).await);
    assert!(timeout(TIMEOUT, stream.read_u8()).await.unwrap().is_err());
}

#[tokio::test]
async fn a_dead_backend_loses_its_connections_once_another_is_ready() {
    let (ca, a, b) = two_ready();
    b.behavior.send_replace(NOT_READY);
    let proxy = Proxy::start(&ca, &[&a, &b], Some(&a)).await;
    let (mut stream, _) = proxy.connect().await;
    let _queued = a.drop_packets().await;
    // No check reaches the dead one any more, so those of the other tell that the proxy has had time to notice.
    for _ in 0..4 {
        b.checked().await;
    }
    assert!(echoes(&mut stream).await);
    b.behavior.send_replace(READY);
    let cut = timeout(TIMEOUT, stream.read_u8()).await.unwrap().unwrap_err();
    assert_eq!(cut.kind(), std::io::ErrorKind::ConnectionReset);
    assert_eq!(proxy.connect().await.1, b'b');
}

#[tokio::test]
async fn a_slow_lone_backend_keeps_serving() {
    let (ca, a, _) = two_ready();
    let proxy = Proxy::start(&ca, &[&a], None).await;
    let (mut stream, _) = proxy.connect().await;
    a.behavior.send_replace(Behavior::Hangs);
    a.checked().await;
    a.checked().await;
    assert!(echoes(&mut stream).await);
    assert_eq!(proxy.connect().await.1, b'a');
}

#[tokio::test]
async fn new_files_apply_without_dropping_connections() {
    let old_ca = authority();
    let new_ca = authority();
    let a = FakeApi::start(b'a', &old_ca, READY);
    let b = FakeApi::start(b'b', &new_ca, READY);
    let proxy = Proxy::start(&old_ca, &[&a], Some(&b)).await;
    let (mut stream, reached) = proxy.connect().await;
    assert_eq!(reached, b'a', "b is not trusted yet");

    proxy.trust(&[&old_ca, &new_ca]);
    b.checked().await;
    assert_eq!(proxy.connect().await.1, b'b');

    fs_err::write(proxy.directory.path().join("proxy.json"), "{").unwrap();
    b.checked().await;
    assert_eq!(proxy.connect().await.1, b'b');

    let c = FakeApi::start(b'c', &new_ca, READY);
    proxy.configure(&[&c], None);
    c.checked().await;
    assert_eq!(proxy.connect().await.1, b'c');
    assert!(echoes(&mut stream).await);
}

#[tokio::test]
async fn running_out_of_descriptors_is_survived() {
    const LIMIT: u64 = 32;
    if let Some(file) = std::env::var_os("PROXY_CONFIG") {
        setrlimit(Resource::Nofile, Rlimit { current: Some(LIMIT), maximum: Some(LIMIT) }).unwrap();
        return api_proxy::run(Path::new(&file)).await.unwrap();
    }
    let (ca, a, _) = two_ready();
    let proxy = Proxy::configured(&ca, &[&a], None);
    let child =
        Process(this_test_again().env("PROXY_CONFIG", proxy.directory.path().join("proxy.json")).spawn().unwrap());
    a.checked().await;
    let (mut early, _) = proxy.connect().await;
    let mut flood = Vec::new();
    for _ in 0..LIMIT {
        flood.push(TcpStream::connect(proxy.address).await.unwrap());
    }
    // The proxy may also have inherited descriptors above the limit.
    let is_open = |descriptor| Path::new(&format!("/proc/{}/fd/{descriptor}", child.0.id())).is_symlink();
    let is_full = async || (0..LIMIT).filter(|descriptor| !is_open(*descriptor)).count() < 2;
    eventually("no room for another connection", is_full).await;
    a.checked().await;
    assert!(echoes(&mut early).await);
    drop(flood);
    let is_served = async || {
        let mut stream = TcpStream::connect(proxy.address).await.unwrap();
        stream.write_u8(b'.').await.is_ok() && stream.read_u8().await.is_ok_and(|name| name == b'a')
    };
    // The proxy must recover sooner than waiting clients would give up by themselves.
    timeout(Duration::from_secs(25), eventually("service again", is_served)).await.unwrap();
}
