//! Decides what the spec leaves open: images, subnets and fixed addresses.

pub mod image;
mod network;

use std::collections::BTreeSet;

use anyhow::anyhow;
use futures::future::try_join_all;
use keelyard_cloud::{Choices, Image};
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
    let settings = |pool: &Pool| json!([Image::asked_by(pool), pool.machine_type, pool.zones, pool.disk]).to_string();
    let is_new = |pool: &&Pool| choices.notes.get(&note::checked(&pool.name)) != Some(&settings(pool));
    let pools =
        Vec::from_iter(aws.spec.pools.iter().filter(|pool| is_new(pool) || !choices.images.contains_key(&pool.name)));
    let mut checks = Vec::new();
    for pool in &pools {
        let pinned = choices.images.get(&pool.name).filter(|image| image.asked == Image::asked_by(pool));
        let image = image::find(aws, pool, pinned.map(|image| image.id.as_str()));
        checks.push(futures::future::try_join(image, check_machine_type(aws, pool)));
    }
    let (outcomes, mut faults) = (try_join_all(checks).await?, Vec::new());
    for (pool, (image, mut own)) in pools.into_iter().zip(outcomes) {
        match image {
            Err(fault) => own.push(fault),
            Ok(image) => {
                choices.notes.insert(note::boot_device(&image.id), image.boot_device);
                choices.images.insert(pool.name.clone(), Image { asked: Image::asked_by(pool), id: image.id });
            }
        }
        choices.notes.insert(note::checked(&pool.name), settings(pool));
        faults.extend(own.into_iter().map(|fault| format!("pool {}: {fault}", pool.name)));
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
