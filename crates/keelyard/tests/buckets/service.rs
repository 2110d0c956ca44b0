//! An object store behind a proxy, in which a test can intercept requests.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use keelyard_engine::{StateBucket, StateStore};
use keelyard_testbed::moto::Moto;
use keelyard_testbed::web::{HttpReply, HttpRequest, HttpServer};
use object_store::aws::AmazonS3Builder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ClientOptions, ObjectStore};
use percent_encoding::percent_decode_str;
use serde_json::json;

use crate::chapters::Chapters;

pub const BUCKET: &str = "state-bucket";
/// The bearer token that the fake Cloud Storage accepts.
pub const TOKEN: &str = "good-token";
const PREFIX: &str = "team/prod";

/// Gets each request, and a function that forwards it. If it returns `None`, the connection is closed without a reply.
type Interceptor = Box<dyn FnMut(&HttpRequest, &dyn Fn(&HttpRequest) -> HttpReply) -> Option<HttpReply> + Send>;

pub struct Service {
    pub scheme: &'static str,
    upstream: String,
    proxy: HttpServer,
    interceptor: Arc<Mutex<Interceptor>>,
}

impl Service {
    pub fn new(scheme: &'static str, upstream: &str) -> Self {
        let interceptor = Arc::new(Mutex::new(Box::new(pass_on) as Interceptor));
        let shared = interceptor.clone();
        let origin = upstream.to_owned();
        // One request at a time: moto does not test a condition and write in one step, as S3 does.
        let answer = move |request| shared.lock().unwrap()(&request, &|request| request.send(&origin).unwrap());
        Self { scheme, upstream: upstream.into(), proxy: HttpServer::start(answer).unwrap(), interceptor }
    }

    pub fn origin(&self) -> &str {
        self.proxy.origin()
    }

    pub fn url(&self) -> String {
        format!("{}://{BUCKET}/{PREFIX}", self.scheme)
    }

    pub fn intercept(
        &self,
        with: impl FnMut(&HttpRequest, &dyn Fn(&HttpRequest) -> HttpReply) -> Option<HttpReply> + Send + 'static,
    ) {
        *self.interceptor.lock().unwrap() = Box::new(with);
    }

    pub fn stop_intercepting(&self) {
        self.intercept(pass_on);
    }

    /// Runs a chapter of a test, with no interceptor left over from one that has failed.
    pub fn chapter(&self, chapters: &Chapters, title: &str, checks: impl FnOnce()) {
        self.interceptor.clear_poison();
        self.stop_intercepting();
        chapters.run(title, checks);
    }

    /// A new client of the bucket, as another keelyard process would have.
    pub fn store(&self) -> StateStore {
        StateStore::in_bucket(Box::new(Direct { url: self.url(), origin: self.origin().into() })).unwrap()
    }

    pub fn environment(&self) -> Vec<(String, String)> {
        let mut all = vec![("KEELYARD_STATE".to_owned(), self.url())];
        all.extend(Moto::env_at(self.origin()));
        all.push(("CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE".into(), format!("{}/storage/v1/", self.origin())));
        all.extend(
            [("CLOUDSDK_AUTH_ACCESS_TOKEN", TOKEN), ("NO_GCE_CHECK", "true")].map(|(k, v)| (k.into(), v.into())),
        );
        all
    }

    /// A request for a file such as `demo/lock`.
    pub fn request(&self, method: &str, file: &str) -> HttpRequest {
        let signature = "AWS4-HMAC-SHA256 Credential=dummy/20250101/us-east-1/s3/aws4_request, Signature=0".to_owned();
        let login = if self.scheme == "s3" { signature } else { format!("Bearer {TOKEN}") };
        HttpRequest::new(method, format!("/{BUCKET}/{PREFIX}/{file}")).with_header("authorization", &login)
    }

    pub fn has(&self, file: &str) -> bool {
        self.request("GET", file).send(&self.upstream).unwrap().status == 200
    }

    pub fn put(&self, file: &str, content: &str) {
        self.request("PUT", file).with_body(content).send(&self.upstream).unwrap().ok().unwrap();
    }

    /// Writes the lock of a holder on another machine, replacing any other lock.
    pub fn write_foreign_lock(&self, cluster: &str) {
        let process = json!({"boot": "another", "pidNamespace": 1, "started": 1});
        let holder = json!({
            "user": "ops", "host": "far.example", "pid": 7, "command": "apply", "since": "2026-01-01T00:00:00Z",
            "process": process,
        });
        self.put(&format!("{cluster}/lock"), &json!({"version": 1, "data": holder}).to_string());
    }
}

fn pass_on(request: &HttpRequest, pass: &dyn Fn(&HttpRequest) -> HttpReply) -> Option<HttpReply> {
    Some(pass(request))
}

pub fn is_put_of(request: &HttpRequest, file: &str) -> bool {
    request.method == "PUT" && percent_decode_str(request.path()).decode_utf8_lossy().ends_with(file)
}

/// An error as both clouds format it. S3 quotes the request, with its session token, when a signature is wrong.
pub fn error(status: u16, code: &str) -> HttpReply {
    let quoted = "<CanonicalRequest>x-amz-security-token:hush</CanonicalRequest>";
    HttpReply::new(status, format!("<Error><Code>{code}</Code><Message>The cloud says no.</Message>{quoted}</Error>"))
}

struct Direct {
    url: String,
    origin: String,
}

#[async_trait]
impl StateBucket for Direct {
    fn url(&self) -> &str {
        &self.url
    }

    fn access_advice(&self) -> &str {
        "ask for access"
    }

    async fn connect(&self) -> anyhow::Result<Arc<dyn ObjectStore>> {
        let options = ClientOptions::new().with_allow_http(true);
        if self.url.starts_with("gs") {
            let builder = GoogleCloudStorageBuilder::new().with_base_url(&self.origin).with_bearer_token(TOKEN);
            return Ok(Arc::new(builder.with_bucket_name(BUCKET).with_client_options(options).build()?));
        }
        let builder = AmazonS3Builder::new().with_endpoint(&self.origin).with_disable_bulk_delete(true);
        let builder = builder.with_access_key_id("dummy").with_secret_access_key("dummy");
        Ok(Arc::new(builder.with_bucket_name(BUCKET).with_client_options(options).build()?))
    }
}
