//! A proxy between pods and GCE's metadata server, which conceals the instance's identity and settings from them.

mod policy;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
pub use policy::{DenyReason, sanitize_request};
use reqwest::{Client, Url};
use tokio::net::TcpListener;

/// The server checks `host` against DNS rebinding, and builds its redirects from it.
const FORWARDED_HEADERS: [&str; 4] = ["accept", "host", "metadata-flavor", "user-agent"];
const HOP_BY_HOP: [&str; 5] = ["connection", "keep-alive", "trailer", "transfer-encoding", "upgrade"];

#[derive(Clone)]
struct Upstream {
    client: Client,
    origin: String,
}

pub async fn run(listen: SocketAddr, upstream: &str) -> Result<()> {
    let proxy = router(upstream)?;
    let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    Ok(axum::serve(listener, proxy).await?)
}

pub fn router(upstream: &str) -> Result<Router> {
    let invalid = || format!("the upstream `{upstream}` is not of the form http://HOST or http://HOST:PORT");
    let url = Url::parse(upstream).with_context(invalid)?;
    let origin = url.origin().ascii_serialization();
    ensure!(url.scheme() == "http" && url.as_str() == format!("{origin}/"), invalid());
    // The response has no timeout, because with `wait_for_change` it may take hours. A redirect goes back to the pod,
    // whose next request is checked like any other.
    let client = Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
    let client = client.connect_timeout(Duration::from_secs(5)).build()?;
    Ok(Router::new().fallback(handle).with_state(Upstream { client, origin }))
}

async fn handle(State(upstream): State<Upstream>, request: Request) -> Response {
    let (request, _) = request.into_parts();
    let target = match allowed(&request.method, &request.uri, &request.headers) {
        Ok(target) => target,
        Err(reason) => return (StatusCode::FORBIDDEN, format!("{reason}\n")).into_response(),
    };
    let mut forwarded = upstream.client.request(request.method, format!("{}{target}", upstream.origin));
    for (name, value) in request.headers.iter().filter(|(name, _)| FORWARDED_HEADERS.contains(&name.as_str())) {
        forwarded = forwarded.header(name, value);
    }
    match forwarded.send().await {
        Ok(reply) => {
            let status = reply.status();
            let mut headers = reply.headers().clone();
            for name in HOP_BY_HOP {
                headers.remove(name);
            }
            (status, headers, Body::from_stream(reply.bytes_stream())).into_response()
        }
        Err(error) => {
            eprintln!("{:#}", anyhow::Error::from(error.without_url()).context("the metadata server does not answer"));
            (StatusCode::BAD_GATEWAY, "the metadata server does not answer\n").into_response()
        }
    }
}

fn allowed(method: &Method, uri: &Uri, headers: &HeaderMap) -> Result<String, DenyReason> {
    if !matches!(*method, Method::GET | Method::HEAD) {
        return Err(DenyReason::Method);
    }
    if headers.contains_key("x-forwarded-for") || headers.contains_key(header::FORWARDED) {
        return Err(DenyReason::Forwarded);
    }
    sanitize_request(uri.path(), uri.query())
}
