//! What only the cloud can tell: images, free addresses, and whether the spec can work there.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, anyhow};
use futures::future::try_join_all;
use ipnet::Ipv4Net;
use keelyard_cloud::{Choices, Slot};
use keelyard_engine::Failure;
use keelyard_spec::{Arch, Os, Pool};
use serde_json::{Value, json};

use crate::Gce;
use crate::api::unless_missing;
use crate::json::{items, link, name_in, number, text};

/// Keys of [`Choices::notes`].
const INTERNAL_ADDRESS: &str = "internalAddress";
/// There if a gateway of the user's covers the subnet. Google allows no second one.
pub const NAT_IS_LENT: &str = "natIsLent";

pub fn internal_address(choices: &Choices) -> Result<Ipv4Addr> {
    let noted = choices.notes.get(INTERNAL_ADDRESS).and_then(|address| address.parse().ok());
    noted.context("the internal load balancer has no address")
}

pub fn family(os: Os, arch: Arch) -> String {
    let (project, family, amd64) = match os {
        Os::Debian => ("debian-cloud", "debian-13", ""),
        Os::Ubuntu => ("ubuntu-os-cloud", "ubuntu-2404-lts", "-amd64"),
        Os::Flatcar => ("kinvolk-public", "flatcar-stable", ""),
        Os::FedoraCoreos => ("fedora-coreos-cloud", "fedora-coreos-stable", ""),
    };
    format!("projects/{project}/global/images/family/{family}{}", if arch == Arch::Arm64 { "-arm64" } else { amd64 })
}

/// Where to look a pool's `image` up.
pub fn image_path(own_project: &str, image: &str) -> Option<String> {
    let partial = link(&json!(image));
    let steps: Vec<&str> = partial.split('/').collect();
    let (project, rest) = match &steps[..] {
        ["projects", project, "global", "images", rest @ ..] => (*project, rest),
        ["global", "images", rest @ ..] | rest @ (["family", _] | [_]) => (own_project, rest),
        [project, rest @ ..] => (*project, rest),
        [] => return None,
    };
    let is_plain = |step: &&str| {
        step.starts_with(|c: char| c.is_ascii_lowercase())
            && step.chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c))
    };
    let is_valid = matches!(rest, [_] | ["family", _]) && rest.iter().chain([&project]).all(is_plain);
    is_valid.then(|| format!("projects/{project}/global/images/{}", rest.join("/")))
}

fn has_other_arch(item: &Value, pool: &Pool) -> bool {
    item["architecture"] == if pool.arch == Arch::Arm64 { "X86_64" } else { "ARM64" }
}

impl Gce {
    pub(crate) async fn settled(&self, mut choices: Choices) -> Result<Choices, Failure> {
        let mut faults = Vec::new();
        let unchecked = choices.unchecked(&self.spec);
        let checks: Vec<_> =
            unchecked.iter().map(|alike| self.check_pool(alike.pools[0], alike.image.clone())).collect();
        for (alike, (image, own_faults)) in unchecked.iter().zip(try_join_all(checks).await?) {
            for pool in &alike.pools {
                faults.extend(own_faults.iter().map(|fault| format!("pool {}: {fault}", pool.name)));
                choices.approve(pool, &image);
            }
        }

        let range = self.spec.network.node_cidr.context("the spec has no network.nodeCIDR")?;
        let is_new = !choices.notes.contains_key(INTERNAL_ADDRESS);
        if is_new && self.home.settings.network.is_some() {
            faults.extend(self.check_lent_network(range).await?);
            if self.has_lent_nat().await? {
                choices.notes.insert(NAT_IS_LENT.to_owned(), "true".to_owned());
            }
        }
        if !faults.is_empty() {
            return Err(anyhow!(
                "the spec cannot work in project {}:\n{}",
                self.home.settings.project,
                faults.join("\n")
            )
            .into());
        }
        if is_new || !choices.lacking(&self.spec, true).is_empty() {
            let taken = if is_new && self.home.settings.subnet.is_none() { [].into() } else { self.taken().await? };
            self.give_addresses(&mut choices, range, taken)?;
        }
        Ok(choices)
    }

    /// False, with nothing changed, if a lent network must be read first.
    pub(crate) fn settle_without_asking(&self, choices: &mut Choices) -> Result<bool> {
        let is_settled = choices.notes.contains_key(INTERNAL_ADDRESS) && choices.lacking(&self.spec, true).is_empty();
        if self.home.settings.network.is_some() {
            return Ok(is_settled);
        }
        let range = self.spec.network.node_cidr.context("the spec has no network.nodeCIDR")?;
        self.give_addresses(choices, range, BTreeSet::new()).map(|()| true)
    }

    /// From the top of the range down, since Google gives workers theirs from the bottom up.
    fn give_addresses(&self, choices: &mut Choices, range: Ipv4Net, mut taken: BTreeSet<Ipv4Addr>) -> Result<()> {
        taken.extend(choices.slots.iter().map(|slot| slot.address).chain(internal_address(choices)));
        // Google keeps two at each end.
        let usable = u32::from(range.network()).saturating_add(2)..u32::from(range.broadcast()).saturating_sub(1);
        let mut free = usable.rev().map(Ipv4Addr::from).filter(|address| !taken.contains(address));
        let mut next = || free.next().with_context(|| format!("{range} has no free address left"));
        if !choices.notes.contains_key(INTERNAL_ADDRESS) {
            choices.notes.insert(INTERNAL_ADDRESS.to_owned(), next()?.to_string());
        }
        for node in choices.lacking(&self.spec, true) {
            let zone = self.spec.pool(&node.pool).and_then(|pool| choices.next_zone(pool));
            choices.slots.push(Slot { name: self.home.name(&node.name), node, zone, address: next()? });
        }
        Ok(())
    }

    /// The addresses of the subnet that anybody uses or has reserved.
    async fn taken(&self) -> Result<BTreeSet<Ipv4Addr>, Failure> {
        let [addresses, rules] = ["addresses", "forwardingRules"].map(|kind| self.home.regional(kind));
        let (instances, addresses, rules) = tokio::try_join!(
            self.instances_in_brief(None),
            self.api.list(&addresses, None),
            self.api.list(&rules, None)
        )?;
        let subnet = self.home.subnet();
        let is_inside = |item: &&Value| name_in(&item["subnetwork"]) == subnet;
        let interfaces = instances.iter().flat_map(|instance| items(&instance["networkInterfaces"]));
        let users = interfaces.chain(&addresses).chain(&rules).filter(is_inside);
        let used = users.flat_map(|item| ["networkIP", "address", "IPAddress"].map(|field| text(&item[field])));
        Ok(used.filter_map(|address| address.parse().ok()).collect())
    }

    /// The pool's image, and its faults.
    async fn check_pool(&self, pool: &Pool, chosen: Option<String>) -> Result<(String, Vec<String>), Failure> {
        let mut faults = Vec::new();
        let machine_type = pool.machine_type.as_deref().unwrap_or_default();
        let disk_type = pool.disk.as_ref().and_then(|disk| disk.kind.as_deref()).unwrap_or_default();
        for zone in &pool.zones {
            for (kinds, name) in [("machineTypes", machine_type), ("diskTypes", disk_type)] {
                match unless_missing(self.api.get(&self.home.zonal(zone, &format!("{kinds}/{name}"))).await)? {
                    None => faults.push(format!("{zone} does not offer {name}; choose another type or zone")),
                    Some(found) if has_other_arch(&found, pool) => {
                        faults.push(format!("{name} is not {}; change `arch` or `machineType`", pool.arch));
                    }
                    Some(_) => {}
                }
            }
        }
        faults.dedup();

        let asked = chosen.or(pool.image.clone()).unwrap_or_else(|| family(pool.os, pool.arch));
        let found = match image_path(&self.home.settings.project, &asked) {
            Some(path) => unless_missing(self.api.get(&path).await)?,
            None => None,
        };
        let Some(image) = found else {
            faults
                .push(format!("there is no image {asked}; set `image` to NAME, PROJECT/NAME or PROJECT/family/FAMILY"));
            return Ok((asked, faults));
        };
        if has_other_arch(&image, pool) {
            faults.push(format!("the image {asked} is not {}; change `arch` or `image`", pool.arch));
        }
        let least = number(&image["diskSizeGb"]).unwrap_or_default();
        if pool.disk.as_ref().is_some_and(|disk| disk.size_gb < least) {
            faults.push(format!("the image {asked} needs {least} GiB; raise `disk.sizeGB`"));
        }
        Ok((link(&image["selfLink"]), faults))
    }

    async fn check_lent_network(&self, range: Ipv4Net) -> Result<Vec<String>, Failure> {
        let (network, home) = (self.home.network(), &self.home);
        if unless_missing(self.api.get(&home.network_link(&network)).await)?.is_none() {
            return Ok(vec![format!("there is no network {network}; make it, or leave `network` out")]);
        }
        if let Some(name) = &home.settings.subnet {
            let subnet = unless_missing(self.api.get(&home.subnet_link(name)).await)?;
            let fault = match subnet.filter(|subnet| name_in(&subnet["network"]) == network) {
                None => Some(format!(
                    "{network} has no subnet {name} in {}; make it, or leave `subnet` out",
                    home.settings.region
                )),
                Some(subnet) => (subnet["ipCidrRange"] != range.to_string()).then(|| {
                    format!(
                        "the subnet {name} has the range {}; set network.nodeCIDR to that",
                        text(&subnet["ipCidrRange"])
                    )
                }),
            };
            return Ok(Vec::from_iter(fault));
        }
        let subnets = self.api.list(&home.regional("subnetworks"), None).await?;
        let others = subnets.iter().filter(|subnet| name_in(&subnet["network"]) == network && !self.owns(subnet));
        let overlap = |subnet: &Value| {
            let other: Ipv4Net = subnet["ipCidrRange"].as_str()?.parse().ok()?;
            let name = text(&subnet["name"]);
            let fault = format!("{range} overlaps the subnet {name} ({other}); set network.nodeCIDR to a free range");
            (other.contains(&range) || range.contains(&other)).then_some(fault)
        };
        Ok(others.filter_map(overlap).collect())
    }

    async fn has_lent_nat(&self) -> Result<bool, Failure> {
        let routers = self.api.list(&self.home.regional("routers"), None).await?;
        let (network, subnet) = (self.home.network(), self.home.subnet());
        let routers = routers.iter().filter(|router| name_in(&router["network"]) == network && !self.owns(router));
        Ok(routers.flat_map(|router| items(&router["nats"])).filter(|nat| nat["type"] != "PRIVATE").any(|nat| {
            text(&nat["sourceSubnetworkIpRangesToNat"]).starts_with("ALL_SUBNETWORKS")
                || items(&nat["subnetworks"]).any(|one| name_in(&one["name"]) == subnet)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_name_an_image_means_the_same() {
        let full = "https://www.googleapis.com/compute/v1/projects/own/global/images/gold";
        for image in ["gold", "own/gold", "global/images/gold", "projects/own/global/images/gold", full] {
            assert_eq!(image_path("own", image).unwrap(), "projects/own/global/images/gold");
        }
        assert_eq!(image_path("own", "family/gold").unwrap(), "projects/own/global/images/family/gold");
        assert_eq!(image_path("own", "shop/family/gold").unwrap(), "projects/shop/global/images/family/gold");
        for image in ["", "a/b/c", "../gold", "gold?x", "shop/"] {
            assert_eq!(image_path("own", image), None, "{image}");
        }
    }
}
