//! The quotas of the region and of the project. One that Google does not list there is not checked.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_cloud::{Outputs, ResourceChange};
use keelyard_engine::ProviderError;
use serde::Deserialize;

use crate::api::{Compute, ignore_forbidden};
use crate::kinds::machine::{MachineSettings, series};
use crate::kinds::{Instance, ManagedGroup};
use crate::{Gce, Resource};

/// The quotas that apply to the whole project. The project also lists some of the region's metrics, for global
/// resources.
const PROJECT_METRICS: [&str; 6] =
    ["CPUS_ALL_REGIONS", "FIREWALLS", "INSTANCE_TEMPLATES", "NETWORKS", "ROUTERS", "SUBNETWORKS"];
const SPOT_CPUS: &str = "PREEMPTIBLE_CPUS";

#[derive(Deserialize)]
struct QuotasReply {
    #[serde(default)]
    quotas: Vec<Quota>,
}

#[derive(Deserialize)]
struct Quota {
    metric: String,
    /// Negative if there is no limit.
    limit: f64,
    #[serde(default)]
    usage: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MachineTypeReply {
    guest_cpus: u32,
    #[serde(default)]
    is_shared_cpu: bool,
}

/// A resource's machines: what they are like, one of their zones, and their number.
fn machines_of(resource: &Resource) -> Option<(&MachineSettings, &str, u32)> {
    match resource {
        Resource::Instance(instance) => Some((&instance.machine, instance.zone.as_str(), 1)),
        Resource::ManagedGroup(group) => Some((group.machine.as_ref()?, group.zones.first()?.as_str(), group.size)),
        _ => None,
    }
}

/// The existing resource, if it is of a kind that has machines.
fn with_machines(outputs: &Outputs) -> Option<Resource> {
    let instance = outputs.get::<Instance>().map(|existing| existing.resource.clone().into());
    instance.or_else(|| Some(outputs.get::<ManagedGroup>()?.resource.clone().into()))
}

/// What a resource takes of each quota, except those for CPUs.
fn usage_of(resource: &Resource) -> Vec<(&'static str, f64)> {
    let mut usage = match resource {
        Resource::Network(_) => vec![("NETWORKS", 1.0)],
        Resource::Subnet(_) => vec![("SUBNETWORKS", 1.0)],
        Resource::Router(_) => vec![("ROUTERS", 1.0)],
        Resource::Firewall(_) => vec![("FIREWALLS", 1.0)],
        Resource::InstanceTemplate(_) => vec![("INSTANCE_TEMPLATES", 1.0)],
        Resource::Address(address) if address.subnet.is_some() => vec![("INTERNAL_ADDRESSES", 1.0)],
        Resource::Address(_) => vec![("STATIC_ADDRESSES", 1.0)],
        Resource::ForwardingRule(rule) if rule.subnet.is_none() => vec![("IN_USE_ADDRESSES", 1.0)],
        Resource::ManagedGroup(group) => vec![("INSTANCE_GROUP_MANAGERS", group.zonal_groups.len() as f64)],
        _ => Vec::new(),
    };
    if let Some((machine, _, count)) = machines_of(resource) {
        let count = f64::from(count);
        usage.push(("INSTANCES", count));
        if machine.public_address {
            usage.push(("IN_USE_ADDRESSES", count));
        }
        let disk_metric = match machine.disk.kind.as_str() {
            "pd-standard" => Some("DISKS_TOTAL_GB"),
            "pd-balanced" | "pd-ssd" => Some("SSD_TOTAL_GB"),
            _ => None,
        };
        if let Some(metric) = disk_metric {
            usage.push((metric, count * f64::from(machine.disk.size_gb)));
        }
    }
    usage
}

/// The quotas that a machine's CPUs count against. Spot machines have their own only where that was granted.
fn cpu_metrics(machine: &MachineSettings, quotas: &[Quota]) -> Vec<String> {
    if machine.spot && quotas.iter().any(|quota| quota.metric == SPOT_CPUS && quota.limit != 0.0) {
        return vec![SPOT_CPUS.to_owned()];
    }
    let of_series = match series(&machine.machine_type) {
        "custom" | "e2" | "n1" => "CPUS".to_owned(),
        other => format!("{}_CPUS", other.to_ascii_uppercase()),
    };
    vec![of_series, "CPUS_ALL_REGIONS".to_owned()]
}

/// By metric, how much more is needed once `new` has taken the place of `old`. `cpus` is by machine type.
fn demand(
    new: &[&Resource],
    old: &[Resource],
    cpus: &BTreeMap<String, u32>,
    quotas: &[Quota],
) -> BTreeMap<String, f64> {
    let mut demand = BTreeMap::<String, f64>::new();
    let added = new.iter().map(|resource| (*resource, 1.0));
    for (resource, sign) in added.chain(old.iter().map(|resource| (resource, -1.0))) {
        for (metric, amount) in usage_of(resource) {
            *demand.entry(metric.to_owned()).or_default() += sign * amount;
        }
        // A pool of several types uses whichever it can get.
        let has_several_types = matches!(resource, Resource::ManagedGroup(group) if !group.extra_groups.is_empty());
        if has_several_types {
            continue;
        }
        let Some((machine, _, count)) = machines_of(resource) else { continue };
        let Some(each) = cpus.get(&machine.machine_type) else { continue };
        for metric in cpu_metrics(machine, quotas) {
            *demand.entry(metric).or_default() += sign * f64::from(count) * f64::from(*each);
        }
    }
    demand
}

impl Gce {
    pub(super) async fn check_quotas(
        &self,
        changes: &[ResourceChange<'_, Self>],
    ) -> Result<Vec<String>, ProviderError> {
        let mut new = Vec::new();
        let mut old = Vec::new();
        for change in changes {
            // Any other kind takes as much after a change as before.
            let former = change.current.and_then(|current| with_machines(&current.outputs));
            if change.current.is_none() || former.is_some() {
                new.push(change.resource);
                old.extend(former);
            }
        }
        if new.iter().all(|resource| usage_of(resource).is_empty()) {
            return Ok(Vec::new());
        }
        let (quotas, cpus) = tokio::try_join!(self.quotas(), self.cpus_by_type(&new, &old))?;
        let demand = demand(&new, &old, &cpus, &quotas);
        let mut problems = Vec::new();
        for Quota { metric, limit, usage } in quotas {
            let needed = demand.get(&metric).copied().unwrap_or(0.0);
            if needed > 0.0 && limit >= 0.0 && usage + needed > limit {
                problems.push(format!(
                    "the quota {metric} is {limit}, of which {usage} are in use, and the plan needs {needed} more; \
                     ask for more quota, or make the cluster smaller"
                ));
            }
        }
        Ok(problems)
    }

    async fn quotas(&self) -> Result<Vec<Quota>, ProviderError> {
        let project = format!("projects/{}", self.project.id());
        let region = format!("{project}/regions/{}", self.project.settings.region);
        let (mut of_project, of_region) = tokio::try_join!(self.quotas_of(project), self.quotas_of(region))?;
        of_project.retain(|quota| PROJECT_METRICS.contains(&quota.metric.as_str()));
        of_project.extend(of_region);
        Ok(of_project)
    }

    async fn quotas_of(&self, path: String) -> Result<Vec<Quota>, ProviderError> {
        let reply: Option<QuotasReply> = ignore_forbidden(self.api.send(Compute.get(path)).await)?;
        Ok(reply.map(|reply| reply.quotas).unwrap_or_default())
    }

    /// Shared-core types count as less than they report, and are left out.
    async fn cpus_by_type(&self, new: &[&Resource], old: &[Resource]) -> Result<BTreeMap<String, u32>, ProviderError> {
        let mut types = BTreeSet::new();
        for resource in new.iter().copied().chain(old) {
            types.extend(machines_of(resource).map(|(machine, zone, _)| (machine.machine_type.as_str(), zone)));
        }
        let mut cpus = BTreeMap::new();
        for (name, zone) in types {
            let request = Compute.get(self.project.zonal(zone, &format!("machineTypes/{name}")));
            let found: Option<MachineTypeReply> = self.api.find(request).await?;
            if let Some(machine_type) = found
                && !machine_type.is_shared_cpu
            {
                cpus.insert(name.to_owned(), machine_type.guest_cpus);
            }
        }
        Ok(cpus)
    }
}
