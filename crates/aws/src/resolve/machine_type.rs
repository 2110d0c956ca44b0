//! Whether a pool's machine types exist and fit it.

use futures::future::try_join_all;
use keelyard_spec::Pool;
use serde::Deserialize;
use serde_json::json;

use super::architecture;
use crate::Result;
use crate::api::{Client, filter};

#[derive(Deserialize)]
pub struct MachineType {
    #[serde(rename = "processorInfo/supportedArchitectures")]
    architectures: Vec<String>,
    #[serde(rename = "vCpuInfo/defaultVCpus")]
    pub vcpus: i64,
}

#[derive(Deserialize)]
struct Offering {
    location: String,
}

/// `None` if the region has no such type.
pub async fn describe(client: &Client, name: &str) -> Result<Option<MachineType>> {
    let call = client.ec2("DescribeInstanceTypes", json!({"InstanceType": [name]}));
    call.ignore_errors(&["InvalidInstanceType"]).first("instanceTypeSet").await
}

fn problem(pool: &Pool, field: &str, name: &str, found: Option<&MachineType>) -> Option<String> {
    match found {
        None => Some(format!("the region has no machine type {name}; choose another `{field}`")),
        Some(found) if found.architectures.iter().any(|own| own == architecture(pool.arch)) => None,
        Some(_) => Some(format!("{name} is not {}; change `arch` or `{field}`", pool.arch)),
    }
}

/// Returns the problems with the pool's `machineType`.
pub async fn check(client: &Client, pool: &Pool) -> Result<Vec<String>> {
    let name = pool.machine_type.as_deref().unwrap_or_default();
    let request = json!({"LocationType": "availability-zone", "Filter": [filter("instance-type", [name])]});
    let offerings = client.ec2("DescribeInstanceTypeOfferings", request).list::<Offering>("instanceTypeOfferingSet");
    let (found, offerings) = tokio::try_join!(describe(client, name), offerings)?;
    let mut problems = Vec::from_iter(problem(pool, "machineType", name, found.as_ref()));
    if found.is_some() {
        for zone in pool.zones.iter().filter(|zone| offerings.iter().all(|offering| offering.location != **zone)) {
            problems.push(format!("{zone} does not offer {name}; choose another `machineType`, or other `zones`"));
        }
    }
    Ok(problems)
}

/// Returns the problems with the pool's `extraMachineTypes`. It is no problem if a zone lacks one of them.
pub async fn check_extra(client: &Client, pool: &Pool) -> Result<Vec<String>> {
    let mut reads = Vec::new();
    for name in &pool.extra_machine_types {
        reads.push(describe(client, name));
    }
    let found = try_join_all(reads).await?;
    let each = pool.extra_machine_types.iter().zip(found);
    Ok(each.filter_map(|(name, found)| problem(pool, "extraMachineTypes", name, found.as_ref())).collect())
}
