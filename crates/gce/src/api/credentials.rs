//! Application default credentials, found where gcloud finds them. `google-cloud-auth` turns them into tokens.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use google_cloud_auth::credentials::service_account::AccessSpecifier;
use google_cloud_auth::credentials::{
    AccessTokenCredentials, external_account, external_account_authorized_user, impersonated, mds, service_account,
    user_account,
};
use google_cloud_auth::errors::CredentialsError;
use keelyard_poll::Poller;
use serde_json::Value;
use tokio::sync::Mutex;

pub const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
pub const LOG_IN: &str = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a \
                          key file or CLOUDSDK_AUTH_ACCESS_TOKEN to a token";

/// The pauses between the attempts add up to 13 s.
const MAX_ATTEMPTS: u32 = 8;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Token {
    pub text: String,
    /// The project whose quota a person's calls count against.
    pub quota_project: Option<String>,
}

/// A source of access tokens, which caches its token and renews it before it expires.
struct Login {
    source: AccessTokenCredentials,
    /// Where the credentials came from, for error messages.
    origin: String,
    quota_project: Option<String>,
}

#[derive(Default)]
pub struct Credentials(Mutex<Option<Login>>);

impl Credentials {
    pub async fn token(&self) -> Result<Token> {
        if let Some(text) = token_from_environment()? {
            return Ok(Token { text: text.trim().to_owned(), quota_project: None });
        }
        let mut cached = self.0.lock().await;
        let mut poller = Poller::exponential(Duration::from_millis(100), 2.0, Duration::MAX);
        let mut attempt = 0;
        loop {
            attempt += 1;
            // The library also caches a login's last failure, so a login that has failed is dropped.
            let login = match cached.take() {
                Some(login) => login,
                None => find_login()?,
            };
            let context = format!("cannot log in to Google Cloud with {}; {LOG_IN}", login.origin);
            let result = tokio::time::timeout(LOGIN_TIMEOUT, login.source.access_token()).await;
            match result.with_context(|| context.clone())? {
                Ok(access) => {
                    let token = Token { text: access.token, quota_project: login.quota_project.clone() };
                    *cached = Some(login);
                    return Ok(token);
                }
                Err(error) if error.is_transient() && attempt < MAX_ATTEMPTS => {
                    tracing::info!("retrying the login to Google Cloud");
                    poller.wait().await;
                }
                Err(error) => return Err(anyhow!("{}", cause_of(error)).context(context)),
            }
        }
    }
}

/// The library wraps the cause in several layers that only say whether another attempt could succeed.
fn cause_of(error: CredentialsError) -> String {
    let error = anyhow::Error::from(error);
    let mut causes = Vec::new();
    for layer in error.chain() {
        if layer.is::<CredentialsError>() {
            causes.clear();
        }
        causes.push(layer.to_string());
    }
    let text = causes.join(": ");
    text.replace(" and future attempts will not succeed", "").replace(" but future attempts may succeed", "")
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// A token file is read on each call, since another program may renew it.
fn token_from_environment() -> Result<Option<String>> {
    match variable("CLOUDSDK_AUTH_ACCESS_TOKEN").or_else(|| variable("GOOGLE_OAUTH_ACCESS_TOKEN")) {
        Some(token) => Ok(Some(token)),
        None => Ok(variable("CLOUDSDK_AUTH_ACCESS_TOKEN_FILE").map(fs_err::read_to_string).transpose()?),
    }
}

/// The library's own search knows neither `CLOUDSDK_CONFIG` nor when to leave the metadata server alone.
fn find_login() -> Result<Login> {
    let gcloud = variable("CLOUDSDK_CONFIG").or_else(|| Some(format!("{}/.config/gcloud", variable("HOME")?)));
    let default_path = gcloud.map(|directory| Path::new(&directory).join("application_default_credentials.json"));
    let named = variable("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from);
    match named.or(default_path.filter(|path| path.exists())) {
        Some(path) => from_file(&path).with_context(|| format!("cannot use the credentials in {}", path.display())),
        None => from_metadata_server(),
    }
}

fn from_file(path: &Path) -> Result<Login> {
    // serde's error is left out, since it may quote a private key.
    let file: Value = serde_json::from_slice(&fs_err::read(path)?).map_err(|_| anyhow!("it is not JSON"))?;
    let quota_project = file["quota_project_id"].as_str().map(str::to_owned);
    let kind = file["type"].as_str().context("`type` is missing")?.to_owned();
    let source = match kind.as_str() {
        "authorized_user" => user_account::Builder::new(file).build_access_token_credentials(),
        "service_account" => service_account::Builder::new(file)
            .with_access_specifier(AccessSpecifier::from_scopes([SCOPE]))
            .build_access_token_credentials(),
        "impersonated_service_account" => impersonated::Builder::new(file).build_access_token_credentials(),
        "external_account" => external_account::Builder::new(file).build_access_token_credentials(),
        "external_account_authorized_user" => {
            external_account_authorized_user::Builder::new(file).build_access_token_credentials()
        }
        other => bail!(
            "credentials of type `{other}` are not supported; set CLOUDSDK_AUTH_ACCESS_TOKEN to what \
             `gcloud auth application-default print-access-token` prints"
        ),
    };
    Ok(Login { source: source?, origin: path.display().to_string(), quota_project })
}

fn from_metadata_server() -> Result<Login> {
    let is_set_to = |name: &str, word: &str| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    let no_credentials = || anyhow!("there are no credentials for Google Cloud; {LOG_IN}");
    if is_set_to("NO_GCE_CHECK", "true") || is_set_to("CLOUDSDK_CORE_CHECK_GCE_METADATA", "false") {
        return Err(no_credentials());
    }
    // Only a machine whose firmware names Google is likely to have a metadata server.
    let is_on_gce = std::fs::read_to_string("/sys/class/dmi/id/product_name").is_ok_and(|name| name.contains("Google"));
    let host = variable("GCE_METADATA_HOST").or(is_on_gce.then(|| "metadata.google.internal".to_owned()));
    let builder = mds::Builder::default().with_endpoint(format!("http://{}", host.ok_or_else(no_credentials)?));
    let source = builder.build_access_token_credentials()?;
    Ok(Login { source, origin: "the metadata server".to_owned(), quota_project: None })
}
