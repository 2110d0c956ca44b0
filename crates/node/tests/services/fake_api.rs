//! A fake API server. Over TLS it serves `/readyz` and Nodes; without, it sends its name and echoes.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use keelyard_pki::{Authority, CertificateProfile};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

#[derive(Clone, Copy, PartialEq)]
pub enum Behavior {
    Answers(u16),
    /// The server accepts connections, but responds to no request.
    Hangs,
    /// The server accepts no connections.
    Dead,
}

#[derive(Clone)]
pub struct FakeApi {
    pub address: SocketAddr,
    pub behavior: watch::Sender<Behavior>,
    pub nodes: watch::Sender<Vec<Value>>,
    /// How often `/readyz` was asked for.
    pub checks: watch::Sender<usize>,
    name: u8,
    tls: TlsAcceptor,
}

pub fn authority() -> Authority {
    Authority::generate("test", Timestamp::now()).unwrap()
}

impl FakeApi {
    pub fn start(name: u8, ca: &Authority, behavior: Behavior) -> Self {
        let profile = CertificateProfile::server("api", vec!["kubernetes".into()], vec![]);
        let pair = ca.issue(&profile, Timestamp::now()).unwrap();
        let chain = vec![CertificateDer::from_pem_slice(pair.cert.as_bytes()).unwrap()];
        let config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(chain, PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap());
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(64).unwrap();
        let api = Self {
            address: listener.local_addr().unwrap(),
            behavior: watch::Sender::new(behavior),
            nodes: watch::Sender::default(),
            checks: watch::Sender::default(),
            name,
            tls: Arc::new(config.unwrap()).into(),
        };
        let server = api.clone();
        tokio::spawn(async move {
            while *server.behavior.borrow() != Behavior::Dead {
                tokio::spawn(server.clone().serve(listener.accept().await.unwrap().0));
            }
            std::future::pending::<()>().await;
        });
        api
    }

    /// Fills the queue of a listener that accepts no more, after which the kernel drops SYNs.
    pub async fn drop_packets(&self) -> Vec<TcpStream> {
        self.behavior.send_replace(Behavior::Dead);
        let mut queued = Vec::new();
        let moment = std::time::Duration::from_millis(200);
        while let Ok(stream) = tokio::time::timeout(moment, TcpStream::connect(self.address)).await {
            queued.push(stream.unwrap());
        }
        queued
    }

    /// Returns once the proxy has certainly processed a response sent after this call.
    pub async fn checked(&self) {
        let before = *self.checks.borrow();
        let mut checks = self.checks.subscribe();
        let twice = tokio::time::timeout(crate::support::TIMEOUT, checks.wait_for(|&checks| checks >= before + 2));
        twice.await.expect("the proxy has stopped checking").unwrap();
    }

    async fn serve(self, mut stream: TcpStream) -> io::Result<()> {
        let mut first = [0];
        stream.peek(&mut first).await?;
        if first != [0x16] {
            stream.write_u8(self.name).await?;
            let (mut from, mut to) = stream.split();
            tokio::io::copy(&mut from, &mut to).await?;
            return to.write_all(b"bye").await;
        }
        let mut stream = BufReader::new(self.tls.accept(stream).await?);
        loop {
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") {
                if stream.read_line(&mut request).await? == 0 {
                    return Ok(());
                }
            }
            let (status, body) = self.respond(&request).await;
            let response = format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            stream.write_all(response.as_bytes()).await?;
            stream.flush().await?;
        }
    }

    async fn respond(&self, request: &str) -> (u16, String) {
        if request.starts_with("GET /readyz ") {
            self.checks.send_modify(|checks| *checks += 1);
            let behavior = *self.behavior.borrow();
            return if let Behavior::Answers(status) = behavior {
                (status, "ok".into())
            } else {
                std::future::pending().await
            };
        }
        assert!(request.starts_with("GET /api/v1/nodes?"), "the agent may only read Nodes: {request}");
        let version = |nodes: &[Value]| hex::encode(json!(nodes).to_string());
        if request.contains("watch=true") {
            let has_changed = |nodes: &Vec<Value>| !request.contains(&format!("resourceVersion={} ", version(nodes)));
            self.nodes.subscribe().wait_for(has_changed).await.unwrap();
            return (200, format!("{}\n", json!({"type": "ERROR", "object": {"code": 410, "message": "too old"}})));
        }
        let nodes = self.nodes.borrow();
        (200, json!({"metadata": {"resourceVersion": version(&nodes)}, "items": *nodes}).to_string())
    }
}
