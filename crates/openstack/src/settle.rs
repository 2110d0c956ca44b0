//! From the spec's names to the cloud's ids, and an address for each node.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::{Ipv4AddrRange, Ipv4Net};
use keelyard_cloud::{Choices, Image, Slot};
use keelyard_model::cloud::Names;
use keelyard_spec::{Arch, Pool};
use serde_json::Value;

use crate::api::Service::{self, Cinder, Glance, Neutron, Nova, Octavia};
use crate::api::{Fields, Tolerant, into_error};
use crate::observe::is_router_interface;
use crate::{Openstack, addresses, marks, notes, settings};

/// Octavia's providers that are known to work, the best first.
const PROVIDERS: [&str; 4] = ["amphora", "amphorav2", "octavia", "ovn"];

impl Openstack {
    pub(crate) async fn choose(&self, choices: &mut Choices) -> Result<()> {
        self.check_place(choices).await?;
        let mut faults = vec![
            self.choose_external_network(choices).await,
            self.choose_balancer(choices).await,
            self.choose_slots(choices).await,
        ];
        faults.extend(self.choose_by_name(choices).await?);
        for pool in choices.without_image(&self.spec) {
            let id = self.find_image(pool).await.with_context(|| format!("pool `{}`", pool.name));
            faults.push(
                id.map(|id| drop(choices.images.insert(pool.name.clone(), Image { asked: Image::asked_by(pool), id }))),
            );
        }
        let faults: Vec<String> =
            faults.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
        ensure!(faults.is_empty(), "{}", faults.join("\n"));
        Ok(())
    }

    async fn list(&self, service: Service, path: &str, filter: &[(&str, &str)]) -> Result<Vec<Value>> {
        self.api()?.list(service, path, filter).await.map_err(into_error)
    }

    /// In another project the cluster would seem to be gone.
    pub(crate) async fn check_place(&self, choices: &mut Choices) -> Result<()> {
        let session = self.api()?.session().await.map_err(into_error)?;
        for (key, now) in [(notes::PROJECT, &session.project), (notes::REGION, &session.region)] {
            let was = choices.notes.entry(key.to_owned()).or_insert_with(|| now.clone());
            ensure!(
                was == now,
                "the cluster is in the OpenStack {key} {was}, but these credentials are for {now}; \
                 check provider.openstack.cloud and the OS_* variables"
            );
        }
        Ok(())
    }

    async fn choose_external_network(&self, choices: &mut Choices) -> Result<()> {
        let cloud = settings(&self.spec)?;
        let asked = cloud.external_network.clone().unwrap_or_default();
        let before = notes::Notes(&choices.notes).get(notes::EXTERNAL_NETWORK).map(str::to_owned);
        let is_same = choices.notes.get(notes::EXTERNAL_NETWORK_ASKED) == Some(&asked);
        if is_same && (before.is_some() || cloud.common.private_api) || asked.is_empty() && before.is_some() {
            return Ok(());
        }
        let all = self.list(Neutron, "networks", &[("router:external", "true")]).await?;
        let id = match (&all[..], all.iter().find(|network| network["is_default"] == true)) {
            _ if !asked.is_empty() => pick("external network", &asked, &all)?.id(),
            ([usual], _) | (_, Some(usual)) => usual.id(),
            _ if cloud.common.private_api && (all.is_empty() || cloud.network_id.is_some()) => "",
            ([], _) => bail!("this cloud has no external network for floating IPs; set provider.openstack.privateAPI"),
            _ => bail!("set provider.openstack.externalNetwork to one of: {}", names(&all)),
        };
        if let Some(before) = before.filter(|before| before != id) {
            bail!("the cluster's addresses are in the external network {before}; set externalNetwork back to it");
        }
        choices
            .notes
            .extend([(notes::EXTERNAL_NETWORK.into(), id.to_owned()), (notes::EXTERNAL_NETWORK_ASKED.into(), asked)]);
        Ok(())
    }

    async fn choose_balancer(&self, choices: &mut Choices) -> Result<()> {
        let api = self.api()?;
        if choices.notes.contains_key(notes::BALANCER) {
            return Ok(());
        }
        let mut offered = Vec::new();
        if api.session().await.map_err(into_error)?.has(Octavia) {
            let listed = api.list(Octavia, "lbaas/providers", &[]).await.unless(&[403]);
            offered = listed.map_err(into_error)?.unwrap_or_default();
        }
        let offered: Vec<&str> = offered.iter().map(|provider| provider.text("name")).collect();
        let provider = PROVIDERS.into_iter().find(|known| offered.contains(known)).or(offered.first().copied());
        choices.notes.insert(notes::BALANCER.into(), provider.unwrap_or_default().to_owned());
        Ok(())
    }

    /// Flavors and the user's security groups. A name keeps its id for as long as the spec has it.
    async fn choose_by_name(&self, choices: &mut Choices) -> Result<Vec<Result<()>>> {
        let named = &settings(&self.spec)?.security_groups;
        let groups: BTreeSet<&String> = named.control_plane.iter().chain(&named.workers).collect();
        let flavors = self.spec.pools.iter().map(notes::flavor);
        let wanted: BTreeSet<String> = flavors.chain(groups.iter().map(|asked| notes::group(asked))).collect();
        let is_named = |key: &str| key.starts_with(notes::FLAVOR) || key.starts_with(notes::GROUP);
        choices.notes.retain(|key, _| !is_named(key) || wanted.contains(key));

        let mut found: Vec<Result<(String, String)>> = Vec::new();
        let pools: Vec<&Pool> =
            self.spec.pools.iter().filter(|pool| !choices.notes.contains_key(&notes::flavor(pool))).collect();
        if !pools.is_empty() {
            let all = self.list(Nova, "flavors/detail", &[]).await?;
            found.extend(pools.into_iter().map(|pool| {
                let id = flavor_for(pool, &all).with_context(|| format!("pool `{}`", pool.name))?;
                Ok((notes::flavor(pool), id))
            }));
        }
        let groups: Vec<&String> =
            groups.into_iter().filter(|asked| !choices.notes.contains_key(&notes::group(asked))).collect();
        if !groups.is_empty() {
            let all = self.list(Neutron, "security-groups", &[]).await?;
            let find = |asked: &String| Ok((notes::group(asked), pick("security group", asked, &all)?.id().to_owned()));
            found.extend(groups.into_iter().map(find));
        }
        let session = self.api()?.session().await.map_err(into_error)?;
        for pool in self.spec.pools.iter().filter(|pool| pool.disk.is_some() && !session.has(Cinder)) {
            found.push(Err(anyhow!("pool `{}`: this cloud has no volumes to boot from; remove `disk`", pool.name)));
        }
        Ok(found.into_iter().map(|found| found.map(|(key, id)| drop(choices.notes.insert(key, id)))).collect())
    }

    async fn find_image(&self, pool: &Pool) -> Result<String> {
        let asked = pool.image.as_deref().unwrap_or_default();
        let mut all = self.list(Glance, "images", &[("name", asked)]).await?;
        // A list leaves out hidden and community images, which an id still finds.
        if asked.len() == 36 && asked.chars().all(|c| c.is_ascii_hexdigit() || c == '-') {
            all.extend(self.api()?.get(Glance, &format!("images/{asked}")).await.unless(&[404]).map_err(into_error)?);
        }
        if all.is_empty() {
            all = self.list(Glance, "images", &[]).await?;
        }
        let image = pick("image", asked, &all)?;
        ensure!(image["status"] == "active", "the image `{asked}` is {}; choose an active one", image.text("status"));
        let arch = ["hw_architecture", "architecture"].iter().find_map(|name| image.text(name).parse::<Arch>().ok());
        if let Some(arch) = arch.filter(|arch| *arch != pool.arch) {
            bail!("the image `{asked}` is for {arch}; set `arch: {arch}`, or choose another");
        }
        Ok(image.id().to_owned())
    }

    async fn choose_slots(&self, choices: &mut Choices) -> Result<()> {
        if choices.lacking(&self.spec, false).is_empty() {
            return Ok(());
        }
        self.check_zones().await?;

        let (range, free): (_, Box<dyn Iterator<Item = Ipv4Addr> + Send>) = match &settings(&self.spec)?.network_id {
            Some(network) => self.lent_addresses(network, choices).await?,
            None => {
                let range = addresses::own_range(&self.spec)?;
                (range, Box::new(addresses::for_nodes(range)?))
            }
        };
        self.give_slots(choices, range, free)
    }

    pub(crate) fn give_slots(
        &self,
        choices: &mut Choices,
        range: Ipv4Net,
        free: impl Iterator<Item = Ipv4Addr>,
    ) -> Result<()> {
        let taken: BTreeSet<Ipv4Addr> = choices.slots.iter().map(|slot| slot.address).collect();
        let mut free = free.filter(|address| !taken.contains(address));
        for node in choices.lacking(&self.spec, false) {
            let address = free
                .next()
                .with_context(|| format!("{range} has no address left for {}; use a larger range", node.name))?;
            let zone = self.spec.pool(&node.pool).and_then(|pool| choices.next_zone(pool));
            let name = Names::new(&self.spec, &self.id).of(&node.name, marks::LONGEST_NAME);
            choices.slots.push(Slot { node, name, zone, address });
        }
        Ok(())
    }

    async fn check_zones(&self) -> Result<()> {
        let asked: Vec<&String> = self.spec.pools.iter().flat_map(|pool| &pool.zones).collect();
        if asked.is_empty() {
            return Ok(());
        }
        let answer = self.api()?.get(Nova, "os-availability-zone").await.map_err(into_error)?;
        let known: Vec<&str> = answer.list("availabilityZoneInfo").iter().map(|zone| zone.text("zoneName")).collect();
        match asked.into_iter().find(|zone| !known.contains(&zone.as_str())) {
            Some(zone) => bail!("there is no zone `{zone}`; choose from: {}", known.join(", ")),
            None => Ok(()),
        }
    }

    /// Checks the user's network, and gives its subnet's range and free addresses.
    async fn lent_addresses(
        &self,
        network: &str,
        choices: &mut Choices,
    ) -> Result<(Ipv4Net, Box<dyn Iterator<Item = Ipv4Addr> + Send>)> {
        let cloud = settings(&self.spec)?;
        let found = self.list(Neutron, "networks", &[("id", network)]).await?;
        let found =
            found.first().with_context(|| format!("there is no network with the id {network}; check networkId"))?;
        ensure!(
            choices.notes.get(notes::PROJECT).is_some_and(|own| own == found.text("project_id")),
            "the network {network} is another project's, where Neutron lets no member fix a node's address; \
             lend one of this project, or remove networkId"
        );
        let subnets = self.list(Neutron, "subnets", &[("network_id", network), ("ip_version", "4")]).await?;
        let subnet = match (choices.notes.get(notes::SUBNET).or(cloud.subnet_id.as_ref()), &subnets[..]) {
            (Some(asked), all) => pick("IPv4 subnet of the network", asked, all)?,
            (None, [only]) => only,
            (None, []) => bail!("the network {network} has no IPv4 subnet; add one"),
            (None, all) => bail!("set provider.openstack.subnetId to one of: {}", names(all)),
        };
        let range: Ipv4Net = subnet.text("cidr").parse().context("the subnet has no IPv4 range")?;
        for (field, own) in [("podCIDR", self.spec.network.pod_cidr), ("serviceCIDR", self.spec.network.service_cidr)] {
            ensure!(
                !own.contains(&range) && !range.contains(&own),
                "the subnet {range} overlaps network.{field}; move that"
            );
        }

        let ports = self.list(Neutron, "ports", &[("network_id", network)]).await?;
        let is_here = |port: &&Value| port.list("fixed_ips").iter().any(|one| one["subnet_id"] == subnet["id"]);
        ensure!(
            cloud.common.private_api || ports.iter().filter(is_here).any(is_router_interface),
            "the subnet {range} has no router, so floating IPs cannot reach it; add one, or set privateAPI"
        );
        let address = |item: &Value, name| item.text(name).parse::<Ipv4Addr>().ok();
        let used = ports.iter().flat_map(|port| port.list("fixed_ips")).filter_map(|one| address(one, "ip_address"));
        let used: BTreeSet<Ipv4Addr> = used.collect();
        let pools = subnet.list("allocation_pools").iter();
        let pools: Vec<_> =
            pools.filter_map(|pool| Some(Ipv4AddrRange::new(address(pool, "start")?, address(pool, "end")?))).collect();
        choices
            .notes
            .extend([(notes::SUBNET.into(), subnet.id().to_owned()), (notes::SUBNET_RANGE.into(), range.to_string())]);
        // From the top, since Neutron gives its own ports the first addresses.
        Ok((range, Box::new(pools.into_iter().flatten().rev().filter(move |address| !used.contains(address)))))
    }
}

fn flavor_for(pool: &Pool, all: &[Value]) -> Result<String> {
    let asked = pool.machine_type.as_deref().unwrap_or_default();
    let flavor = pick("flavor", asked, all)?;
    ensure!(pool.disk.is_some() || flavor["disk"] != 0, "the flavor `{asked}` has no disk; add `disk: {{sizeGB: 30}}`");
    Ok(flavor.id().to_owned())
}

/// The one with this id, or else the only one with this name.
fn pick<'v>(what: &str, asked: &str, all: &'v [Value]) -> Result<&'v Value> {
    if let Some(item) = all.iter().find(|item| item.id() == asked) {
        return Ok(item);
    }
    match all.iter().filter(|item| item.text("name") == asked).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] if all.is_empty() => bail!("there is no {what} `{asked}`, nor any other"),
        [] => bail!("there is no {what} `{asked}`; choose from: {}", names(all)),
        ref matches => {
            let ids: Vec<&str> = matches.iter().map(|item| item.id()).collect();
            bail!("more than one {what} is named `{asked}`; give one of the ids: {}", ids.join(", "))
        }
    }
}

fn names(all: &[Value]) -> String {
    const SHOWN: usize = 30;
    let mut names: Vec<String> = all.iter().map(|item| format!("{} ({})", item.text("name"), item.id())).collect();
    names.sort();
    let rest = names.split_off(names.len().min(SHOWN));
    names.extend((!rest.is_empty()).then(|| format!("and {} more", rest.len())));
    names.join(", ")
}
