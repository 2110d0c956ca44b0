//! Stores backups in S3 or Google Cloud Storage.
//!
//! Credentials come from the node's environment file, the process's environment or the instance identity.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use keelyard_model::node_files::paths;
use keelyard_protocol::backup::archive::DAMAGED;
use keelyard_protocol::checksum::TrailingChecksum;
use keelyard_protocol::files::unless_missing;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path as Key;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::io::AsyncWriteExt;

use super::environment::{options, proxy_settings, settings};
use super::s3_region;

/// The smallest part that S3 takes, and so the memory that an upload needs.
const PART_SIZE: usize = 5 << 20;
/// The default of 30 seconds is too short for a large download.
const REQUEST_TIMEOUT: &str = "10m";

/// An object store. Its methods take whole URLs, so that errors can name them.
pub struct Bucket(Arc<dyn ObjectStore>);

impl Bucket {
    /// Connects to the bucket of a URL, or returns `None` for a path. `aws_region` is the cluster's region, which the
    /// bucket need not be in.
    pub async fn of(url: &str, aws_region: Option<&str>) -> Result<Option<Self>> {
        if url.starts_with('/') {
            return Ok(None);
        }
        let Some((scheme, rest)) = url.split_once("://") else { return Ok(None) };
        let name = rest.split('/').next().unwrap_or_default();
        let is_valid =
            !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter));
        ensure!(is_valid, "a URL for backups starts with the name of a bucket, as in s3://bucket/prefix");
        let read = |file| anyhow::Ok(unless_missing(fs_err::read_to_string(file))?.unwrap_or_default());
        let lines = proxy_settings(&read(paths::PROXY_ENVIRONMENT)?) + &read(paths::BACKUP_ENVIRONMENT)?;
        let settings = settings(&lines);
        Self::connect(scheme, name, aws_region, &settings).await.map(Some)
    }

    async fn connect(
        scheme: &str,
        name: &str,
        aws_region: Option<&str>,
        settings: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let retry = RetryConfig { max_retries: 5, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };
        let store: Arc<dyn ObjectStore> = match scheme {
            "s3" => {
                let builder = s3_region::locate(s3(settings)?, name, aws_region, settings).await;
                Arc::new(builder.with_bucket_name(name).with_retry(retry).build()?)
            }
            "gs" => {
                let mut builder = GoogleCloudStorageBuilder::new();
                for (key, value) in options(settings, "GOOGLE_") {
                    builder = builder.with_config(key, value);
                }
                builder = builder.with_config(GoogleConfigKey::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT);
                Arc::new(builder.with_bucket_name(name).with_retry(retry).build()?)
            }
            _ => bail!("backups cannot be kept at {scheme}://: use a directory, s3:// or gs://"),
        };
        Ok(Self(store))
    }

    /// The names and sizes of the objects directly under `directory`.
    pub async fn list(&self, directory: &str) -> Result<Vec<(String, u64)>> {
        let listing = self.0.list_with_delimiter(Some(&key(directory)?)).await;
        let objects = listing.with_context(|| format!("cannot list {directory}"))?.objects;
        Ok(objects.iter().filter_map(|object| Some((object.location.filename()?.to_owned(), object.size))).collect())
    }

    pub async fn head(&self, url: &str, bytes: u64) -> Result<Vec<u8>> {
        Ok(self.0.get_range(&key(url)?, 0..bytes).await.with_context(|| format!("cannot read {url}"))?.into())
    }

    pub async fn delete(&self, url: &str) -> Result<()> {
        self.0.delete(&key(url)?).await.with_context(|| format!("cannot delete {url}"))
    }

    /// Uploads a backup and reads it back. An object that proves damaged is deleted.
    pub async fn upload_verified(&self, file: &Path, url: &str) -> Result<()> {
        let failed = || format!("cannot upload {url}");
        let mut source = tokio::fs::File::from_std(fs_err::File::open(file)?.into());
        let mut writer = BufWriter::with_capacity(self.0.clone(), key(url)?, PART_SIZE).with_max_concurrency(1);
        if let Err(error) = tokio::io::copy(&mut source, &mut writer).await {
            // Parts that are left behind cost money, but the first error is the one to report.
            let _ = writer.abort().await;
            return Err(error).with_context(failed);
        }
        writer.shutdown().await.with_context(failed)?;
        if !self.download(url, std::io::sink()).await? {
            self.delete(url).await?;
            bail!("{url} was read back, and {DAMAGED}");
        }
        Ok(())
    }

    pub async fn download_verified(&self, url: &str, to: impl Write) -> Result<()> {
        ensure!(self.download(url, to).await?, "cannot use {url}: {DAMAGED}");
        Ok(())
    }

    /// Downloads an object, and returns whether its checksum is valid.
    async fn download(&self, url: &str, mut to: impl Write) -> Result<bool> {
        let failed = || format!("cannot download {url}");
        let mut chunks = self.0.get(&key(url)?).await.with_context(failed)?.into_stream();
        let mut checksum = TrailingChecksum::new();
        while let Some(chunk) = chunks.try_next().await.with_context(failed)? {
            checksum.update(&chunk);
            to.write_all(&chunk).with_context(failed)?;
        }
        Ok(checksum.is_valid())
    }
}

fn key(url: &str) -> Result<Key> {
    Key::parse(url.splitn(4, '/').nth(3).unwrap_or_default()).with_context(|| format!("{url} names no valid object"))
}

/// Configures the S3 client, including some variables of AWS's own tools that object_store does not read.
fn s3(settings: &BTreeMap<String, String>) -> Result<AmazonS3Builder> {
    let variable = |name: &str| settings.get(name).cloned().unwrap_or_default();
    let sources = [
        "AWS_ACCESS_KEY_ID",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    ];
    let has_metadata_service = !variable("AWS_EC2_METADATA_DISABLED").eq_ignore_ascii_case("true");
    let has_other_source = sources.into_iter().any(|name| !variable(name).is_empty());
    ensure!(
        has_metadata_service || has_other_source,
        "there are no credentials for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in {}",
        paths::BACKUP_ENVIRONMENT
    );
    let mut builder = AmazonS3Builder::new();
    for (key, value) in options(settings, "AWS_") {
        builder = builder.with_config(key, value);
    }
    let endpoints = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
    if endpoints.into_iter().any(|name| variable(name).starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    if let Some(endpoint) = settings.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
        builder = builder.with_metadata_endpoint(endpoint.trim_end_matches('/'));
    }
    Ok(builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT))
}

#[cfg(test)]
mod tests {
    use keelyard_testbed::web::{HttpReply, HttpServer};

    use super::*;

    /// Answers as S3 does for a bucket in Ireland: whatever is not signed for there is redirected, to no location.
    fn bucket_in_ireland() -> HttpServer {
        let listing = "<ListBucketResult><Contents><Key>all/one</Key><Size>3</Size>\
                       <LastModified>2026-01-02T03:04:05Z</LastModified></Contents></ListBucketResult>";
        let server = HttpServer::start(move |request| {
            let is_signed_right = request.header("authorization").is_some_and(|text| text.contains("/eu-west-1/s3/"));
            let reply = if is_signed_right { HttpReply::new(200, listing) } else { HttpReply::new(301, "") };
            Some(reply.with_header("x-amz-bucket-region", "eu-west-1"))
        });
        server.unwrap()
    }

    fn settings_for(server: &HttpServer) -> BTreeMap<String, String> {
        let settings =
            [("AWS_ENDPOINT_URL", server.origin()), ("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")];
        settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    #[tokio::test]
    async fn a_bucket_is_found_in_its_own_region_wherever_the_cluster_is() {
        let server = bucket_in_ireland();
        for cluster_region in [None, Some("eu-west-1"), Some("ap-south-1")] {
            let bucket = Bucket::connect("s3", "backups", cluster_region, &settings_for(&server)).await.unwrap();
            assert_eq!(bucket.list("s3://backups/all").await.unwrap(), [("one".to_owned(), 3)]);
        }
    }

    #[tokio::test]
    async fn the_users_own_region_is_taken_as_it_is_and_china_has_its_own_endpoint() {
        let settings = BTreeMap::from([("AWS_REGION".to_owned(), "cn-north-1".to_owned())]);
        let builder = s3_region::locate(s3(&settings).unwrap(), "backups", Some("eu-west-1"), &settings).await;
        let found = [AmazonS3ConfigKey::Region, AmazonS3ConfigKey::Endpoint].map(|key| builder.get_config_value(&key));
        assert_eq!(found.map(Option::unwrap), ["cn-north-1", "https://s3.cn-north-1.amazonaws.com.cn"]);
    }

    #[test]
    fn the_file_of_settings_reaches_the_client() {
        let file = "# keys\nexport AWS_ACCESS_KEY_ID=id\r\nAWS_SECRET_ACCESS_KEY = \"a=b\"\n";
        let builder = s3(&settings(file)).unwrap();
        let value = |key| builder.get_config_value(&key).unwrap();
        assert_eq!([AmazonS3ConfigKey::AccessKeyId, AmazonS3ConfigKey::SecretAccessKey].map(value), ["id", "a=b"]);
    }

    #[test]
    fn the_clusters_proxy_reaches_the_client() {
        let file = proxy_settings("HTTPS_PROXY=http://proxy:3128\nNO_PROXY=localhost,.svc\n") + "AWS_ACCESS_KEY_ID=id";
        let builder = s3(&settings(&file)).unwrap();
        let value = |key| builder.get_config_value(&AmazonS3ConfigKey::Client(key)).unwrap();
        let found = [ClientConfigKey::ProxyUrl, ClientConfigKey::ProxyExcludes].map(value);
        assert_eq!(found, ["http://proxy:3128", "localhost,.svc"]);
    }
}
