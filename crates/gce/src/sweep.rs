//! Removes what is the cluster's and yet none of its resources.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use keelyard_engine::Failure;
use keelyard_model::cloud::{GCE_CLUSTER_LABEL, GCE_POOL_LABEL};
use serde_json::Value;

use crate::Gce;
use crate::api::unless_missing;
use crate::json::{items, link, name_in, text, texts};

/// The cloud controller names a Service's load balancer `a` and 31 digits of its uid.
fn is_balancer(name: &str) -> bool {
    name.len() == 32 && name.starts_with('a') && name.chars().all(|c| c.is_ascii_hexdigit())
}

/// The load balancer for which the cloud controller made the firewall rule of this name.
fn balancer_of(rule: &str) -> Option<&str> {
    rule.split('-').find(|word| is_balancer(word))
}

/// The controller's own id for the cluster, from the rule that admits the checks that its load balancers share.
fn controller_id(rule: &str) -> Option<&str> {
    let rest = rule.strip_prefix("k8s-")?;
    rest.strip_suffix("-node-http-hc").or(rest.strip_suffix("-node-hc"))
}

impl Gce {
    pub(crate) async fn sweep_up(&self) -> Result<Vec<String>, Failure> {
        let (machines, _) = self.machines().await?;
        let detached: Vec<_> =
            machines.iter().filter(|one| one.is_detached).map(|one| self.end_member(one, true)).collect();
        tokio::try_join!(try_join_all(detached), self.sweep_balancers())?;

        let disks = self.in_zones("disks", None).await?;
        let is_volume = |disk: &&Value| {
            disk["labels"][GCE_CLUSTER_LABEL] == self.home.id && disk["labels"].get(GCE_POOL_LABEL).is_none()
        };
        let warning = |disk: &Value| {
            let (name, zone) = (text(&disk["name"]), name_in(&disk["zone"]));
            format!(
                "the disk {name} holds a volume's data, and is kept; remove it with `gcloud compute disks delete {name} --zone {zone}`"
            )
        };
        Ok(disks.iter().filter(is_volume).map(warning).collect())
    }

    /// Only their firewall rules show which cluster the controller's load balancers serve, so those go last.
    async fn sweep_balancers(&self) -> Result<(), Failure> {
        let (home, tag) = (&self.home, self.home.names().for_controllers());
        let mut rules = self.api.list(&home.global("firewalls"), None).await?;
        rules.retain(|rule| {
            let name = text(&rule["name"]);
            texts(&rule["targetTags"]).contains(&tag) && balancer_of(&name).or(controller_id(&name)).is_some()
        });
        let names: Vec<String> = rules.iter().map(|rule| text(&rule["name"])).collect();
        let balancers: BTreeSet<&str> = names.iter().filter_map(|name| balancer_of(name)).collect();
        let shared: BTreeSet<&str> = names.iter().filter_map(|name| controller_id(name)).collect();

        let each = |collection: String| balancers.iter().map(move |name| format!("{collection}/{name}"));
        let mut services: BTreeSet<String> = each(home.regional("backendServices")).collect();
        let mut checks: BTreeSet<String> =
            each(home.global("httpHealthChecks")).chain(each(home.global("healthChecks"))).collect();
        let mut groups = BTreeSet::new();
        for id in shared {
            checks
                .extend(["httpHealthChecks", "healthChecks"].map(|kind| home.global(&format!("{kind}/k8s-{id}-node"))));
            let own = self.api.list(&home.regional("backendServices"), Some(&format!("k8s-{id}-.*"))).await?;
            services.extend(own.iter().map(|service| link(&service["selfLink"])));
            let own = self.in_zones("instanceGroups", Some(&format!("k8s-ig--{id}"))).await?;
            groups.extend(own.iter().map(|group| link(&group["selfLink"])));
        }
        for path in &services {
            let service = unless_missing(self.api.get(path).await)?.unwrap_or_default();
            let used = items(&service["backends"]).map(|backend| link(&backend["group"]));
            groups.extend(used.filter(|group| group.contains("/k8s-ig--")));
        }

        let stages: [Vec<String>; 4] = [
            each(home.regional("forwardingRules")).collect(),
            each(home.regional("targetPools")).chain(each(home.regional("addresses"))).chain(services).collect(),
            checks.into_iter().chain(groups).collect(),
            rules.iter().map(|rule| link(&rule["selfLink"])).collect(),
        ];
        for paths in &stages {
            let deletions: Vec<_> = paths.iter().map(|path| self.api.delete(path, &home.id)).collect();
            try_join_all(deletions).await?;
        }
        Ok(())
    }
}
