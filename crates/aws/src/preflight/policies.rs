//! What the account's policies forbid.

use keelyard_model::cloud::aws_partition;
use serde::Deserialize;
use serde_json::json;

use crate::api::{Client, RestRequest};
use crate::kinds::role;
use crate::{Aws, Result, permissions};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PublicAccessBlock {
    block_public_policy: bool,
    restrict_public_buckets: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Evaluation {
    eval_action_name: String,
    eval_decision: String,
    missing_context_values: Vec<String>,
}

/// The account's setting includes its organization's, and wins over a bucket's own.
pub async fn blocks_public_buckets(client: &Client) -> Result<bool> {
    let account = client.account().await?;
    let request = RestRequest {
        bucket: Some(account.to_owned()),
        path_and_query: "/v20180820/configuration/publicAccessBlock".to_owned(),
        headers: vec![("x-amz-account-id", account.to_owned())],
        ..RestRequest::default()
    };
    let call = client.s3_control("GetAccountPublicAccessBlock", request).ignore_not_found();
    let block = call.read_if_any::<PublicAccessBlock>(".").await?;
    Ok(block.is_some_and(|block| block.block_public_policy || block.restrict_public_buckets))
}

/// The ARN in IAM of the caller's user or role. `None` for the root user and for federated users.
async fn principal(client: &Client) -> Result<Option<String>> {
    let caller = client.caller().await?;
    let resource = caller.arn.rsplit(':').next().unwrap_or_default();
    if resource.starts_with("user/") {
        return Ok(Some(format!("arn:{}:iam::{}:{resource}", aws_partition(client.region()), caller.account)));
    }
    let Some(name) = resource.strip_prefix("assumed-role/").and_then(|rest| rest.split('/').next()) else {
        return Ok(None);
    };
    // A session's ARN lacks its role's path.
    let roles = role::list_named(client, name).await?;
    Ok(roles.into_iter().find(|role| role.role_name == name).map(|role| role.arn))
}

/// Those of the spec's actions that IAM's simulator denies, unless it lacked a value to decide on.
pub async fn denied_actions(aws: &Aws) -> Result<Vec<String>> {
    let Some(principal) = principal(&aws.client).await? else { return Ok(Vec::new()) };
    let region = json!({
        "ContextKeyName": "aws:RequestedRegion",
        "ContextKeyType": "string",
        "ContextKeyValues": [aws.settings.region],
    });
    let request = json!({
        "PolicySourceArn": principal,
        "ActionNames": permissions::unscoped_actions(&aws.spec),
        "ContextEntries": [region],
        "MaxItems": 1000,
    });
    let mut results: Vec<Evaluation> =
        aws.client.iam("SimulatePrincipalPolicy", request).list("EvaluationResults").await?;
    results.retain(|result| result.eval_decision != "allowed" && result.missing_context_values.is_empty());
    Ok(results.into_iter().map(|result| result.eval_action_name).collect())
}
