//! What the cluster's controllers created: load balancers, which `delete` removes, and volumes, which it keeps.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use keelyard_engine::ProviderError;
use keelyard_model::cloud::{CloudNames, GCE_CLUSTER_LABEL, GCE_POOL_LABEL};
use serde::Deserialize;

use crate::Gce;
use crate::api::{Compute, Labels, Meta, without_google_labels};
use crate::kinds::backend_service::BackendServiceReply;
use crate::kinds::firewall::FirewallReply;

#[derive(Deserialize)]
struct Volume {
    #[serde(flatten)]
    meta: Meta,
    #[serde(default)]
    labels: Labels,
}

/// The cloud controller names a Service's load balancer `a` and 31 digits of its uid.
fn is_balancer(name: &str) -> bool {
    name.len() == 32 && name.starts_with('a') && name.chars().all(|c| c.is_ascii_hexdigit())
}

/// The load balancer for which the cloud controller created the firewall rule of this name.
fn balancer_of(rule: &str) -> Option<&str> {
    rule.split('-').find(|word| is_balancer(word))
}

/// The controller's own id for the cluster, from the rule that admits the checks that its load balancers share.
fn controller_id(rule: &str) -> Option<&str> {
    let rest = rule.strip_prefix("k8s-")?;
    rest.strip_suffix("-node-http-hc").or(rest.strip_suffix("-node-hc"))
}

impl Gce {
    pub(crate) async fn sweep_controller_resources(&self) -> Result<Vec<String>, ProviderError> {
        let (mut detached, _) = self.machines().await?;
        detached.retain(|machine| machine.is_detached);
        let terminations: Vec<_> = detached.iter().map(|member| self.terminate_member(member, true)).collect();
        tokio::try_join!(try_join_all(terminations), self.sweep_balancers())?;

        let mut warnings = Vec::new();
        for Volume { meta, .. } in self.volumes_of(&self.project.cluster_id).await? {
            let name = &meta.name;
            let command = format!("gcloud compute disks delete {name} --zone {}", meta.self_link.zone()?);
            warnings.push(format!("the disk {name} holds a volume's data, and is kept; remove it with `{command}`"));
        }
        Ok(warnings)
    }

    /// Any cluster's driver may attach any disk of the project, so the label only decides whose `delete` lists it.
    pub(crate) async fn relabel_volumes(&self, former: CloudNames<'_>) -> Result<Vec<String>, ProviderError> {
        let volumes = self.volumes_of(former.id).await?;
        if volumes.is_empty() {
            return Ok(Vec::new());
        }
        let id = &self.project.cluster_id;
        let machines: Vec<Meta> = self.list_zonal("instances", Some(&format!(".*-{}(-.*)?", former.id))).await?;
        let mut warnings = Vec::new();
        for Volume { meta, labels } in volumes {
            if machines.is_empty() {
                let mut labels = without_google_labels(&labels);
                labels.insert(GCE_CLUSTER_LABEL.to_owned(), id.clone());
                self.set_labels(meta.self_link.path(), &labels).await?;
                continue;
            }
            let name = &meta.name;
            let zone = meta.self_link.zone()?;
            warnings.push(format!(
                "the disk {name} is left to the former cluster, which still has machines; once those are gone, run \
                 `gcloud compute disks update {name} --zone {zone} --update-labels {GCE_CLUSTER_LABEL}={id}`"
            ));
        }
        Ok(warnings)
    }

    /// The disks that a cluster's CSI driver created. Unlike boot disks, they belong to no pool.
    async fn volumes_of(&self, cluster_id: &str) -> Result<Vec<Volume>, ProviderError> {
        let mut disks: Vec<Volume> = self.list_zonal("disks", None).await?;
        disks.retain(|disk| disk.labels.get(GCE_CLUSTER_LABEL).is_some_and(|owner| owner == cluster_id));
        disks.retain(|disk| !disk.labels.contains_key(GCE_POOL_LABEL));
        Ok(disks)
    }

    /// Only their firewall rules show which cluster the controller's load balancers serve, so the rules are deleted
    /// last.
    async fn sweep_balancers(&self) -> Result<(), ProviderError> {
        let project = &self.project;
        let tag = project.names().cluster_name_for_controllers();
        let mut rules: Vec<FirewallReply> = self.api.list(Compute.get(project.global("firewalls"))).await?;
        rules.retain(|rule| rule.target_tags.contains(&tag));
        rules.retain(|rule| balancer_of(&rule.meta.name).or(controller_id(&rule.meta.name)).is_some());
        let balancers: BTreeSet<&str> = rules.iter().filter_map(|rule| balancer_of(&rule.meta.name)).collect();
        let controller_ids: BTreeSet<&str> = rules.iter().filter_map(|rule| controller_id(&rule.meta.name)).collect();

        let paths_in = |collection: String| -> BTreeSet<String> {
            balancers.iter().map(|name| format!("{collection}/{name}")).collect()
        };
        let path_of = |meta: Meta| meta.self_link.path().to_owned();
        let mut services = paths_in(project.regional("backendServices"));
        let mut checks = &paths_in(project.global("httpHealthChecks")) | &paths_in(project.global("healthChecks"));
        let mut groups = BTreeSet::new();
        for id in controller_ids {
            checks.insert(project.global(&format!("httpHealthChecks/k8s-{id}-node")));
            checks.insert(project.global(&format!("healthChecks/k8s-{id}-node")));
            let request = Compute.get(project.regional("backendServices")).named(&format!("k8s-{id}-.*"));
            let shared_services: Vec<Meta> = self.api.list(request).await?;
            services.extend(shared_services.into_iter().map(path_of));
            let shared_groups: Vec<Meta> = self.list_zonal("instanceGroups", Some(&format!("k8s-ig--{id}"))).await?;
            groups.extend(shared_groups.into_iter().map(path_of));
        }
        for path in &services {
            let Some(service) = self.api.find::<BackendServiceReply>(Compute.get(path)).await? else { continue };
            for backend in service.backends {
                if backend.group.name().starts_with("k8s-ig--") {
                    groups.insert(backend.group.path().to_owned());
                }
            }
        }

        let targets = &paths_in(project.regional("targetPools")) | &services;
        let stages: [BTreeSet<String>; 4] = [
            paths_in(project.regional("forwardingRules")),
            &targets | &paths_in(project.regional("addresses")),
            &checks | &groups,
            rules.iter().map(|rule| rule.meta.self_link.path().to_owned()).collect(),
        ];
        for paths in &stages {
            let deletions: Vec<_> = paths.iter().map(|path| self.remove(path)).collect();
            try_join_all(deletions).await?;
        }
        Ok(())
    }
}
