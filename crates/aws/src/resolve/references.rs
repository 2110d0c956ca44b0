//! Checks what the spec refers to: policies, security groups, a hosted zone and machine types.

use std::collections::BTreeSet;

use keelyard_engine::ProviderError;
use keelyard_spec::Role;
use serde_json::json;

use super::{account_attribute, machine_type};
use crate::api::{DENIED, best_effort};
use crate::design::OWN_SECURITY_GROUPS;
use crate::kinds::{dns_record, security_group};
use crate::notes::{DnsName, ManagedReferences};
use crate::{Aws, Result};

/// Returns the problems. It makes no call for a spec that names none of these.
pub async fn check(aws: &Aws) -> Result<Vec<String>> {
    let problems = tokio::try_join!(policies(aws), security_groups(aws), hosted_zone(aws), machine_types(aws))?;
    Ok(<[_; 4]>::from(problems).concat())
}

async fn policies(aws: &Aws) -> Result<Vec<String>> {
    let ManagedReferences { attachments, boundaries, .. } = ManagedReferences::of(&aws.spec, &aws.settings);
    let mut arns = boundaries;
    arns.extend(attachments.into_iter().map(|attachment| attachment.arn));
    let mut problems = Vec::new();
    for arn in arns {
        let call = aws.client.iam("GetPolicy", json!({"PolicyArn": arn})).ignore_errors(DENIED);
        match call.blocked_by(&["NoSuchEntity"]).execute().await {
            Err(ProviderError::NotYet { .. }) => {
                problems.push(format!("there is no policy {arn}; create it, or check its ARN"))
            }
            other => other?,
        }
    }
    Ok(problems)
}

async fn security_groups(aws: &Aws) -> Result<Vec<String>> {
    let wanted = &aws.settings.security_groups;
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let found = security_group::list_pre_existing(aws).await?;
    let limit = best_effort(account_attribute(&aws.client, "vpc-max-security-groups-per-interface")).await.flatten();
    let mut problems = Vec::new();
    for role in Role::ALL {
        let ids = BTreeSet::from_iter(wanted.of(*role));
        for id in ids.iter().filter(|id| !found.contains(**id)) {
            problems.push(format!("the VPC has no security group {id}; check `securityGroups`"));
        }
        let total = (OWN_SECURITY_GROUPS + ids.len()) as u64;
        if let Some(limit) = limit.filter(|limit| total > *limit) {
            problems.push(format!(
                "a {role} machine would have {total} security groups, {OWN_SECURITY_GROUPS} of them keelyard's, and \
                 the account allows {limit} on a network interface; list fewer, or raise the quota in Service Quotas"
            ));
        }
    }
    Ok(problems)
}

async fn hosted_zone(aws: &Aws) -> Result<Vec<String>> {
    let Some(DnsName { zone, name }) = DnsName::of(&aws.spec) else { return Ok(Vec::new()) };
    Ok(match dns_record::domain_of(&aws.client, &zone).await? {
        None => vec![format!("there is no hosted zone {zone}; give its id as `apiDNS.zone`")],
        Some(domain) if name == domain || name.ends_with(&format!(".{domain}")) => Vec::new(),
        Some(domain) => vec![format!("{name} is not in the hosted zone {zone}, which is {domain}; check `apiDNS`")],
    })
}

async fn machine_types(aws: &Aws) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for pool in &aws.spec.pools {
        for problem in machine_type::check_extra(&aws.client, pool).await? {
            problems.push(format!("pool {}: {problem}", pool.name));
        }
    }
    Ok(problems)
}
