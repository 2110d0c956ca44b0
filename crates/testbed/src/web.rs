//! HTTP on loopback, for tests that do not want to be asynchronous.

use std::collections::btree_map::{BTreeMap, Entry};
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, mpsc};

use anyhow::{Context, Result, ensure};
use axum::body::{Body, to_bytes};
use axum::http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::Response;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: String,
    /// The path with its query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct HttpReply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl HttpRequest {
    pub fn new(method: &str, target: impl Into<String>) -> Self {
        Self { method: method.into(), target: target.into(), headers: HeaderMap::new(), body: Vec::new() }
    }

    pub fn with_header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, header_value(value));
        self
    }

    pub fn with_body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// A parameter of the query, or of a form in the body.
    pub fn parameter(&self, name: &str) -> Option<String> {
        let query = self.target.split_once('?').map_or("", |(_, query)| query);
        let is_form = self.header("content-type").is_some_and(|kind| kind.contains("x-www-form-urlencoded"));
        let form: &[u8] = if is_form { &self.body } else { &[] };
        let mut pairs = [query.as_bytes(), form].into_iter().flat_map(url::form_urlencoded::parse);
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    /// Sends the request to an origin such as `http://127.0.0.1:5000`, and waits for the reply.
    pub fn send(&self, origin: &str) -> Result<HttpReply> {
        static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
            let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
            builder.redirect(reqwest::redirect::Policy::none()).build()
        });
        let url = format!("{origin}{}", self.target);
        let request = CLIENT.as_ref()?.request(self.method.parse()?, &url);
        let request = request.headers(without_framing(self.headers.clone())).body(self.body.clone());
        let exchange = async move {
            let response = request.send().await?;
            let status = response.status().as_u16();
            let headers = response.headers().clone();
            anyhow::Ok(HttpReply { status, headers, body: response.bytes().await?.into() })
        };
        let (sender, receiver) = mpsc::channel();
        runtime()?.spawn(async move { sender.send(exchange.await).is_ok() });
        receiver.recv()?.with_context(|| format!("{} {url} got no reply", self.method))
    }
}

impl HttpReply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: HeaderMap::new(), body: body.into() }
    }

    pub fn with_header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.insert(name, header_value(value));
        self
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body, or an error if the status is not 2xx.
    pub fn ok(self) -> Result<String> {
        ensure!((200..300).contains(&self.status), "HTTP {}: {}", self.status, self.text());
        Ok(self.text())
    }
}

/// Serves on a free port of loopback until it is dropped.
pub struct HttpServer {
    origin: String,
    task: JoinHandle<std::io::Result<()>>,
}

impl HttpServer {
    /// `answer` may block, and runs to completion even if the client disconnects. If it returns `None`, the connection
    /// is closed without a reply.
    pub fn start(answer: impl Fn(HttpRequest) -> Option<HttpReply> + Send + Sync + 'static) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let origin = format!("http://{}", listener.local_addr()?);
        let router = router(answer);
        let task =
            runtime()?.spawn(async move { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await });
        Ok(Self { origin, task })
    }

    /// The server's origin, such as `http://127.0.0.1:5000`.
    pub fn origin(&self) -> &str {
        &self.origin
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Like [`HttpServer::start`], for a listener of the caller's own.
pub fn router(answer: impl Fn(HttpRequest) -> Option<HttpReply> + Send + Sync + 'static) -> axum::Router {
    let answer = Arc::new(answer);
    axum::Router::new().fallback(move |request| respond(answer.clone(), request))
}

async fn respond<F>(answer: Arc<F>, request: axum::extract::Request) -> Response
where
    F: Fn(HttpRequest) -> Option<HttpReply> + Send + Sync + 'static,
{
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else { hang_up() };
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str()).to_owned();
    let is_head = head.method == "HEAD";
    let request = HttpRequest { method: head.method.to_string(), target, headers: head.headers, body: body.into() };
    let Ok(Some(reply)) = tokio::task::spawn_blocking(move || answer(request)).await else { hang_up() };
    let mut response = Response::new(Body::from(reply.body));
    *response.status_mut() = StatusCode::from_u16(reply.status).unwrap_or(StatusCode::BAD_GATEWAY);
    *response.headers_mut() = if is_head { reply.headers } else { without_framing(reply.headers) };
    response
}

/// Aborts the connection's task, which closes its socket. Unlike a panic, it prints nothing.
fn hang_up() -> ! {
    std::panic::resume_unwind(Box::new(()))
}

/// These headers describe one hop's transfer, and a body may have changed on its way.
fn without_framing(mut headers: HeaderMap) -> HeaderMap {
    let framing: [HeaderName; 4] = [CONNECTION, CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING];
    for name in framing {
        headers.remove(name);
    }
    headers
}

fn header_value(text: &str) -> HeaderValue {
    HeaderValue::from_str(text).expect("a header is one line of text")
}

/// The runtime for this thread's network namespace. Each has its own, since a socket is created in the namespace of the
/// runtime's threads.
fn runtime() -> Result<Handle> {
    static RUNTIMES: Mutex<BTreeMap<PathBuf, Runtime>> = Mutex::new(BTreeMap::new());
    let mut runtimes = crate::mutex::lock(&RUNTIMES);
    let runtime = match runtimes.entry(fs_err::read_link("/proc/thread-self/ns/net")?) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(Builder::new_multi_thread().worker_threads(1).enable_all().build()?),
    };
    Ok(runtime.handle().clone())
}
