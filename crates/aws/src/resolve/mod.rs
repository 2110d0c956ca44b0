//! Looks up what the spec leaves open, such as images, subnets and fixed addresses, and checks what it names.

pub mod image;
pub mod machine_type;
mod network;
mod references;

use anyhow::anyhow;
use futures::future::{try_join, try_join_all};
use keelyard_cloud::{CloudChoices, EquivalentPools};
use keelyard_spec::Arch;
use serde::Deserialize;
use serde_json::json;

use crate::api::Client;
use crate::kinds::dns_record;
use crate::notes::{self, DnsName, ManagedReferences};
use crate::{Aws, Result};

pub async fn run(aws: &Aws, choices: &mut CloudChoices) -> Result<()> {
    aws.check_account(choices).await?;
    choices.set(&notes::ACCOUNT, aws.client.account().await?.to_owned())?;
    let (mut problems, of_references) = tokio::try_join!(check_pools(aws, choices), references::check(aws))?;
    problems.extend(of_references);
    if !network::resolve_offline(aws, choices)? {
        problems.extend(network::resolve_in_pre_existing_vpc(aws, choices).await?);
    }
    if !problems.is_empty() {
        return Err(anyhow!("the spec cannot work in {}:\n{}", aws.settings.region, problems.join("\n")).into());
    }
    choices.set(&notes::MANAGED, still_managed(aws).await?)?;
    Ok(())
}

/// Returns false if a pre-existing VPC must be read first.
pub fn offline(aws: &Aws, choices: &mut CloudChoices) -> anyhow::Result<bool> {
    choices.set(&notes::MANAGED, ManagedReferences::clone(&aws.managed()))?;
    network::resolve_offline(aws, choices)
}

/// Forgets a former DNS name once its record is gone, since each costs every plan a call.
async fn still_managed(aws: &Aws) -> Result<ManagedReferences> {
    let mut managed = ManagedReferences::clone(&aws.managed());
    let present = DnsName::of(&aws.spec);
    for name in managed.dns_names.clone() {
        if present.as_ref() != Some(&name) {
            let record = dns_record::describe(aws, name.clone()).await?;
            if !record.is_some_and(|record| record.is_own()) {
                managed.dns_names.remove(&name);
            }
        }
    }
    Ok(managed)
}

fn architecture(arch: Arch) -> &'static str {
    if arch == Arch::Arm64 { "arm64" } else { "x86_64" }
}

/// One of the limits that EC2 itself reports.
pub async fn account_attribute(client: &Client, name: &str) -> Result<Option<u64>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Reply {
        attribute_name: String,
        #[serde(rename = "attributeValueSet/item/attributeValue")]
        value: Option<String>,
    }

    let all: Vec<Reply> = client.ec2("DescribeAccountAttributes", json!({})).list("accountAttributeSet").await?;
    Ok(all.into_iter().find(|reply| reply.attribute_name == name).and_then(|reply| reply.value?.parse().ok()))
}

/// Checks the pools whose settings are new, and returns their problems.
async fn check_pools(aws: &Aws, choices: &mut CloudChoices) -> Result<Vec<String>> {
    let unchecked = choices.unchecked_pools(&aws.spec);
    let mut checks = Vec::new();
    for EquivalentPools { pools, image } in &unchecked {
        let image = image::find(&aws.client, pools[0], image.as_deref());
        checks.push(try_join(image, machine_type::check(&aws.client, pools[0])));
    }
    let answers = try_join_all(checks).await?;
    let mut problems = Vec::new();
    for (EquivalentPools { pools, .. }, (image, mut pool_problems)) in unchecked.iter().zip(answers) {
        match image {
            Err(problem) => pool_problems.push(problem),
            Ok(image) => {
                choices.set(&notes::BOOT_DEVICES.of(&image.id), image.boot_device)?;
                for pool in pools {
                    choices.mark_checked(pool, &image.id);
                }
            }
        }
        for pool in pools {
            problems.extend(pool_problems.iter().map(|problem| format!("pool {}: {problem}", pool.name)));
        }
    }
    Ok(problems)
}
