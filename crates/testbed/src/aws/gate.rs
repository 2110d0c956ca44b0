//! AWS's APIs as machines see them. A request reaches moto only if an instance's role has signed it and allows it.

use anyhow::{Context, Result, ensure};
use keelyard_kube::object::{items, text};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::account::{ACCOUNT, Account};
use super::signature::RequestSignature;
use crate::moto::Moto;
use crate::mutex::lock;
use crate::web::{HttpReply, HttpRequest};

pub fn answer(account: &Account, request: &HttpRequest) -> HttpReply {
    if request.method == "HEAD" && request.header("authorization").is_none() {
        // S3 reveals a bucket's region to anyone, even in a reply that denies access.
        return HttpReply::new(403, "").with_header("x-amz-bucket-region", Moto::REGION);
    }
    let (instance, service) = match signer(account, request) {
        Ok(signer) => signer,
        Err(error) => return forbidden("SignatureDoesNotMatch", &error),
    };
    authorize_and_forward(account, request, &instance, &service)
        .unwrap_or_else(|error| forbidden("AccessDenied", &error))
}

fn forbidden(code: &str, cause: &anyhow::Error) -> HttpReply {
    eprintln!("AWS refuses a machine: {cause:#}");
    let message = quick_xml::escape::escape(format!("{cause:#}"));
    let error = format!("<Error><Type>Sender</Type><Code>{code}</Code><Message>{message}</Message></Error>");
    HttpReply::new(403, format!("<ErrorResponse>{error}</ErrorResponse>"))
}

/// The instance whose credentials signed the request, and the service that it was signed for.
fn signer(account: &Account, request: &HttpRequest) -> Result<(String, String)> {
    let claim = RequestSignature::of(request)?;
    let instances = Vec::from_iter(lock(&account.identities).keys().cloned());
    let instance = instances.into_iter().find(|id| account.credentials(id).key_id == claim.key_id);
    let instance = instance.context("the access key is unknown")?;
    let credentials = account.credentials(&instance);
    let [_, region, service, _] = &claim.scope;
    ensure!(claim.token == credentials.token, "the session token is not this key's");
    ensure!(region == Moto::REGION, "the request is signed for the region {region}");
    claim.verify(request, &credentials.secret, jiff::Timestamp::now())?;
    Ok((instance, service.clone()))
}

fn authorize_and_forward(account: &Account, request: &HttpRequest, instance: &str, service: &str) -> Result<HttpReply> {
    let role = account.role(instance)?;
    let action = format!("{service}:{}", action_of(request));
    if action == "sts:GetCallerIdentity" {
        let result = format!(
            "<Arn>arn:aws:sts::{ACCOUNT}:assumed-role/{role}/{instance}</Arn>\
             <UserId>AROASTANDIN:{instance}</UserId><Account>{ACCOUNT}</Account>"
        );
        let result = format!("<GetCallerIdentityResult>{result}</GetCallerIdentityResult>");
        return Ok(HttpReply::new(200, format!("<GetCallerIdentityResponse>{result}</GetCallerIdentityResponse>")));
    }
    ensure!(is_allowed(account, &role, &action)?, "the role {role} may not {action}");
    account.forward(request)
}

/// The Query protocol names the action in a parameter, the JSON protocol in a header, and S3 not at all.
fn action_of(request: &HttpRequest) -> String {
    let target = request.header("x-amz-target").and_then(|target| target.rsplit('.').next());
    request.parameter("Action").unwrap_or_else(|| target.unwrap_or_else(|| s3_action(request)).to_owned())
}

fn s3_action(request: &HttpRequest) -> &'static str {
    let has = |name| request.parameter(name).is_some();
    match request.method.as_str() {
        "GET" if has("list-type") => "ListBucket",
        "GET" | "HEAD" => "GetObject",
        "DELETE" if has("uploadId") => "AbortMultipartUpload",
        "DELETE" => "DeleteObject",
        _ if has("delete") => "DeleteObject",
        _ => "PutObject",
    }
}

/// Whether one of the role's inline policies allows the action. Resources and conditions are not evaluated.
fn is_allowed(account: &Account, role: &str, action: &str) -> Result<bool> {
    let covers = |pattern: &Value| {
        text(pattern).strip_suffix('*').map_or(text(pattern) == action, |start| action.starts_with(start))
    };
    let allows = |statement: &Value| {
        statement["Effect"] == "Allow" && items(&statement["Action"]).iter().chain([&statement["Action"]]).any(covers)
    };
    for name in account.read("iam", "ListRolePolicies", &[("RoleName", role)])?.texts("*/PolicyNames/member") {
        let policy = account.read("iam", "GetRolePolicy", &[("RoleName", role), ("PolicyName", &name)])?;
        let document: Value = serde_json::from_str(&percent_decode_str(policy.get("*/PolicyDocument")).decode_utf8()?)?;
        if items(&document["Statement"]).iter().any(allows) {
            return Ok(true);
        }
    }
    Ok(false)
}
