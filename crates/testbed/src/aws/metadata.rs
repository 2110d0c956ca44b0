//! The instance metadata service, with as much as a client needs to get a role's credentials.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, put};
use axum::{Extension, Router};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::account::Account;
use crate::cloud::Instance;
use crate::moto::Moto;
use crate::mutex::lock;

const TOKEN: &str = "x-aws-ec2-metadata-token";
const LIFETIME: &str = "x-aws-ec2-metadata-token-ttl-seconds";

pub fn router(account: Arc<Account>) -> Router {
    Router::new()
        .route("/latest/api/token", put(token))
        .route("/latest/meta-data/{*path}", get(item))
        .with_state(account)
}

async fn token(
    State(account): State<Arc<Account>>,
    Extension(caller): Extension<Instance>,
    headers: HeaderMap,
) -> Result<([(&'static str, String); 1], String), StatusCode> {
    let seconds = headers.get(LIFETIME).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    let seconds = seconds.filter(|seconds| (1..=21600).contains(seconds)).ok_or(StatusCode::BAD_REQUEST)?;
    Ok(([(LIFETIME, seconds.to_string())], account.secret(&caller.id, TOKEN)))
}

async fn item(
    State(account): State<Arc<Account>>,
    Extension(caller): Extension<Instance>,
    Path(path): Path<String>,
    headers: HeaderMap,
) -> Result<String, StatusCode> {
    let needs_token = lock(&account.identities).get(&caller.id).is_none_or(|identity| identity.needs_token);
    if headers.get(TOKEN).map_or(needs_token, |token| *token != account.secret(&caller.id, TOKEN)) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let Some(role_path) = path.strip_prefix("iam/security-credentials") else {
        return match path.as_str() {
            "instance-id" => Ok(caller.id),
            "local-hostname" => Ok(caller.hostname),
            "local-ipv4" => Ok(caller.address.to_string()),
            "placement/availability-zone" => caller.zone.ok_or(StatusCode::NOT_FOUND),
            "placement/region" => Ok(Moto::REGION.into()),
            _ => Err(StatusCode::NOT_FOUND),
        };
    };
    let credentials = account.credentials(&caller.id);
    let role = tokio::task::spawn_blocking(move || account.role(&caller.id).ok()).await;
    let role = role.ok().flatten().ok_or(StatusCode::NOT_FOUND)?;
    let time = |hours| (Timestamp::now() + SignedDuration::from_hours(hours)).strftime("%FT%TZ").to_string();
    match role_path.trim_start_matches('/') {
        "" => Ok(role),
        name if name == role => Ok(json!({
            "Code": "Success", "Type": "AWS-HMAC", "LastUpdated": time(0), "Expiration": time(6),
            "AccessKeyId": credentials.key_id, "SecretAccessKey": credentials.secret, "Token": credentials.token,
        })
        .to_string()),
        _ => Err(StatusCode::NOT_FOUND),
    }
}
