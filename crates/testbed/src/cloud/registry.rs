//! A registry that serves a fake for every image, and the servers that those fakes depend on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Path, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_kube::object::{items, text};
use keelyard_kube::{Kind, ListScope};
use keelyard_pki::Authority;
use keelyard_spec::Arch;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;

use super::SERVICES;
use super::shared::Shared;
use crate::mutex::lock;
use crate::shell::sha256;

pub const PORT: u16 = 5000;
pub const PROBE_PORT: u16 = 5001;
const PROGRAM: &str = "/stand-in/run";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
const TLS_HANDSHAKE: u8 = 0x16;

struct Registry {
    shared: Arc<Shared>,
    busybox: PathBuf,
    /// The blobs, by digest.
    blobs: Mutex<BTreeMap<String, Vec<u8>>>,
    /// The digest of an image's manifest, by the commands that the image contains.
    images: Mutex<BTreeMap<BTreeSet<String>, String>>,
}

/// The registry's routes. They must be served on the router's runtime.
pub fn router(shared: Arc<Shared>, busybox: PathBuf) -> Router {
    let registry = Registry { shared, busybox, blobs: Mutex::default(), images: Mutex::default() };
    let routes = Router::new().route("/v2/{*path}", get(pull)).route("/ports/{pod}/{container}", get(ports));
    routes.with_state(Arc::new(registry))
}

fn failed(error: anyhow::Error) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")).into_response()
}

/// The `user:password` of a request.
fn login(headers: &HeaderMap) -> Option<String> {
    let encoded = headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Basic ")?;
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
}

async fn pull(
    State(registry): State<Arc<Registry>>,
    Path(path): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Response> {
    if path.starts_with("private/") {
        let challenge = (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Basic realm=\"stand-in\"")]);
        let login = login(&headers).ok_or(challenge.into_response())?;
        lock(&registry.shared.registry_logins).insert(login);
    }
    let mut digest = path.rsplit('/').next().unwrap_or_default().to_owned();
    if !digest.starts_with("sha256:") {
        let pods = registry.pods().await.map_err(failed)?;
        digest = registry.image(pods.iter().flat_map(containers).flat_map(commands).collect()).map_err(failed)?;
    }
    let content = lock(&registry.blobs).get(&digest).cloned().ok_or(StatusCode::NOT_FOUND.into_response())?;
    let kind = if path.contains("/manifests/") { MANIFEST } else { "application/octet-stream" };
    Ok(([(CONTENT_TYPE.as_str(), kind), ("docker-content-digest", &digest)], content).into_response())
}

/// The ports that a container must bind, or `init` if it must exit at once.
async fn ports(
    State(registry): State<Arc<Registry>>,
    Path((uid, name)): Path<(String, String)>,
) -> Result<String, Response> {
    let pods = registry.pods().await.map_err(failed)?;
    let pod = pods.iter().find(|pod| pod["metadata"]["uid"] == uid).context("no such pod").map_err(failed)?;
    let is_init = |container: &Value| container["name"] == name && container["restartPolicy"] != "Always";
    if items(&pod["spec"]["initContainers"]).iter().any(is_init) {
        return Ok("init".into());
    }
    // One container may be probed on a port that another of its pod serves.
    let before = containers(pod).take_while(|container| container["name"] != name);
    let taken: BTreeSet<_> = before.flat_map(tcp_ports).collect();
    let own: BTreeSet<_> = containers(pod).filter(|container| container["name"] == name).flat_map(tcp_ports).collect();
    Ok(own.difference(&taken).map(|port| format!("{port}\n")).collect())
}

/// The pod's containers that run a fake image.
fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    let all = items(&pod["spec"]["initContainers"]).iter().chain(items(&pod["spec"]["containers"]));
    all.filter(|container| !text(&container["image"]).starts_with("localhost/"))
}

fn tcp_ports(container: &Value) -> impl Iterator<Item = u64> {
    let declared = items(&container["ports"]).iter().filter(|port| port["protocol"] == "TCP");
    let probed = PROBES.iter().flat_map(|probe| ["httpGet", "tcpSocket"].map(|kind| &container[probe][kind]["port"]));
    declared.map(|port| &port["containerPort"]).chain(probed).filter_map(Value::as_u64)
}

/// The paths of the binaries that the container names.
fn commands(container: &Value) -> impl Iterator<Item = String> {
    let hooks = ["preStop", "postStart"].map(|hook| &container["lifecycle"][hook]["exec"]);
    let all = PROBES.iter().map(|probe| &container[probe]["exec"]).chain(hooks).chain([container]);
    let names = all.filter_map(|holder| holder["command"][0].as_str());
    names
        .map(|name| if name.contains('/') { name.trim_start_matches(['.', '/']).into() } else { format!("bin/{name}") })
}

impl Registry {
    async fn pods(&self) -> Result<Vec<Value>> {
        let api = lock(&self.shared.api).clone().context("the cluster's API has not answered yet")?;
        api.list(&Kind::POD, &ListScope::all()).await
    }

    fn image(&self, commands: BTreeSet<String>) -> Result<String> {
        if let Some(digest) = lock(&self.images).get(&commands) {
            return Ok(digest.clone());
        }
        let layer = self.add_blob("application/vnd.oci.image.layer.v1.tar", self.layer(&commands)?);
        let config = json!({
            "architecture": Arch::NATIVE.to_string(),
            "os": "linux",
            "config": {"Entrypoint": [PROGRAM], "Env": ["PATH=/bin"], "User": "65534"},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = self.add_blob("application/vnd.oci.image.config.v1+json", config.to_string().into());
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]});
        let digest = text(&self.add_blob(MANIFEST, manifest.to_string().into())["digest"]).to_owned();
        lock(&self.images).insert(commands, digest.clone());
        Ok(digest)
    }

    fn layer(&self, commands: &BTreeSet<String>) -> Result<Vec<u8>> {
        let busybox = fs_err::read(&self.busybox)?;
        let server = format!("{SERVICES} {PORT} {PROBE_PORT}\n");
        let scripts = commands.iter().map(String::as_str).chain([&PROGRAM[1..]]);
        let scripts = scripts.map(|path| (path, &include_bytes!("fake_container.sh")[..]));
        let mut tar = tar::Builder::new(Vec::new());
        for (path, content) in scripts.chain([("stand-in/busybox", &*busybox), ("stand-in/server", server.as_bytes())])
        {
            let mut header = tar::Header::new_ustar();
            header.set_mode(0o755);
            header.set_size(content.len().try_into()?);
            tar.append_data(&mut header, path, content)?;
        }
        Ok(tar.into_inner()?)
    }

    /// Stores the content, and returns its OCI descriptor.
    fn add_blob(&self, kind: &str, content: Vec<u8>) -> Value {
        let digest = format!("sha256:{}", sha256(&content));
        let size = content.len();
        lock(&self.blobs).insert(digest.clone(), content);
        json!({"mediaType": kind, "digest": digest, "size": size})
    }
}

/// Answers 200 to anything, in HTTP or HTTPS.
pub async fn answer_probes(listener: std::net::TcpListener) -> Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let tls = super::https::acceptor(&Authority::generate("stand-in", jiff::Timestamp::now())?, "stand-in")?;
    loop {
        let (stream, _) = listener.accept().await?;
        let tls = tls.clone();
        tokio::spawn(async move {
            let mut first = [0];
            stream.peek(&mut first).await?;
            if first == [TLS_HANDSHAKE] { reply_ok(tls.accept(stream).await?).await } else { reply_ok(stream).await }
        });
    }
}

async fn reply_ok(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> std::io::Result<()> {
    if stream.read(&mut [0; 4096]).await? > 0 {
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nok").await?;
    }
    stream.shutdown().await
}
