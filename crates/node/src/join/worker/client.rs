//! The client of the join service. It trusts only servers that the join CA has signed.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{self, SHA256};
use keelyard_model::user_data::JOIN_SERVER_NAME;
use keelyard_protocol::checksum::Tee;
use reqwest::header::RANGE;
use reqwest::redirect::Policy;
use reqwest::{Certificate, RequestBuilder, Response, StatusCode};

use crate::join::{InstanceIdentityProvider, JoinClaim, JoinRequest, JoinResponse};

pub(super) const EXECUTABLE: u32 = 0o555;
/// This is longer than the service may take to admit a worker.
const READ_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_ATTEMPTS_WITHOUT_PROGRESS: u32 = 5;

pub struct JoinClient {
    http: reqwest::Client,
    endpoint: String,
    base: String,
    cluster_id: String,
    pool: String,
}

impl JoinClient {
    /// `endpoint` is `host:port`.
    pub async fn new(ca_pem: &[u8], endpoint: &str, cluster_id: &str, pool: &str) -> Result<Self> {
        let resolved = tokio::net::lookup_host(endpoint).await.with_context(|| format!("cannot resolve {endpoint}"))?;
        let addresses: Vec<_> = resolved.collect();
        let port = addresses.first().with_context(|| format!("{endpoint} has no address"))?.port();
        let authorities = Certificate::from_pem_bundle(ca_pem).unwrap_or_default();
        ensure!(!authorities.is_empty(), "the join CA's file holds no certificate");
        let builder = reqwest::Client::builder().no_proxy().redirect(Policy::none()).tls_certs_only(authorities);
        let builder = builder.connect_timeout(Duration::from_secs(15)).read_timeout(READ_TIMEOUT);
        Ok(Self {
            http: builder.resolve_to_addrs(JOIN_SERVER_NAME, &addresses).build()?,
            endpoint: endpoint.to_owned(),
            base: format!("https://{JOIN_SERVER_NAME}:{port}/v1"),
            cluster_id: cluster_id.to_owned(),
            pool: pool.to_owned(),
        })
    }

    pub fn binding(&self, claim: &JoinClaim) -> String {
        claim.binding(&self.cluster_id, &self.pool)
    }

    pub async fn cloud(&self) -> Result<InstanceIdentityProvider> {
        Ok(self.send(self.http.get(self.pool_url("cloud"))).await?.json().await?)
    }

    pub async fn join(&self, request: &JoinRequest) -> Result<JoinResponse> {
        let response = self.send(self.http.post(self.pool_url("join")).json(request)).await?;
        let body = response.bytes().await?;
        // serde's error message is left out, because it may quote a password.
        serde_json::from_slice(&body).ok().context("cannot parse the join service's response")
    }

    /// Downloads a blob to `store/<sha256>`. It resumes the download of an earlier attempt.
    pub async fn download(&self, sha256: &str, store: &Path) -> Result<()> {
        let path = store.join(sha256);
        let partial = store.join(format!(".{sha256}.partial"));
        if path.exists() {
            return Ok(());
        }
        let mut file = fs_err::OpenOptions::new().create(true).append(true).open(&partial)?;
        let mut attempts_without_progress = 0;
        let mut length = file.metadata()?.len();
        while let Err(error) = self.fetch_from(length, sha256, &mut file).await {
            let before = std::mem::replace(&mut length, file.metadata()?.len());
            attempts_without_progress = if length > before { 0 } else { attempts_without_progress + 1 };
            if attempts_without_progress == MAX_ATTEMPTS_WITHOUT_PROGRESS {
                return Err(error.context(format!("cannot download {sha256}")));
            }
            tokio::time::sleep(Duration::from_millis(200) * attempts_without_progress).await;
        }
        let mut hashed = Tee { inner: io::sink(), observer: digest::Context::new(&SHA256) };
        io::copy(&mut io::BufReader::with_capacity(1 << 20, fs_err::File::open(&partial)?), &mut hashed)?;
        if hex::encode(hashed.observer.finish()) != sha256 {
            fs_err::remove_file(&partial)?;
            bail!("the downloaded file does not have the digest {sha256}");
        }
        file.set_permissions(Permissions::from_mode(EXECUTABLE))?;
        file.sync_all()?;
        Ok(fs_err::rename(partial, path)?)
    }

    async fn fetch_from(&self, start: u64, sha256: &str, to: &mut impl Write) -> Result<()> {
        let request = self.http.get(format!("{}/blobs/{sha256}", self.base)).header(RANGE, format!("bytes={start}-"));
        let mut response = self.send(request).await?;
        while response.status() == StatusCode::PARTIAL_CONTENT
            && let Some(chunk) = response.chunk().await?
        {
            to.write_all(&chunk)?;
        }
        Ok(())
    }

    fn pool_url(&self, path: &str) -> String {
        format!("{}/clusters/{}/pools/{}/{path}", self.base, self.cluster_id, self.pool)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let service = format!("the join service at {}", self.endpoint);
        let response = request.send().await.map_err(reqwest::Error::without_url);
        let response = response.with_context(|| format!("{service} does not answer"))?;
        match response.status() {
            // "Range not satisfiable" means that nothing is left to download.
            status if status.is_success() || status == StatusCode::RANGE_NOT_SATISFIABLE => Ok(response),
            status => bail!("{service} returned {status}: {}", response.text().await.unwrap_or_default()),
        }
    }
}
