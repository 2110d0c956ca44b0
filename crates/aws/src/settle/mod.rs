//! Decides what the spec leaves open: images, subnets and fixed addresses.

pub mod image;
mod network;

use std::collections::BTreeSet;

use anyhow::anyhow;
use futures::future::try_join_all;
use keelyard_cloud::{Alike, Choices};
use keelyard_spec::{Arch, Pool};
use serde_json::json;

pub use self::network::without_asking;
use crate::client::filter;
use crate::layout::note;
use crate::{Aws, Result};

pub async fn run(aws: &Aws, choices: &mut Choices) -> Result<()> {
    aws.check_account(choices).await?;
    choices.notes.insert(note::ACCOUNT.to_owned(), aws.client.account().await?.to_owned());
    let mut faults = check_pools(aws, choices).await?;
    if !without_asking(aws, choices)? {
        faults.extend(network::in_lent_vpc(aws, choices).await?);
    }
    match faults.as_slice() {
        [] => Ok(()),
        _ => Err(anyhow!("the spec cannot work in {}:\n{}", aws.settings.region, faults.join("\n")).into()),
    }
}

pub fn architecture(arch: Arch) -> &'static str {
    if arch == Arch::Arm64 { "arm64" } else { "x86_64" }
}

/// Only those whose settings are new.
async fn check_pools(aws: &Aws, choices: &mut Choices) -> Result<Vec<String>> {
    let (unchecked, mut checks, mut faults) = (choices.unchecked(&aws.spec), Vec::new(), Vec::new());
    for Alike { pools, image } in &unchecked {
        let image = image::find(aws, pools[0], image.as_deref());
        checks.push(futures::future::try_join(image, check_machine_type(aws, pools[0])));
    }
    for (Alike { pools, .. }, (image, mut own)) in unchecked.iter().zip(try_join_all(checks).await?) {
        match image {
            Err(fault) => own.push(fault),
            Ok(image) => {
                choices.notes.insert(note::boot_device(&image.id), image.boot_device);
                pools.iter().for_each(|pool| choices.approve(pool, &image.id));
            }
        }
        for pool in pools {
            faults.extend(own.iter().map(|fault| format!("pool {}: {fault}", pool.name)));
        }
    }
    Ok(faults)
}

async fn check_machine_type(aws: &Aws, pool: &Pool) -> Result<Vec<String>> {
    let name = pool.machine_type.as_deref().unwrap_or_default();
    let kinds =
        aws.client.ec2("DescribeInstanceTypes", json!({"InstanceType": [name]})).unless(&["InvalidInstanceType"]);
    let request = json!({"LocationType": "availability-zone", "Filter": [filter("instance-type", [name])]});
    let offers = aws.client.ec2("DescribeInstanceTypeOfferings", request).list("instanceTypeOfferingSet");
    let (kinds, offers) = tokio::try_join!(kinds.list("instanceTypeSet"), offers)?;
    let Some(kind) = kinds.first() else {
        return Ok(vec![format!("the region has no machine type {name}; choose another `machineType`")]);
    };
    let mut faults = Vec::new();
    if !kind.texts("processorInfo/supportedArchitectures").any(|one| one == architecture(pool.arch)) {
        faults.push(format!("{name} is not {}; change `arch` or `machineType`", pool.arch));
    }
    let offered = BTreeSet::from_iter(offers.iter().map(|offer| offer.text("location")));
    for zone in pool.zones.iter().filter(|zone| !offered.contains(zone.as_str())) {
        faults.push(format!("{zone} does not offer {name}; choose another `machineType`, or other `zones`"));
    }
    Ok(faults)
}
