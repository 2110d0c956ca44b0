//! The bucket operations that state needs, with errors that name the fix.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use object_store::path::Path;
use object_store::{Error, ListResult, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use serde::Deserialize;
use tokio::sync::OnceCell;

/// A bucket and prefix in one cloud's object storage.
#[async_trait]
pub trait StateBucket: Send + Sync {
    /// The URL with the prefix, such as `s3://bucket/prefix`.
    fn url(&self) -> &str;

    /// What to do when the cloud denies access.
    fn access_advice(&self) -> &str;

    /// Creates a client for the whole bucket. This is called on first use.
    async fn connect(&self) -> Result<Arc<dyn ObjectStore>>;
}

pub(super) struct BucketClient {
    bucket: Box<dyn StateBucket>,
    prefix: Path,
    client: OnceCell<Arc<dyn ObjectStore>>,
}

pub(super) struct StoredObject {
    pub bytes: Vec<u8>,
    pub version: UpdateVersion,
}

/// How often a conditional write is sent while its result is unknown.
const MAX_WRITE_ATTEMPTS: usize = 3;

impl BucketClient {
    pub fn new(bucket: Box<dyn StateBucket>) -> Result<Self> {
        let url = bucket.url();
        let prefix = Path::parse(url.splitn(4, '/').nth(3).unwrap_or_default())
            .map_err(|_| anyhow!("{url} cannot hold state; write its prefix without `//`, `.` and `..`"))?;
        Ok(Self { bucket, prefix, client: OnceCell::new() })
    }

    pub fn address(&self, cluster: &str, file: &str) -> String {
        format!("{}/{cluster}/{file}", self.bucket.url())
    }

    pub async fn directories(&self) -> Result<Vec<String>> {
        let directories = self.list(self.prefix.clone()).await?.common_prefixes;
        Ok(directories.iter().filter_map(|directory| directory.filename().map(str::to_owned)).collect())
    }

    pub async fn files(&self, cluster: &str) -> Result<Vec<String>> {
        let objects = self.list(self.prefix.clone().join(cluster)).await?.objects;
        Ok(objects.iter().filter_map(|object| object.location.filename().map(str::to_owned)).collect())
    }

    pub async fn get(&self, cluster: &str, file: &str) -> Result<Option<StoredObject>> {
        let client = self.client().await?;
        let get = async {
            let object = client.get(&self.path(cluster, file)).await?;
            let version = UpdateVersion { e_tag: object.meta.e_tag.clone(), version: object.meta.version.clone() };
            Ok::<_, Error>(StoredObject { bytes: object.bytes().await?.into(), version })
        };
        match get.await {
            Ok(stored) => Ok(Some(stored)),
            Err(error) if is_missing_object(&error) => Ok(None),
            Err(error) => Err(self.explain(&error).context(format!("cannot read {}", self.address(cluster, file)))),
        }
    }

    /// Writes the file if it still has the version `expected`, where `None` means that it must not exist. Returns the
    /// new version, or `None` if another writer changed the file first.
    pub async fn compare_and_swap(
        &self,
        cluster: &str,
        file: &str,
        expected: Option<UpdateVersion>,
        bytes: Vec<u8>,
    ) -> Result<Option<UpdateVersion>> {
        let client = self.client().await?;
        let path = self.path(cluster, file);
        let mut attempts = 0;
        loop {
            let mode = expected.clone().map_or(PutMode::Create, PutMode::Update);
            let error = match client.put_opts(&path, bytes.clone().into(), mode.into()).await {
                Ok(written) => return Ok(Some(written.into())),
                Err(error) => error,
            };
            attempts += 1;
            // The write may have succeeded although its response was lost. A retry then fails its precondition, so read
            // the file to find out.
            match self.get(cluster, file).await? {
                Some(stored) if stored.bytes == bytes => return Ok(Some(stored.version)),
                stored if stored.as_ref().map(|stored| &stored.version) != expected.as_ref() => return Ok(None),
                _ if attempts < MAX_WRITE_ATTEMPTS && !is_access_denied(&error) => {}
                _ => return Err(self.explain(&error).context(format!("cannot write {}", self.address(cluster, file)))),
            }
        }
    }

    pub async fn delete(&self, cluster: &str, file: &str) -> Result<()> {
        match self.client().await?.delete(&self.path(cluster, file)).await {
            Err(error) if !is_missing_object(&error) => {
                Err(self.explain(&error).context(format!("cannot delete {}", self.address(cluster, file))))
            }
            _ => Ok(()),
        }
    }

    async fn list(&self, directory: Path) -> Result<ListResult> {
        let listing = self.client().await?.list_with_delimiter(Some(&directory)).await;
        listing.map_err(|error| self.explain(&error).context(format!("cannot list {}", self.bucket.url())))
    }

    async fn client(&self) -> Result<&Arc<dyn ObjectStore>> {
        let client = self.client.get_or_try_init(|| self.bucket.connect()).await;
        client.with_context(|| format!("cannot use the state in {}", self.bucket.url()))
    }

    fn path(&self, cluster: &str, file: &str) -> Path {
        self.prefix.clone().join(cluster).join(file)
    }

    /// Keeps only the code and the message of the cloud's response, because the rest may quote the session token.
    fn explain(&self, error: &Error) -> anyhow::Error {
        let cause = match ErrorResponse::quoted_in(error) {
            Some(response) if response.code == NO_SUCH_BUCKET => {
                return anyhow!("the bucket does not exist; create it, or correct `state`");
            }
            Some(ErrorResponse { code, message }) => {
                format!("{} ({code})", message.as_deref().unwrap_or("refused").trim_end_matches('.'))
            }
            None => error.to_string().split(ERROR_TAG).next().unwrap_or_default().to_owned(),
        };
        if is_access_denied(error) { anyhow!("{cause}; {}", self.bucket.access_advice()) } else { anyhow!(cause) }
    }
}

const ERROR_TAG: &str = "<Error";
const NO_SUCH_BUCKET: &str = "NoSuchBucket";

/// The XML body with which S3 and GCS refuse a request.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ErrorResponse {
    code: String,
    message: Option<String>,
}

impl ErrorResponse {
    /// `object_store` offers the body only as the end of its error's text.
    fn quoted_in(error: &Error) -> Option<Self> {
        let text = error.to_string();
        quick_xml::de::from_str(&text[text.find(ERROR_TAG)?..]).ok()
    }
}

fn is_missing_object(error: &Error) -> bool {
    matches!(error, Error::NotFound { .. })
        && ErrorResponse::quoted_in(error).is_none_or(|response| response.code != NO_SUCH_BUCKET)
}

fn is_access_denied(error: &Error) -> bool {
    // The codes are needed because a failed listing has no error kind, and S3 reports an expired token as a bad
    // request.
    const CODES: [&str; 6] = [
        "AccessDenied",
        "AuthenticationRequired",
        "ExpiredToken",
        "InvalidAccessKeyId",
        "InvalidToken",
        "SignatureDoesNotMatch",
    ];
    matches!(error, Error::PermissionDenied { .. } | Error::Unauthenticated { .. })
        || ErrorResponse::quoted_in(error).is_some_and(|response| CODES.contains(&response.code.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn not_found(body: &str) -> Error {
        let source = format!("GET http://127.0.0.1/b?a=1&b=2: 404 Not Found: <?xml version=\"1.0\"?>\n{body}");
        Error::NotFound { path: "state".to_owned(), source: source.into() }
    }

    #[test]
    fn the_code_and_message_are_read_from_the_quoted_response() {
        let error = not_found("<Error><Code>NoSuchKey</Code><Message>It&apos;s gone.</Message><Key>a</Key></Error>\n");
        let response = ErrorResponse::quoted_in(&error).unwrap();
        assert_eq!(response.code, "NoSuchKey");
        assert_eq!(response.message.as_deref(), Some("It's gone."));
        assert!(is_missing_object(&error));
    }

    #[test]
    fn a_missing_bucket_is_not_a_missing_object() {
        assert!(!is_missing_object(&not_found("<Error xmlns=\"s3\"><Code>NoSuchBucket</Code></Error>")));
        assert!(is_missing_object(&not_found("")));
    }
}
