//! Finds what a quota or a policy would refuse, before anything is created.
//!
//! Each check needs a permission that nothing else does, so a check that fails to run is skipped.

mod policies;
mod quotas;

use anyhow::ensure;
use keelyard_cloud::{ResourceChanges, ResourceKind};
use keelyard_engine::Resource as _;

use crate::api::best_effort;
use crate::kinds::{Bucket, InstanceProfile, bucket};
use crate::{Aws, Resource};

const PUBLIC_ACCESS_BLOCKED: &str = "S3 Block Public Access is on for the account or its organization, so IAM cannot \
     read the discovery documents that `irsa` needs; switch off its two settings for bucket policies, or set `irsa: false`";

fn has_kind(resources: &[&Resource], kind: &str) -> bool {
    resources.iter().any(|resource| resource.key().kind == kind)
}

/// Refuses the changes if AWS would, even once what they replace is gone.
pub async fn check(aws: &Aws, changes: &ResourceChanges<'_, Aws>) -> anyhow::Result<()> {
    let created = changes.created();
    let (mut problems, for_bucket) = tokio::join!(quotas::exceeded(aws, changes), check_bucket(aws, &created));
    problems.extend(for_bucket);
    ensure!(problems.is_empty(), "AWS would refuse these changes in {}:\n{}", aws.settings.region, problems.join("\n"));
    Ok(())
}

async fn check_bucket(aws: &Aws, new: &[&Resource]) -> Vec<String> {
    let mut problems = Vec::new();
    if !has_kind(new, Bucket::KIND) {
        return problems;
    }
    if best_effort(policies::blocks_public_buckets(&aws.client)).await == Some(true) {
        problems.push(PUBLIC_ACCESS_BLOCKED.to_owned());
    }
    if best_effort(bucket::is_foreign(aws)).await == Some(true) {
        problems.push(format!(
            "`irsa` needs the bucket {}, which is another account's, or which you may not read; compare your \
             permissions with `keelyard explain permissions`, or set `irsa: false`",
            aws.names().discovery_bucket()
        ));
    }
    problems
}

pub async fn warnings(aws: &Aws, new: &[&Resource]) -> Vec<String> {
    let mut warnings = Vec::new();
    let has_bucket = aws.settings.irsa && !has_kind(new, Bucket::KIND);
    if has_bucket && best_effort(policies::blocks_public_buckets(&aws.client)).await == Some(true) {
        warnings.push(PUBLIC_ACCESS_BLOCKED.to_owned());
    }
    // Only a cluster's first apply creates instance profiles.
    if has_kind(new, InstanceProfile::KIND) {
        let denied = best_effort(policies::denied_actions(aws)).await.unwrap_or_default();
        if !denied.is_empty() {
            warnings.push(format!(
                "IAM's policy simulator denies you {}; unless your policy allows that on narrower resources, `apply` \
                 may stop half-way. `keelyard explain permissions` prints the policy that it needs",
                denied.join(", ")
            ));
        }
    }
    warnings
}
