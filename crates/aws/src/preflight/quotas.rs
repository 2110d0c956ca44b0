//! The quotas that a cluster meets first: Elastic IP addresses, VPCs and vCPUs.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use keelyard_cloud::{ResourceChanges, ResourceKind};
use keelyard_engine::Resource as _;
use serde::Deserialize;
use serde_json::json;

use crate::api::{Client, best_effort};
use crate::kinds::{AutoScalingGroup, ElasticIp, Instance, Vpc, instance};
use crate::resolve::machine_type;
use crate::{Aws, Resource, Result};

/// A service and a code in Service Quotas.
type QuotaCode = (&'static str, &'static str);

const VPCS: QuotaCode = ("vpc", "L-F678F1CE");
const ON_DEMAND_VCPUS: QuotaCode = ("ec2", "L-1216C47A");
const SPOT_VCPUS: QuotaCode = ("ec2", "L-34B43A08");

/// A number of machines, or a change of that number, for each type.
type Machines = BTreeMap<String, i64>;

struct Usage {
    what: &'static str,
    limit: u64,
    used: u64,
    needed: u64,
}

impl Usage {
    fn problem(&self) -> Option<String> {
        let Self { what, limit, used, needed } = self;
        let is_exceeded = *needed > 0 && used + needed > *limit;
        is_exceeded.then(|| {
            format!(
                "the cluster needs {needed} more {what}, and the account uses {used} of its {limit}; free some, or \
                 raise the quota in Service Quotas"
            )
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AddressReply {
    public_ipv4_pool: Option<String>,
    service_managed: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VpcReply {
    owner_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstanceReply {
    instance_type: String,
    instance_lifecycle: Option<String>,
    #[serde(rename = "instanceState/name")]
    state: String,
    #[serde(rename = "placement/tenancy")]
    tenancy: Option<String>,
}

pub async fn exceeded(aws: &Aws, changes: &ResourceChanges<'_, Aws>) -> Vec<String> {
    let client = &aws.client;
    let created = |kind: &str| changes.created().iter().filter(|resource| resource.key().kind == kind).count() as u64;
    let usages = tokio::join!(
        best_effort(addresses(client, created(ElasticIp::KIND))),
        best_effort(vpcs(client, created(Vpc::KIND))),
        best_effort(vcpus(client, false, machines_added(changes, false))),
        best_effort(vcpus(client, true, machines_added(changes, true))),
    );
    <[_; 4]>::from(usages).into_iter().filter_map(|usage| usage??.problem()).collect()
}

/// The spot or on-demand machines that these changes start, minus those that they terminate.
fn machines_added(changes: &ResourceChanges<'_, Aws>, spot: bool) -> Machines {
    let mut machines = Machines::new();
    let mut add = |machine_type: &str, count: i64| *machines.entry(machine_type.to_owned()).or_default() += count;
    for change in &changes.all {
        let current = change.current.map(|item| &item.outputs);
        match change.resource {
            Resource::Instance(instance) if !spot => {
                add(&instance.machine_type, 1);
                if let Some(former) = current.and_then(|outputs| outputs.get::<Instance>()) {
                    add(&former.resource.machine_type, -i64::from(former.resource.running));
                }
            }
            Resource::AutoScalingGroup(group) => {
                let Some(member) = group.member_type.as_ref().filter(|member| member.spot == spot) else { continue };
                let former = current.and_then(|outputs| outputs.get::<AutoScalingGroup>());
                let former_size = former.map_or(0, |former| former.resource.desired);
                add(&member.machine_type, i64::from(group.desired) - i64::from(former_size));
            }
            _ => {}
        }
    }
    machines
}

/// Whether the type counts towards the quotas for "Standard (A, C, D, H, I, M, R, T, Z)" instances.
fn is_standard(machine_type: &str) -> bool {
    let family = machine_type.split(|letter: char| !letter.is_ascii_alphabetic()).next().unwrap_or_default();
    ["a", "c", "d", "h", "i", "im", "is", "m", "r", "t", "z"].contains(&family)
}

async fn quota(client: &Client, (service, code): QuotaCode) -> Result<u64> {
    let call = client.quotas("GetServiceQuota", json!({"ServiceCode": service, "QuotaCode": code}));
    Ok(call.read::<f64>("Quota/Value").await? as u64)
}

async fn addresses(client: &Client, needed: u64) -> Result<Option<Usage>> {
    if needed == 0 {
        return Ok(None);
    }
    let Some(limit) = crate::resolve::account_attribute(client, "vpc-max-elastic-ips").await? else { return Ok(None) };
    let mut all: Vec<AddressReply> = client.ec2("DescribeAddresses", json!({})).list("addressesSet").await?;
    // The user's own ranges and the addresses of AWS's services do not count.
    all.retain(|own| {
        own.service_managed.is_none() && own.public_ipv4_pool.as_deref().is_none_or(|pool| pool == "amazon")
    });
    Ok(Some(Usage { what: "Elastic IP addresses", limit, used: all.len() as u64, needed }))
}

async fn vpcs(client: &Client, needed: u64) -> Result<Option<Usage>> {
    if needed == 0 {
        return Ok(None);
    }
    let limit = quota(client, VPCS).await?;
    let account = client.account().await?;
    let all: Vec<VpcReply> = client.ec2("DescribeVpcs", json!({"MaxResults": 1000})).list("vpcSet").await?;
    // VPCs that other accounts share with this one do not count.
    let used = all.iter().filter(|vpc| vpc.owner_id == account).count() as u64;
    Ok(Some(Usage { what: "VPCs", limit, used, needed }))
}

async fn vcpus(client: &Client, spot: bool, added: Machines) -> Result<Option<Usage>> {
    if added.values().all(|count| *count <= 0) {
        return Ok(None);
    }
    let limit = quota(client, if spot { SPOT_VCPUS } else { ON_DEMAND_VCPUS }).await?;
    let mut running = Machines::new();
    for reply in instance::list_non_terminated::<InstanceReply>(client, Vec::new()).await? {
        let is_same_market = reply.instance_lifecycle.as_deref() == spot.then_some("spot");
        if is_same_market && instance::is_running(&reply.state) && reply.tenancy.as_deref() != Some("host") {
            *running.entry(reply.instance_type).or_default() += 1;
        }
    }
    let (used, needed) = tokio::try_join!(count_vcpus(client, running), count_vcpus(client, added))?;
    let what = if spot { "vCPUs of standard spot instances" } else { "vCPUs of standard on-demand instances" };
    Ok(Some(Usage { what, limit, used, needed }))
}

/// A sum below zero counts as none.
async fn count_vcpus(client: &Client, mut machines: Machines) -> Result<u64> {
    machines.retain(|name, _| is_standard(name));
    let mut reads = Vec::new();
    for name in machines.keys() {
        reads.push(machine_type::describe(client, name));
    }
    let types = try_join_all(reads).await?;
    let each = types.into_iter().zip(machines.values()).filter_map(|(found, count)| Some(found?.vcpus * count));
    Ok(u64::try_from(each.sum::<i64>()).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_standard_families_count_towards_their_quota() {
        assert_eq!(["t4g.medium", "m7i-flex.large", "im4gn.large"].map(is_standard), [true; 3]);
        assert_eq!(
            ["g5.xlarge", "inf2.xlarge", "mac2.metal", "trn1.2xlarge", "hpc7g.4xlarge"].map(is_standard),
            [false; 5]
        );
    }

    #[test]
    fn a_quota_may_be_used_up_but_not_passed() {
        let problem = |used, needed| Usage { what: "VPCs", limit: 5, used, needed }.problem();
        assert_eq!([problem(3, 2), problem(9, 0)], [None, None]);
        assert!(problem(3, 3).unwrap().starts_with("the cluster needs 3 more VPCs, and the account uses 3 of its 5;"));
    }
}
