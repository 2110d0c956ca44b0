//! Serves a fixed page over HTTPS, under a name that resolves only within the region.

use std::sync::Arc;

use anyhow::Result;
use keelyard_pki::{Authority, CertificateProfile};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// A TLS acceptor with a certificate for this name.
pub fn acceptor(authority: &Authority, name: &str) -> Result<TlsAcceptor> {
    let pair = authority.issue(&CertificateProfile::server(name, vec![name.into()], vec![]), jiff::Timestamp::now())?;
    let cert = CertificateDer::from_pem_slice(pair.cert.as_bytes())?;
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes())?;
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config =
        config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(vec![cert], key)?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}

/// Answers every request with `body`.
pub async fn serve_page(listener: std::net::TcpListener, tls: TlsAcceptor, body: String) -> Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let reply = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len());
    loop {
        let (stream, _) = listener.accept().await?;
        let handshake = tls.accept(stream);
        let reply = reply.clone();
        tokio::spawn(async move {
            let mut stream = handshake.await?;
            if stream.read(&mut [0; 4096]).await? > 0 {
                stream.write_all(reply.as_bytes()).await?;
            }
            stream.shutdown().await
        });
    }
}
