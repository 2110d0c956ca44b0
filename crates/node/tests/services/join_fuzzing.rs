//! Damaged requests and proofs, against a join service and a fake cloud on loopback.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_SHA256, RsaKeyPair, RsaPublicKeyComponents};
use axum::Router;
use axum::http::{StatusCode, Uri};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use keelyard_model::cloud::{GCE_CLUSTER_LABEL, GCE_POOL_LABEL};
use keelyard_model::user_data::JOIN_SERVER_NAME;
use keelyard_node::join::proof::{self, Environment, Gce, GceEndpoints, IdentityProof, ScalingGroup, VerifiedInstance};
use keelyard_node::join::service::JoinService;
use keelyard_node::join::{
    FORMAT_VERSION, InstanceIdentityProvider, JoinClaim, JoinError, JoinOffer, JoinRequest, JoinServiceConfig,
    PoolOffer, sha256,
};
use keelyard_pki::SigningRequest;
use keelyard_spec::Arch;
use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, crypto};

use crate::fake_api::authority;
use crate::fuzz::{self, Bytes};
use crate::support::TIMEOUT;

const FRAGMENTS: &[&str] = &[
    "\"",
    "\\",
    "\\n",
    "\\u0000",
    "\\ud800",
    "{",
    "[",
    ",",
    ":",
    ".",
    "=",
    "-",
    "/",
    "/../",
    "%2F",
    "%",
    "&Action=x",
    "#",
    "?",
    " ",
    "é",
    "0",
    "9999999999",
    "null",
];
const GROUP: ScalingGroup = ScalingGroup { cluster_id: "c1", pool: "workers", name: "group", extra_names: &[] };
const JOIN: &str = "/v1/clusters/c1/pools/workers/join";
const INSTANCE: &str = "/compute/projects/p/zones/z/instances/node-1";
const BLOB: &[u8] = b"0123456789";
/// The response once the service has accepted a proof, because the samples request another name than the instance's.
const AUTHENTICATED: &str = "requested a certificate for another node";

/// A cloud that knows one instance on GCE, and accepts no proof on AWS.
struct FakeCloud {
    runtime: Runtime,
    key: RsaKeyPair,
    origin: String,
    environment: Environment,
    requests: Arc<Mutex<Vec<Uri>>>,
}

impl FakeCloud {
    fn start() -> Self {
        let runtime = Runtime::new().unwrap();
        let key = RsaKeyPair::generate(KeySize::Rsa2048).unwrap();
        let RsaPublicKeyComponents::<Vec<u8>> { n, e } = key.public_key().into();
        let [n, e] = [n, e].map(|number| BASE64_URL_SAFE_NO_PAD.encode(number));
        let responses = json!({
            "/keys": {"keys": [{"kid": "only", "n": n, "e": e}]},
            "/computeMetadata/v1/instance/service-accounts/default/token": {"access_token": "token"},
            INSTANCE: {
                "id": "7",
                "labels": {GCE_CLUSTER_LABEL: GROUP.cluster_id, GCE_POOL_LABEL: GROUP.pool},
                "networkInterfaces": [{"networkIP": "192.0.2.7"}],
            },
            "/compute/projects/p/zones/z/instanceGroupManagers/group/listManagedInstances": {"managedInstances": [{"id": "7"}]},
        });
        let requests = Arc::<Mutex<Vec<Uri>>>::default();
        let log = requests.clone();
        let router = Router::new().fallback(move |uri: Uri| async move {
            let response = responses.get(uri.path()).map(Value::to_string).ok_or(StatusCode::NOT_FOUND);
            log.lock().unwrap().push(uri);
            response
        });
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(async { axum::serve(listener, router).await });
        let variables = [
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", format!("http://{address}")),
            ("AWS_ENDPOINT_URL", format!("http://{address}/aws")),
        ];
        let environment = Environment(variables.map(|(name, value)| (name.to_owned(), value)).into());
        Self { runtime, key, origin: format!("http://{address}"), environment, requests }
    }

    fn proof(&self, cloud: &InstanceIdentityProvider) -> Box<dyn IdentityProof> {
        let InstanceIdentityProvider::Gce { project, .. } = cloud else {
            return proof::for_cloud(cloud, &self.environment).unwrap();
        };
        let origin = &self.origin;
        let endpoints = GceEndpoints {
            metadata: origin.clone(),
            compute: format!("{origin}/compute"),
            keys: format!("{origin}/keys"),
        };
        Box::new(Gce::new(project, endpoints).unwrap())
    }

    fn sign(&self, claims: &Value) -> String {
        let head = json!({"alg": "RS256", "kid": "only"});
        let signed = [&head, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).unwrap();
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }

    /// Returns a function that verifies a proof for the binding `b`. No proof may cause an internal error.
    fn checker(&self, cloud: &InstanceIdentityProvider) -> impl Fn(&str) -> Option<VerifiedInstance> + use<'_> {
        let proof = self.proof(cloud);
        move |text| match self.runtime.block_on(proof.verify(text, "b", GROUP)) {
            Ok(member) => Some(member),
            Err(JoinError::Denied(reason)) => {
                assert!(!reason.contains(char::is_control), "{reason:?} would forge a line of the journal");
                None
            }
            Err(JoinError::Internal(error)) => panic!("{error:#}"),
        }
    }

    fn take_requests(&self) -> Vec<Uri> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn gce() -> InstanceIdentityProvider {
    InstanceIdentityProvider::Gce { project: "p".into(), metadata_address: Ipv4Addr::LOCALHOST }
}

fn claims(binding: &str) -> Value {
    let machine = json!({"project_id": "p", "zone": "z", "instance_name": "node-1", "instance_id": "7"});
    let audience = format!("https://{JOIN_SERVER_NAME}/{binding}");
    json!({"iss": "https://accounts.google.com", "aud": audience, "exp": u32::MAX, "google": {"compute_engine": machine}})
}

fn signing_request() -> String {
    SigningRequest::create_pem(&SigningRequest::generate_key().unwrap(), "system:node:other").unwrap()
}

struct TestService {
    cloud: FakeCloud,
    address: SocketAddr,
    tls: Arc<ClientConfig>,
    _directory: TempDir,
}

impl TestService {
    fn start() -> Self {
        let cloud = FakeCloud::start();
        let ca = authority();
        let directory = TempDir::new().unwrap();
        let node_binary = sha256(BLOB);
        fs_err::write(directory.path().join(&node_binary), BLOB).unwrap();
        let pool = PoolOffer {
            group: GROUP.name.into(),
            extra_groups: Vec::new(),
            arch: Arch::Amd64,
            blobs: [node_binary.clone()].into(),
            node_binary,
            labels_and_taints: Value::Null,
            setup: json!("PRIVATE setup"),
            large_ranges: None,
        };
        let offer = JoinOffer {
            version: FORMAT_VERSION,
            cluster_name: "demo".into(),
            signer: ca.clone(),
            trust: ca.cert.clone(),
            chain: String::new(),
            reserved_ranges: Vec::new(),
            pools: BTreeMap::from([(GROUP.pool.to_owned(), pool)]),
        };
        fs_err::write(directory.path().join("offer"), json!(offer).to_string()).unwrap();
        let listener = cloud.runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let address = listener.local_addr().unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(ca.cert.as_bytes()).unwrap()).unwrap();
        let config = JoinServiceConfig {
            version: FORMAT_VERSION,
            cluster_id: GROUP.cluster_id.into(),
            authority: ca,
            cloud: gce(),
            listen: address,
            // No join request gets far enough to need an API server.
            api_server: format!("https://{address}"),
            offer: directory.path().join("offer"),
            store: directory.path().into(),
        };
        cloud.runtime.spawn(JoinService::new(config, cloud.proof(&gce())).unwrap().serve(listener));
        let tls = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
        let tls =
            tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
        Self { cloud, address, tls: tls.into(), _directory: directory }
    }

    /// Returns the response's status and body. A service that panics sends no response, which fails the test.
    fn send(&self, head: &[u8], body: &[u8]) -> (u16, String) {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        let connection = ClientConnection::new(self.tls.clone(), JOIN_SERVER_NAME.try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(connection, socket);
        let length = format!("\r\ncontent-length: {}\r\n\r\n", body.len());
        let mut response = Vec::new();
        // The service may answer and hang up before it has read everything.
        let _ = stream.write_all(&[head, length.as_bytes(), body].concat());
        let _ = stream.read_to_end(&mut response);
        let response = String::from_utf8(response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").expect("there is no answer");
        assert!(!body.contains("PRIVATE"), "{body}");
        (head[9..12].parse().unwrap(), body.to_owned())
    }

    fn join(&self, body: &[u8]) -> (u16, String) {
        self.send(format!("POST {JOIN} HTTP/1.1").as_bytes(), body)
    }
}

#[test]
fn only_an_intact_join_request_is_authenticated() {
    let service = TestService::start();
    // Each round creates its own sample, since a claim goes stale.
    fuzz::rounds(150, |runner| {
        let client_request = signing_request();
        let serving_request = signing_request();
        let claim =
            JoinClaim { made_at: Timestamp::now(), client_request, serving_request, cpus: 2, memory_bytes: 1 << 30 };
        let binding = claim.binding(GROUP.cluster_id, GROUP.pool);
        let sample = json!(JoinRequest { claim, proof: service.cloud.sign(&claims(&binding)) });
        assert!(service.join(sample.to_string().as_bytes()).1.contains(AUTHENTICATED));
        let reshaped = fuzz::reshaped(vec![sample.clone()]).prop_map(|value| Bytes(value.to_string().into()));
        fuzz::once(runner, prop_oneof![fuzz::damaged(vec![sample.to_string().into()], FRAGMENTS), reshaped], |body| {
            let (status, message) = service.join(&body.0);
            assert!([400, 403].contains(&status) && !message.contains(char::is_control), "{status} {message}");
            if message.contains(AUTHENTICATED) {
                let JoinRequest { claim, proof } = serde_json::from_slice(&body.0).unwrap();
                assert_eq!(claim.binding(GROUP.cluster_id, GROUP.pool), binding);
                assert_eq!(proof.trim_end_matches('='), sample["proof"]);
            }
        });
    });
}

#[test]
fn a_damaged_path_or_range_gets_only_what_is_public() {
    let service = TestService::start();
    let digest = sha256(BLOB);
    let blob = format!("/v1/blobs/{digest}");
    let paths = [&blob, "/v1/blobs/offer", "/v1/blobs/../offer", JOIN, "/v1/clusters/c1/pools/workers/program"];
    let paths = prop_oneof![Just(Bytes(blob.clone().into())), fuzz::damaged(paths.map(Vec::from).into(), FRAGMENTS)];
    fuzz::run(150, (paths, fuzz::damaged(vec![b"bytes=3-".into()], FRAGMENTS)), |(path, range)| {
        let mut parts = [path.0, range.0];
        // A line break could leave the service waiting for the rest.
        parts.iter_mut().for_each(|part| part.retain(|byte| !b"\r\n".contains(byte)));
        let (status, body) = service.send(&[b"GET ", &parts[0][..], b" HTTP/1.1\r\nrange: ", &parts[1]].concat(), b"");
        match status {
            200 => assert!(body.as_bytes() == BLOB || body == digest, "{body}"),
            206 => assert!(!body.is_empty() && BLOB.ends_with(body.as_bytes()), "{body}"),
            _ => assert!([400, 404, 416, 431].contains(&status), "{status} {body}"),
        }
    });
}

#[test]
fn a_request_that_cannot_be_read_is_told_why() {
    let service = TestService::start();
    assert_eq!(
        service.join(b"{\n\"proof\": 1}"),
        (400, "the body is not a valid join request: see line 2, column 10".into())
    );
    assert_eq!(service.join(&[b' '; 32 << 10]).0, 400);
    let past = format!("POST {JOIN} HTTP/1.1\r\ncontent-length: {}\r\n\r\n", (32 << 10) + 1);
    assert_eq!(service.send(past.as_bytes(), b""), (413, "the request is over the limit of 32 KiB".into()));
}

#[test]
fn a_damaged_signing_request_is_refused_or_says_the_same() {
    let pem = signing_request();
    let intact = SigningRequest::from_pem(&pem).unwrap();
    let der = BASE64_STANDARD.decode(pem.lines().filter(|line| !line.starts_with('-')).collect::<String>()).unwrap();
    fuzz::run(2000, fuzz::damaged(vec![der], &["\0", "\x30", "\x7F", "\u{80}", "\x06\x01", "\x02\x01\x01"]), |der| {
        let body = BASE64_STANDARD.encode(der.0);
        let pem = format!("-----BEGIN CERTIFICATE REQUEST-----\n{body}\n-----END CERTIFICATE REQUEST-----\n");
        if let Ok(read) = SigningRequest::from_pem(&pem) {
            assert_eq!((&read.common_name, read.public_key()), (&intact.common_name, intact.public_key()));
        }
    });
}

#[test]
fn a_token_with_odd_claims_proves_no_other_machine() {
    let cloud = FakeCloud::start();
    let check = cloud.checker(&gce());
    let sample = claims("b");
    assert_eq!(check(&cloud.sign(&sample)).unwrap().provider_id, "gce://p/z/node-1");
    fuzz::run(200, fuzz::reshaped(vec![sample.clone()]), |claims| {
        if check(&cloud.sign(&claims)).is_some() {
            let machine = ["project_id", "zone", "instance_name", "instance_id"];
            let machine = machine.map(|field| format!("/google/compute_engine/{field}"));
            for field in machine.iter().map(String::as_str).chain(["/iss", "/aud"]) {
                assert_eq!(claims.pointer(field), sample.pointer(field));
            }
            assert!(claims["exp"].as_i64() > Some(Timestamp::now().as_second()));
        }
        for uri in cloud.take_requests().iter().filter(|uri| uri.path().starts_with("/compute/")) {
            let steps: Vec<_> = uri.path().split('/').collect();
            let is_planned = matches!(
                steps[2..],
                ["projects", "p", "zones", _, "instances", _] | ["projects", "p", "zones", "z", _, "group", _]
            );
            assert!(is_planned && uri.query().is_none(), "{uri}");
        }
    });
}

#[test]
fn no_proof_changes_what_sts_is_asked() {
    let cloud = FakeCloud::start();
    let check = cloud.checker(&InstanceIdentityProvider::Aws {
        region: "eu-west-1".into(),
        account: "1".into(),
        worker_role: "w".into(),
    });
    let sample =
        json!({"credential": "AKID/20260101/sts", "date": "20260101T000000Z", "token": "a+b=", "signature": "0f"});
    let reshaped = fuzz::reshaped(vec![sample.clone()]).prop_map(|value| Bytes(value.to_string().into()));
    assert!(check(&sample.to_string()).is_none() && cloud.take_requests().len() == 1);
    fuzz::run(300, prop_oneof![fuzz::damaged(vec![sample.to_string().into()], FRAGMENTS), reshaped], |proof| {
        assert!(check(&String::from_utf8_lossy(&proof.0)).is_none());
        for uri in cloud.take_requests() {
            let pairs: Vec<_> = uri.query().unwrap().split(['&', ';']).collect();
            assert_eq!((uri.path(), pairs[0], pairs.len()), ("/aws/", "Action=GetCallerIdentity", 9));
            assert_eq!(pairs[6], "X-Amz-SignedHeaders=host%3Bx-keelyard-join");
        }
    });
}
