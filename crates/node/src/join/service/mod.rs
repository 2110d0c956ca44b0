//! The join service, which runs on each control-plane node. It is stateless, and records joins on the Nodes.
//!
//! Any node or pod can reach the service, so every resource that a caller can hold is limited.

mod admission;
pub mod record;
mod routes;

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use jiff::Timestamp;
use keelyard_model::user_data::JOIN_SERVER_NAME;
use keelyard_pki::{Authority, CA_LIFETIME, CertificateProfile};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::JoinServiceConfig;
use super::proof::{self, Environment, IdentityProof};

/// Even with one open file per connection, the service stays under the usual limit of 1024 descriptors.
const MAX_CONNECTIONS: usize = 256;
const MAX_CONNECTIONS_PER_ADDRESS: usize = 32;
/// Each verification calls the cloud's API, whose rate limits the cluster's controllers share.
const MAX_CONCURRENT_VERIFICATIONS: usize = 8;
/// This applies separately to the TLS handshake, the request's headers and its body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// A download that takes longer is resumed on a new connection.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(300);
const MAX_HEADER_BYTES: usize = 16 << 10;

pub struct JoinService {
    config: JoinServiceConfig,
    proof: Box<dyn IdentityProof>,
    tls: TlsAcceptor,
    verification_slots: Semaphore,
}

pub async fn run(config: &Path) -> Result<()> {
    let config = JoinServiceConfig::read(config)?;
    let listener =
        TcpListener::bind(config.listen).await.with_context(|| format!("cannot listen on {}", config.listen))?;
    let proof = proof::for_cloud(&config.cloud, &Environment::from_process())?;
    match JoinService::new(config, proof)?.serve(listener).await {}
}

impl JoinService {
    pub fn new(config: JoinServiceConfig, proof: Box<dyn IdentityProof>) -> Result<Self> {
        let tls = tls(&config.authority)?;
        Ok(Self { config, proof, tls, verification_slots: Semaphore::new(MAX_CONCURRENT_VERIFICATIONS) })
    }

    pub async fn serve(self, listener: TcpListener) -> Infallible {
        let service = Arc::new(self);
        // Each connection holds an `Arc` of its caller's entry, so the reference count is the number of connections.
        let mut callers: HashMap<IpAddr, Weak<()>> = HashMap::new();
        loop {
            let (stream, peer) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    eprintln!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(200)).await;
                    continue;
                }
            };
            callers.retain(|_, held| held.strong_count() > 0);
            let open: usize = callers.values().map(Weak::strong_count).sum();
            let held = callers.get(&peer.ip()).and_then(Weak::upgrade).unwrap_or_default();
            if open >= MAX_CONNECTIONS || Arc::strong_count(&held) > MAX_CONNECTIONS_PER_ADDRESS {
                continue;
            }
            callers.insert(peer.ip(), Arc::downgrade(&held));
            let service = service.clone();
            tokio::spawn(async move {
                // Errors are not logged, because most come from health checks and from callers that disconnect.
                let _ = timeout(MAX_CONNECTION_AGE, service.serve_tls(stream, peer)).await;
                drop(held);
            });
        }
    }

    async fn serve_tls(&self, stream: TcpStream, peer: SocketAddr) -> Result<()> {
        stream.set_nodelay(true)?;
        let stream = timeout(READ_TIMEOUT, self.tls.accept(stream)).await??;
        let handler = service_fn(|request| async move { Ok::<_, Infallible>(self.handle(request, peer).await) });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .keep_alive(false)
            .max_buf_size(MAX_HEADER_BYTES);
        Ok(http.serve_connection(TokioIo::new(stream), handler).await?)
    }
}

/// The key lives only in this process, so its certificate may last as long as the CA.
fn tls(authority: &Authority) -> Result<TlsAcceptor> {
    let profile = CertificateProfile::server("keelyard-join-service", vec![JOIN_SERVER_NAME.to_owned()], Vec::new());
    let pair = authority.issue(&CertificateProfile { lifetime: CA_LIFETIME, ..profile }, Timestamp::now())?;
    let chain = vec![CertificateDer::from_pem_slice(pair.cert.as_bytes())?];
    let config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions()?.with_no_client_auth();
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes())?;
    Ok(Arc::new(config.with_single_cert(chain, key)?).into())
}
