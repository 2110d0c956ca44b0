//! Whether the project's quotas have room. One that the login may not read is not checked.

use std::collections::BTreeMap;

use futures::try_join;
use keelyard_cloud::ResourceKind;
use keelyard_engine::ProviderError;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::api::Service::{self, Cinder, Neutron, Nova, Octavia};
use crate::api::{Client, Id, IgnoreStatus};
use crate::kinds::*;
use crate::resolve::offerings::FlavorReply;

/// Each kind with its name among Neutron's quotas.
const IN_NEUTRON: [(&str, &str); 7] = [
    (Network::KIND, "network"),
    (Subnet::KIND, "subnet"),
    (Router::KIND, "router"),
    (Port::KIND, "port"),
    (FloatingIp::KIND, "floatingip"),
    (SecurityGroup::KIND, "security_group"),
    (SecurityGroupRule::KIND, "security_group_rule"),
];

#[derive(Clone, Copy, Deserialize)]
struct Usage {
    /// -1 for none.
    limit: i64,
    used: i64,
}

/// The limits of Nova or Cinder.
#[derive(Deserialize)]
struct Limits {
    absolute: BTreeMap<String, i64>,
}

#[derive(Deserialize)]
struct OctaviaQuota {
    loadbalancer: Option<i64>,
    /// The older spelling. Newer releases give both.
    load_balancer: Option<i64>,
}

/// How much more the changes take than the cluster has now.
#[derive(Default)]
pub struct Demand {
    /// The new resources, by kind.
    pub counts: BTreeMap<String, i64>,
    cores: i64,
    ram: i64,
    volumes: i64,
    gigabytes: i64,
}

impl Demand {
    /// `sign` is 1 for a server that is created, and -1 for one that is deleted.
    pub fn add_server(&mut self, server: &Server, flavors: &[FlavorReply], sign: i64) {
        if let Some(flavor) = flavors.iter().find(|flavor| flavor.common.id == server.flavor) {
            self.cores += sign * flavor.vcpus;
            self.ram += sign * flavor.ram;
        }
        if let Some(volume) = &server.boot_volume {
            self.volumes += sign;
            self.gigabytes += sign * i64::from(volume.size_gb);
        }
    }

    fn count(&self, kind: &str) -> i64 {
        self.counts.get(kind).copied().unwrap_or(0)
    }
}

/// Returns the problem, if any quota is too small.
pub async fn check(api: &Client, demand: &Demand) -> Result<Option<String>, ProviderError> {
    let (neutron, nova, cinder, octavia) =
        try_join!(in_neutron(api, demand), in_nova(api, demand), in_cinder(api, demand), in_octavia(api, demand))?;
    let shortages = [neutron, nova, cinder, octavia].concat();
    let fix = "free some, make the cluster smaller, or ask the cloud's operator for more";
    Ok((!shortages.is_empty()).then(|| format!("the project's quota is too small:\n{}\n{fix}", shortages.join("\n"))))
}

fn shortage(what: &str, needed: i64, Usage { limit, used }: Usage) -> Option<String> {
    let is_short = needed > 0 && limit >= 0 && used + needed > limit;
    is_short.then(|| format!("  {what}: {needed} more needed, with {used} of {limit} in use"))
}

async fn read<T: DeserializeOwned>(
    api: &Client,
    service: Service,
    path: &str,
    field: &str,
) -> Result<Option<T>, ProviderError> {
    let reply = api.get(service, path).await.ignore_status(&[403, 404])?;
    Ok(reply.map(|reply| reply.field(field)).transpose()?)
}

async fn in_neutron(api: &Client, demand: &Demand) -> Result<Vec<String>, ProviderError> {
    if IN_NEUTRON.iter().all(|(kind, _)| demand.count(kind) == 0) {
        return Ok(Vec::new());
    }
    let path = format!("quotas/{}/details", api.session().await?.project);
    let quotas: BTreeMap<String, Usage> = read(api, Neutron, &path, "quota").await?.unwrap_or_default();
    let mut shortages = Vec::new();
    for (kind, name) in IN_NEUTRON {
        let mut needed = demand.count(kind);
        if kind == Port::KIND {
            // The router and the load balancer have a port each.
            needed += demand.count(RouterInterface::KIND) + demand.count(LoadBalancer::KIND);
        }
        shortages.extend(quotas.get(name).and_then(|usage| shortage(name, needed, *usage)));
    }
    Ok(shortages)
}

async fn in_nova(api: &Client, demand: &Demand) -> Result<Vec<String>, ProviderError> {
    let needs = [
        ("instances", demand.count(Server::KIND), "maxTotalInstances", "totalInstancesUsed"),
        ("cores", demand.cores, "maxTotalCores", "totalCoresUsed"),
        ("ram (MiB)", demand.ram, "maxTotalRAMSize", "totalRAMUsed"),
        ("server_groups", demand.count(ServerGroup::KIND), "maxServerGroups", "totalServerGroupsUsed"),
    ];
    in_limits(api, Nova, &needs).await
}

async fn in_cinder(api: &Client, demand: &Demand) -> Result<Vec<String>, ProviderError> {
    let needs = [
        ("volumes", demand.volumes, "maxTotalVolumes", "totalVolumesUsed"),
        ("gigabytes", demand.gigabytes, "maxTotalVolumeGigabytes", "totalGigabytesUsed"),
    ];
    in_limits(api, Cinder, &needs).await
}

/// Each need is a name, an amount, and the keys of its limit and its usage.
async fn in_limits(
    api: &Client,
    service: Service,
    needs: &[(&str, i64, &str, &str)],
) -> Result<Vec<String>, ProviderError> {
    if needs.iter().all(|(_, needed, ..)| *needed <= 0) {
        return Ok(Vec::new());
    }
    let Some(Limits { absolute }) = read(api, service, "limits", "limits").await? else { return Ok(Vec::new()) };
    let mut shortages = Vec::new();
    for (what, needed, limit, used) in needs {
        if let (Some(&limit), Some(&used)) = (absolute.get(*limit), absolute.get(*used)) {
            shortages.extend(shortage(what, *needed, Usage { limit, used }));
        }
    }
    Ok(shortages)
}

async fn in_octavia(api: &Client, demand: &Demand) -> Result<Vec<String>, ProviderError> {
    let needed = demand.count(LoadBalancer::KIND);
    let session = api.session().await?;
    if needed == 0 || !session.has(Octavia) {
        return Ok(Vec::new());
    }
    let path = format!("lbaas/quotas/{}", session.project);
    let (quota, existing) =
        try_join!(read::<OctaviaQuota>(api, Octavia, &path, "quota"), octavia::list::<Id>(api, "lbaas/loadbalancers"))?;
    let limit = quota.and_then(|quota| quota.loadbalancer.or(quota.load_balancer)).unwrap_or(-1);
    let usage = Usage { limit, used: i64::try_from(existing.len())? };
    Ok(Vec::from_iter(shortage("load_balancer", needed, usage)))
}
