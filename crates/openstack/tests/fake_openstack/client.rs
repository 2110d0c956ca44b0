//! Logins, TLS, and replies that are not as they should be.

use std::net::Ipv4Addr;
use std::sync::Arc;

use keelyard_engine::ResourceProvider;
use keelyard_model::cloud::fact;
use keelyard_pki::{Authority, CertificateProfile};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use crate::cluster::{Cluster, NO_CHANGES, assert_mentions, fatal};

#[tokio::test]
async fn a_refused_token_is_renewed_once_for_all_calls() {
    let cluster = Cluster::new();
    cluster.cloud.state().revoked_tokens = 1;
    assert!(cluster.provider().observe().await.unwrap().is_empty());
    assert_eq!(cluster.cloud.state().logins, 2);
}

#[tokio::test]
async fn a_token_is_not_used_after_it_expires() {
    let cluster = Cluster::new();
    cluster.cloud.state().token_seconds = 0;
    cluster.provider().observe().await.unwrap();
    assert!(cluster.cloud.state().logins > 1);
}

#[tokio::test]
async fn a_wrong_password_is_not_tried_again_or_shown() {
    let mut cluster = Cluster::new();
    cluster.variables.insert("OS_PASSWORD", "hunter2".to_owned());
    let error = fatal(cluster.provider().observe().await);
    assert!(error.contains("cannot log in") && error.contains("401") && !error.contains("hunter2"), "{error}");
    assert_eq!(cluster.cloud.state().calls, ["POST identity/auth/tokens"]);
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_when_named_and_the_addons_do_as_keelyard_does() {
    let mut cluster = Cluster::new();
    let now = jiff::Timestamp::now();
    let ca = Authority::generate("private", now).unwrap();
    let pair =
        ca.issue(&CertificateProfile::server("keystone", Vec::new(), vec![Ipv4Addr::LOCALHOST.into()]), now).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(pair.cert.as_bytes()).unwrap()];
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(chain, PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap()).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let front = format!("https://{}/identity", listener.local_addr().unwrap());
    let behind = cluster.cloud.origin().trim_start_matches("http://").to_owned();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handshake = acceptor.accept(stream);
            let behind = behind.clone();
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(behind).await?).await
            });
        }
    });

    cluster.variables.insert("OS_AUTH_URL", front);
    let error = fatal(cluster.provider().observe().await);
    assert!(error.contains("OS_CACERT"), "{error}");

    cluster.variables.insert("OS_INSECURE", "true".to_owned());
    let inventory = cluster.inventory().await;
    assert_eq!(inventory.facts[fact::TLS_INSECURE], "true");
    assert_mentions(&inventory.warnings, "switch off TLS verification");

    let file = tempfile::NamedTempFile::new().unwrap();
    fs_err::write(file.path(), &ca.cert).unwrap();
    cluster.variables.remove("OS_INSECURE");
    cluster.variables.insert("OS_CACERT", file.path().display().to_string());
    let facts = cluster.inventory().await.facts;
    assert_eq!((&facts[fact::CA], facts.get(fact::TLS_INSECURE)), (&ca.cert, None));
}

#[tokio::test]
async fn an_endpoint_override_is_warned_of() {
    let mut cluster = Cluster::new();
    cluster.variables.insert("OS_NETWORK_ENDPOINT_OVERRIDE", format!("{}/network/v2", cluster.cloud.origin()));
    assert_mentions(&cluster.inventory().await.warnings, "the add-ons take no `network_endpoint_override`");
}

#[tokio::test]
async fn a_missing_field_is_an_error_unless_it_is_of_somebody_elses_server() {
    let mut cluster = Cluster::new();
    cluster.apply().await;
    cluster.cloud.add("compute/servers", json!({"status": "UNKNOWN"}));
    assert_eq!(cluster.plan().await, NO_CHANGES);

    cluster.cloud.edit("network/subnets", |subnet| drop(subnet.as_object_mut().unwrap().remove("cidr")));
    let error = fatal(cluster.provider().observe().await);
    assert!(error.contains("/subnets") && error.contains("missing field `cidr`"), "{error}");
}
