//! What the real services cannot be made to do on demand, on a stand-in.
#![allow(clippy::unwrap_used)]

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use keelyard_cloud::{Choices, Cloud};
use keelyard_engine::{Failure, Key, Observed, Provider};
use keelyard_openstack::{Made, Openstack, Surroundings};
use keelyard_pki::{Authority, Profile};
use keelyard_spec::{Context, SourceFile};
use keelyard_testbed::web::{Reply, Request, Server};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

const SPEC: &str = "{name: a, provider: openstack, firewall: {sshAccess: 192.0.2.0/24}, \
                    pools: [{name: c, role: control-plane, machineType: small, image: debian}]}";

/// Keystone with the password `right`, and behind it whatever `answer` says.
struct StandIn {
    server: Server,
    logins: Arc<AtomicU32>,
}

impl StandIn {
    fn start(token_seconds: u32, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let (logins, origin) = (Arc::new(AtomicU32::new(0)), Arc::new(OnceLock::<String>::new()));
        let (count, own) = (logins.clone(), origin.clone());
        let server = Server::start(move |request| {
            if request.path() != "/v3/auth/tokens" {
                return Some(answer(&request));
            }
            if !String::from_utf8_lossy(&request.body).contains("\"right\"") {
                return Some(Reply::new(401, r#"{"error": {"message": "The request requires authentication."}}"#));
            }
            let endpoints = json!([{"interface": "public", "region_id": "one", "url": own.wait()}]);
            let token = json!({"token": {
                "project": {"id": "p"},
                "issued_at": "2001-01-01T00:00:00.000000Z",
                "expires_at": format!("2001-01-01T00:00:{token_seconds:02}.000000Z"),
                "catalog": (["compute", "network", "load-balancer"].map(|kind| json!({"type": kind, "endpoints": endpoints}))),
            }});
            let number = count.fetch_add(1, SeqCst) + 1;
            Some(Reply::new(201, token.to_string()).with_header("x-subject-token", &number.to_string()))
        })
        .unwrap();
        origin.set(server.origin().to_owned()).unwrap();
        Self { server, logins }
    }

    fn provider(&self, more: &[(&str, &str)]) -> Openstack {
        let usual = [
            ("OS_AUTH_URL", self.server.origin()),
            ("OS_USERNAME", "u"),
            ("OS_PASSWORD", "right"),
            ("OS_PROJECT_ID", "p"),
        ];
        let variables =
            usual.iter().chain(more).map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
        let spec = keelyard_spec::parse(&SourceFile::new("a", SPEC), &Context::new("/", "/"), None).unwrap().spec;
        Openstack::within(Surroundings { variables, folders: Vec::new() }, &spec, "0123456789ab")
    }
}

fn empty_list(request: &Request) -> Reply {
    let name = request.path().trim_end_matches("/detail").rsplit('/').next().unwrap().replace('-', "_");
    Reply::new(200, json!({name: []}).to_string())
}

fn fatal<T>(result: Result<T, Failure>) -> String {
    match result.map(drop) {
        Err(Failure::Fatal(error)) => format!("{error:#}"),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_refused_token_is_renewed_once_for_all_calls() {
    let cloud = StandIn::start(59, |request| match request.header("x-auth-token") {
        Some("1") => Reply::new(401, ""),
        _ => empty_list(request),
    });
    assert!(cloud.provider(&[]).observe().await.unwrap().is_empty());
    assert_eq!(cloud.logins.load(SeqCst), 2);
}

#[tokio::test]
async fn a_token_is_not_used_past_its_end() {
    let cloud = StandIn::start(0, empty_list);
    let provider = cloud.provider(&[]);
    provider.inventory(&Choices::default(), &[]).await.unwrap();
    assert!(cloud.logins.load(SeqCst) > 1);
}

#[tokio::test]
async fn a_wrong_password_is_not_tried_again_or_shown() {
    let error = fatal(StandIn::start(59, empty_list).provider(&[("OS_PASSWORD", "hunter2")]).observe().await);
    assert!(error.contains("cannot log in") && error.contains("401") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_when_named() {
    let (cloud, now) = (StandIn::start(59, empty_list), jiff::Timestamp::now());
    let ca = Authority::generate("private", now).unwrap();
    let pair = ca.issue(&Profile::server("keystone", Vec::new(), vec![Ipv4Addr::LOCALHOST.into()]), now).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(pair.cert.as_bytes()).unwrap()];
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(chain, PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap()).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let front = format!("https://{}", listener.local_addr().unwrap());
    let behind = cloud.server.origin().trim_start_matches("http://").to_owned();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (handshake, behind) = (acceptor.accept(stream), behind.clone());
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(behind).await?).await
            });
        }
    });

    let error = fatal(cloud.provider(&[("OS_AUTH_URL", &front)]).observe().await);
    assert!(error.contains("OS_CACERT"), "{error}");
    let file = tempfile::NamedTempFile::new().unwrap();
    fs_err::write(file.path(), &ca.cert).unwrap();
    cloud.provider(&[("OS_AUTH_URL", &front), ("OS_CACERT", file.path().to_str().unwrap())]).observe().await.unwrap();
}

#[tokio::test]
async fn a_load_balancer_that_another_is_changing_is_waited_for() {
    let deletions = Arc::new(AtomicU32::new(0));
    let count = deletions.clone();
    let cloud = StandIn::start(59, move |request| match request.method.as_str() {
        "DELETE" if count.fetch_add(1, SeqCst) < 2 => {
            Reply::new(409, r#"{"faultstring": "Load Balancer b is immutable and cannot be updated."}"#)
        }
        "DELETE" => Reply::new(204, ""),
        _ => Reply::new(200, r#"{"loadbalancer": {"provisioning_status": "ACTIVE"}}"#),
    });
    let listener = Observed {
        key: Key::new("load-balancer-listener", "api"),
        owner: None,
        fields: Value::Null,
        depends_on: Vec::new(),
        outputs: Made { balancer: "b".into(), ..Made::new("l") },
        lent: false,
        disturbs: Vec::new(),
    };
    cloud.provider(&[]).delete(&listener).await.unwrap();
    assert_eq!(deletions.load(SeqCst), 3);
}

#[tokio::test]
async fn a_login_that_may_not_make_a_credential_is_told_the_way_out() {
    let cloud =
        StandIn::start(59, |request| if request.method == "GET" { empty_list(request) } else { Reply::new(403, "") });
    let mut secrets = Default::default();
    let error = fatal(cloud.provider(&[]).issue_secrets(&mut secrets).await);
    let given =
        [("KEELYARD_OPENSTACK_ADDON_CREDENTIAL_ID", "mine"), ("KEELYARD_OPENSTACK_ADDON_CREDENTIAL_SECRET", "right")];
    assert!(given.iter().all(|(name, _)| error.contains(name)), "{error}");
    cloud.provider(&given).issue_secrets(&mut secrets).await.unwrap();
    assert_eq!(Vec::from_iter(secrets.into_values()), ["mine", "right"]);
}
