//! The service's HTTP routes. Only `join` authenticates its caller.

use std::io::SeekFrom;
use std::net::SocketAddr;

use anyhow::Result;
use axum::body::{Body, HttpBody, to_bytes};
use axum::http::header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Json, Response};
use hyper::body::Incoming;
use keelyard_model::user_data::LOADER;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::time::timeout;

use super::{JoinService, READ_TIMEOUT};
use crate::join::{JoinError, JoinOffer, JoinRequest};

/// The limit is several times the size of a session token and two signing requests.
const MAX_BODY_BYTES: usize = 32 << 10;
const CHUNK_BYTES: usize = 256 << 10;

fn not_found(what: &str) -> Response {
    (StatusCode::NOT_FOUND, format!("there is no such {what}")).into_response()
}

impl JoinService {
    pub(super) async fn handle(&self, request: Request<Incoming>, peer: SocketAddr) -> Response {
        match self.route(request).await {
            Ok(response) => response,
            Err(JoinError::Denied(reason)) => {
                eprintln!("refused {}: {reason}", peer.ip());
                (StatusCode::FORBIDDEN, reason).into_response()
            }
            Err(JoinError::Internal(error)) => {
                eprintln!("cannot serve {}: {error:#}", peer.ip());
                let message = "the join service failed; see its journal on the control plane for the cause";
                (StatusCode::SERVICE_UNAVAILABLE, message).into_response()
            }
        }
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response, JoinError> {
        let (head, body) = request.into_parts();
        let parts: Vec<_> = head.uri.path().split('/').skip(1).collect();
        let (cluster, pool, endpoint) = match (head.method.as_str(), parts.as_slice()) {
            ("GET", ["healthz"]) => return Ok("ok".into_response()),
            ("GET", ["v1", "loader"]) => return Ok(LOADER.into_response()),
            ("GET", ["v1", "blobs", sha256]) => {
                let range = head.headers.get(RANGE).and_then(|range| range.to_str().ok());
                return Ok(self.blob(sha256, range).await?);
            }
            (_, ["v1", "clusters", cluster, "pools", pool, endpoint]) => (*cluster, *pool, *endpoint),
            _ => return Ok(not_found("path")),
        };
        let offer = JoinOffer::read(&self.config.offer)?;
        let pool_offer = match offer.pools.get(pool) {
            Some(pool_offer) if cluster == self.config.cluster_id => pool_offer,
            _ => return Ok(not_found("cluster or pool")),
        };
        Ok(match (head.method.as_str(), endpoint) {
            ("GET", "program") => pool_offer.node_binary.clone().into_response(),
            ("GET", "cloud") => Json(&self.config.cloud).into_response(),
            ("POST", "join") => match read_join_request(body).await {
                Ok(request) => Json(self.admit(&request, &offer, pool, pool_offer).await?).into_response(),
                Err(rejection) => rejection.into_response(),
            },
            _ => not_found("path"),
        })
    }

    /// Serves a blob by its digest. Only an authenticated worker learns any digest but that of `keelyard-node`. The
    /// only supported form of the `Range` header is `bytes=N-`.
    async fn blob(&self, sha256: &str, range: Option<&str>) -> Result<Response> {
        if !JoinOffer::read(&self.config.offer)?.blobs().contains(sha256) {
            return Ok(not_found("blob"));
        }
        let mut file = tokio::fs::File::from_std(fs_err::File::open(self.config.store.join(sha256))?.into());
        let size = file.metadata().await?.len();
        let start = range.and_then(|range| range.strip_prefix("bytes=")?.strip_suffix('-')?.parse::<u64>().ok());
        let mut response = Response::builder();
        if let Some(start) = start {
            if start >= size {
                return Ok(StatusCode::RANGE_NOT_SATISFIABLE.into_response());
            }
            file.seek(SeekFrom::Start(start)).await?;
            let range = format!("bytes {start}-{}/{size}", size - 1);
            response = response.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, range);
        }
        let chunks = futures::stream::try_unfold(file, async |mut file| {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            let length = file.read_buf(&mut chunk).await?;
            std::io::Result::Ok((length > 0).then_some((chunk, file)))
        });
        Ok(response.header(CONTENT_LENGTH, size - start.unwrap_or(0)).body(Body::from_stream(chunks))?)
    }
}

async fn read_join_request(body: Incoming) -> Result<JoinRequest, (StatusCode, String)> {
    let limit = format!("the limit of {} KiB", MAX_BODY_BYTES >> 10);
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err((StatusCode::PAYLOAD_TOO_LARGE, format!("the request is over {limit}")));
    }
    let bytes = timeout(READ_TIMEOUT, to_bytes(Body::new(body), MAX_BODY_BYTES))
        .await
        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, format!("the request took over {} s", READ_TIMEOUT.as_secs())))?
        .map_err(|_| (StatusCode::BAD_REQUEST, format!("the request is truncated, or over {limit}")))?;
    // serde's error message is left out, because it may quote a token.
    serde_json::from_slice(&bytes).map_err(|error| {
        let position = format!("line {}, column {}", error.line(), error.column());
        (StatusCode::BAD_REQUEST, format!("the body is not a valid join request: see {position}"))
    })
}
