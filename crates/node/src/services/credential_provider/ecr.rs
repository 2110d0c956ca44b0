//! Amazon ECR. A login is for one region, and works with each registry there that the instance's role may read.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::Deserialize;

use super::{Environment, Login};
use crate::cloud::aws::{Ec2Instance, configured_endpoint, domain};
use crate::cloud::http::send;

const HEADERS: [(&str, &str); 2] = [
    ("content-type", "application/x-amz-json-1.1"),
    ("x-amz-target", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken"),
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    authorization_data: Vec<Authorization>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Authorization {
    /// `user:password`, in base64.
    authorization_token: String,
    /// The token's expiry, in seconds since the epoch.
    expires_at: f64,
}

pub async fn login(registry: &str, environment: &Environment) -> Result<Login> {
    let (region, endpoint) = api_of(registry).with_context(|| format!("{registry:?} is not an ECR registry"))?;
    let endpoint = configured_endpoint("ecr", environment).unwrap_or(endpoint);
    let request =
        Ec2Instance::new(region, environment)?.signed_post("ecr", &endpoint, &HEADERS, "{}".to_owned()).await?;
    let reply = send("ECR", request).await?.success().context("cannot log in to ECR with the instance's role")?;
    parse(&reply, Timestamp::now()).context("ECR's response contains no login")
}

/// The region of a registry, and the endpoint that issues its logins.
fn api_of(registry: &str) -> Option<(&str, String)> {
    let labels: Vec<&str> = registry.split('.').collect();
    let (account, service, region) = match labels[..] {
        [account, "dkr", "ecr", region, "amazonaws", "com"]
        | [account, "dkr", "ecr", region, "amazonaws", "com", "cn"]
        | [account, "dkr-ecr", region, "on", "aws"] => (account, "api.ecr", region),
        [account, "dkr", "ecr-fips", region, "amazonaws", "com"] => (account, "api.ecr-fips", region),
        _ => return None,
    };
    let is_account = account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit());
    let is_region = !region.is_empty() && region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    (is_account && is_region).then(|| (region, format!("https://{service}.{region}.{}", domain(region))))
}

/// Parses ECR's response. It returns no error, because a parser's message might quote the token.
fn parse(reply: &str, now: Timestamp) -> Option<Login> {
    let reply: Reply = serde_json::from_str(reply).ok()?;
    let authorization = reply.authorization_data.first()?;
    let decoded = String::from_utf8(BASE64_STANDARD.decode(&authorization.authorization_token).ok()?).ok()?;
    let (username, password) = decoded.split_once(':')?;
    let seconds_left = authorization.expires_at - now.as_second() as f64;
    let valid_for = Duration::try_from_secs_f64(seconds_left).unwrap_or_default();
    Some(Login { username: username.to_owned(), password: password.to_owned(), valid_for })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_is_asked_for_in_the_registrys_own_region() {
        for (registry, endpoint) in [
            ("123456789012.dkr.ecr.eu-west-1.amazonaws.com", "https://api.ecr.eu-west-1.amazonaws.com"),
            ("123456789012.dkr-ecr.eu-west-1.on.aws", "https://api.ecr.eu-west-1.amazonaws.com"),
            ("123456789012.dkr.ecr.cn-north-1.amazonaws.com.cn", "https://api.ecr.cn-north-1.amazonaws.com.cn"),
            ("123456789012.dkr.ecr-fips.us-east-2.amazonaws.com", "https://api.ecr-fips.us-east-2.amazonaws.com"),
        ] {
            assert_eq!(api_of(registry).unwrap().1, endpoint);
        }
        for other in
            ["public.ecr.aws", "shop.dkr.ecr.eu-west-1.amazonaws.com", "123456789012.dkr.ecr.a.example.com", ""]
        {
            assert_eq!(api_of(other), None, "{other}");
        }
    }
}
