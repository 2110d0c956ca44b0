//! Google Cloud Storage.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use keelyard_engine::StateBucket;
use keelyard_gce::GoogleAccessTokens;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::{CredentialProvider, ObjectStore};

use super::log::LoggingConnector;
use super::settings::{credential_error, options_for, retries, variable};

const ENDPOINT: &str = "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE";

pub struct Gcs {
    pub url: String,
    pub name: String,
}

#[async_trait]
impl StateBucket for Gcs {
    fn url(&self) -> &str {
        &self.url
    }

    fn access_advice(&self) -> &str {
        "check your Google Cloud credentials, and that they have roles/storage.objectUser on the bucket"
    }

    async fn connect(&self) -> Result<Arc<dyn ObjectStore>> {
        let login = Login(GoogleAccessTokens::default());
        login.0.current().await?;
        // gcloud's setting leads to the JSON API, and the XML API is at the root of the same host.
        let endpoint = variable(ENDPOINT).unwrap_or_else(|| "https://storage.googleapis.com".to_owned());
        let (url, options) = options_for(&endpoint, ENDPOINT)?;
        let builder = GoogleCloudStorageBuilder::new().with_base_url(&url.origin().ascii_serialization());
        let builder = builder.with_bucket_name(&self.name).with_client_options(options).with_retry(retries());
        let builder = builder.with_http_connector(LoggingConnector);
        Ok(Arc::new(builder.with_credentials(Arc::new(login)).build()?))
    }
}

struct Login(GoogleAccessTokens);

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Login")
    }
}

#[async_trait]
impl CredentialProvider for Login {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<GcpCredential>> {
        let bearer = self.0.current().await.map_err(|error| credential_error("GCS", error))?;
        Ok(Arc::new(GcpCredential { bearer }))
    }
}
