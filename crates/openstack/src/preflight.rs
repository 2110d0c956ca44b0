//! Finds what the cloud would refuse, before anything is created or terminated.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use futures::future::try_join_all;
use futures::try_join;
use keelyard_engine::{ProviderError, Resource as _};
use serde::Deserialize;

use crate::Openstack;
use crate::api::Service::{Cinder, Designate, Nova, Octavia};
use crate::api::{Client, CommonFields, IgnoreStatus, into_error};
use crate::kinds::{DnsRecord, LoadBalancer, RecordSetReply, Resource, Server};
use crate::quota::{self, Demand};
use crate::resolve::offerings::{self, FlavorReply, ImageReply};
use crate::resolve::{find_by_id_or_name, require_no_problems};

#[derive(Deserialize)]
struct LoadBalancerZone {
    name: String,
    enabled: bool,
}

/// The resources that a plan is about to create.
pub struct PlannedResources<'a> {
    /// The resources that are created, whether as new ones or as replacements.
    pub new: &'a [&'a Resource],
    /// The servers that are replaced, if `new` holds replacements. A replacement adds nothing to the number of
    /// resources.
    pub replaced: Option<Vec<&'a Server>>,
}

impl Openstack {
    /// The error lists every problem.
    pub(crate) async fn preflight(&self, changes: PlannedResources<'_>) -> Result<()> {
        let problems = try_join!(self.check_servers_and_quotas(&changes), self.check_other_resources(&changes));
        let (of_servers, of_others) = problems.map_err(into_error)?;
        require_no_problems([of_servers, of_others].concat())
    }

    async fn check_servers_and_quotas(&self, changes: &PlannedResources<'_>) -> Result<Vec<String>, ProviderError> {
        let api = self.api()?;
        let mut servers = Vec::new();
        for resource in changes.new {
            if let Resource::Server(server) = resource {
                servers.push(server);
            }
        }
        let (flavors, images, of_volumes) =
            try_join!(flavors(api, &servers), images(api, &servers), check_volume_types(api, &servers))?;

        let mut problems = of_volumes;
        let mut demand = Demand::default();
        for server in &servers {
            problems.extend(check_fit(server, &flavors, &images));
            demand.add_server(server, &flavors, 1);
        }
        match &changes.replaced {
            Some(replaced) => {
                for server in replaced {
                    demand.add_server(server, &flavors, -1);
                }
            }
            None => {
                for resource in changes.new {
                    *demand.counts.entry(resource.key().kind).or_default() += 1;
                }
            }
        }
        let mut problems = Vec::from_iter(problems);
        problems.extend(quota::check(api, &demand).await?);
        Ok(problems)
    }

    async fn check_other_resources(&self, changes: &PlannedResources<'_>) -> Result<Vec<String>, ProviderError> {
        let mut problems = Vec::new();
        for resource in changes.new {
            match resource {
                Resource::LoadBalancer(load_balancer) => {
                    problems.extend(self.check_load_balancer(load_balancer).await?)
                }
                Resource::DnsRecord(record) => problems.extend(self.check_dns_record(record).await?),
                _ => {}
            }
        }
        Ok(problems)
    }

    async fn check_load_balancer(&self, load_balancer: &LoadBalancer) -> Result<Option<String>, ProviderError> {
        const SETTING: &str = "provider.openstack.loadBalancer";
        if let Some(requested) = &self.settings.load_balancer.provider {
            match self.load_balancer_providers().await? {
                None => {
                    let fix = format!("ask for the role load-balancer_member, or set {SETTING} to `none`");
                    return Ok(Some(format!("Octavia denies this login access; {fix}")));
                }
                Some(offered) if offered.is_empty() => {
                    return Ok(Some(format!("this cloud has no Octavia; set {SETTING} to `none`")));
                }
                Some(offered) if !offered.contains(requested) => {
                    return Ok(Some(format!(
                        "Octavia has no provider `{requested}`; choose from: {}",
                        offered.join(", ")
                    )));
                }
                Some(_) => {}
            }
        }
        let Some(requested) = &load_balancer.zone else { return Ok(None) };
        let reply = self.api()?.get(Octavia, "lbaas/availabilityzones").await?;
        let zones: Vec<LoadBalancerZone> = reply.field("availability_zones")?;
        let offered: Vec<String> = zones.into_iter().filter(|zone| zone.enabled).map(|zone| zone.name).collect();
        let fix = match &offered[..] {
            [] => format!("remove {SETTING}.zone"),
            all => format!("choose from: {}", all.join(", ")),
        };
        Ok((!offered.contains(requested)).then(|| format!("Octavia has no zone `{requested}`; {fix}")))
    }

    async fn check_dns_record(&self, record: &DnsRecord) -> Result<Option<String>, ProviderError> {
        let api = self.api()?;
        let name = &record.name;
        let Some(reply) = api.get(Designate, &format!("zones/{}", record.zone)).await.ignore_status(&[404])? else {
            return Err(anyhow!("the DNS zone {} is gone; set apiDNS.zone to the id of another", record.zone).into());
        };
        let zone = reply.read::<CommonFields>()?.name.to_lowercase();
        if *name != zone && !name.ends_with(&format!(".{zone}")) {
            return Ok(Some(format!("{name} is not in the DNS zone {zone}; change apiDNS.name or apiDNS.zone")));
        }
        let existing: Vec<RecordSetReply> = api.list(Designate, &record.collection(), &[("name", name)]).await?;
        let is_conflicting = |other: &RecordSetReply| {
            let is_others = self.logical_name_of(&other.common).is_none() && !other.is_being_deleted();
            is_others && ["A", "CNAME"].contains(&other.kind.as_str())
        };
        let problem =
            format!("{name} has a record that is not this cluster's; remove it, or choose another apiDNS.name");
        Ok(existing.iter().any(is_conflicting).then_some(problem))
    }
}

async fn flavors(api: &Client, servers: &[&Server]) -> Result<Vec<FlavorReply>, ProviderError> {
    if servers.is_empty() { Ok(Vec::new()) } else { api.list(Nova, "flavors/detail", &[]).await }
}

/// An image that is gone is left out, since the survey reports it.
async fn images(api: &Client, servers: &[&Server]) -> Result<Vec<ImageReply>, ProviderError> {
    let ids: BTreeSet<&str> = servers.iter().map(|server| server.image.as_str()).collect();
    let lookups: Vec<_> = ids.into_iter().map(|id| offerings::image(api, id)).collect();
    Ok(try_join_all(lookups).await?.into_iter().flatten().collect())
}

async fn check_volume_types(api: &Client, servers: &[&Server]) -> Result<BTreeSet<String>, ProviderError> {
    let requested: BTreeSet<&str> =
        servers.iter().filter_map(|server| server.boot_volume.as_ref()?.kind.as_deref()).collect();
    if requested.is_empty() {
        return Ok(BTreeSet::new());
    }
    let Some(reply) = api.get(Cinder, "types").await.ignore_status(&[403])? else { return Ok(BTreeSet::new()) };
    let offered: Vec<CommonFields> = reply.field("volume_types")?;
    let problems = requested.into_iter().filter_map(|name| find_by_id_or_name("volume type", name, &offered).err());
    Ok(problems.map(|error| error.to_string()).collect())
}

/// Whether the flavor is still offered, and large enough for the image.
fn check_fit(server: &Server, flavors: &[FlavorReply], images: &[ImageReply]) -> Option<String> {
    let pool = &server.pool;
    let Some(flavor) = flavors.iter().find(|flavor| flavor.common.id == server.flavor) else {
        let fix = "give `machineType` the id of another";
        return Some(format!("pool `{pool}`: its flavor {} is no longer offered; {fix}", server.flavor));
    };
    let image = images.iter().find(|image| image.common.id == server.image)?;
    let name = &image.common.name;
    let disk = server.boot_volume.as_ref().map_or(flavor.disk, |volume| volume.size_gb.into());
    if disk < image.min_disk {
        let fix = format!("set `disk: {{sizeGB: {}}}`, or choose a larger flavor", image.min_disk);
        Some(format!("pool `{pool}`: the image `{name}` needs a disk of {} GB, and gets {disk}; {fix}", image.min_disk))
    } else if flavor.ram < image.min_ram {
        Some(format!("pool `{pool}`: the image `{name}` needs {} MiB of memory; choose a larger flavor", image.min_ram))
    } else {
        None
    }
}
