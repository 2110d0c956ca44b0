//! Finds the cluster's resources, with one listing for each kind.

use std::collections::BTreeMap;
use std::convert::identity;

use futures::future::try_join_all;
use keelyard_engine::Failure;
use reqwest::Method;
use serde_json::{Value, json};

use crate::Gce;
use crate::api::{Service, items_of, unless_missing};
use crate::home::owner;
use crate::json::{link, name_in, text};
use crate::resource::{
    Address, BackendService, Firewall, ForwardingRule, Group, HealthCheck, Instance, InstanceGroup, Network, Resource,
    Router, Subnet, Template, boot_disk,
};

/// With the id of the cluster that it belongs to.
pub type Found = (Resource, Option<String>);

fn read<R: Into<Resource>>(listed: &[Value], read: impl Fn(&Value) -> R) -> Vec<Found> {
    listed.iter().map(|item| (read(item).into(), owner(item))).collect()
}

impl Gce {
    /// The pattern of the names that keelyard gives.
    fn own_names(&self) -> String {
        format!(".*-{}", self.home.id)
    }

    async fn named(&self, collection: String) -> Result<Vec<Value>, Failure> {
        self.api.list(&collection, Some(&self.own_names())).await
    }

    pub(crate) async fn named_in_zones(&self, kind: &str) -> Result<Vec<Value>, Failure> {
        self.in_zones(kind, Some(&self.own_names())).await
    }

    pub(crate) async fn in_zones(&self, kind: &str, named: Option<&str>) -> Result<Vec<Value>, Failure> {
        self.api.list_zonal(&self.home.settings.project, &self.home.settings.region, kind, named, identity).await
    }

    /// Only who and where each is. There may be thousands, and each comes with its user data.
    pub(crate) async fn instances_in_brief(&self, named: Option<&str>) -> Result<Vec<Value>, Failure> {
        const KEPT: [&str; 8] =
            ["id", "name", "selfLink", "zone", "description", "labels", "status", "networkInterfaces"];
        let brief =
            |mut item: Value| KEPT.iter().filter_map(|name| item.as_object_mut()?.remove_entry(*name)).collect();
        self.api.list_zonal(&self.home.settings.project, &self.home.settings.region, "instances", named, brief).await
    }

    pub(crate) fn owns(&self, item: &Value) -> bool {
        owner(item).is_some_and(|owner| owner == self.home.id)
    }

    pub(crate) async fn observe_all(&self) -> Result<Vec<Found>, Failure> {
        let parts = tokio::try_join!(
            self.observe_network(),
            self.observe_balancers(),
            self.observe_machines(),
            self.observe_access()
        )?;
        Ok([parts.0, parts.1, parts.2, parts.3].concat())
    }

    async fn lent_or_named(&self, collection: String, lent: Option<&str>) -> Result<Vec<Value>, Failure> {
        match lent {
            Some(name) => Ok(Vec::from_iter(unless_missing(self.api.get(&format!("{collection}/{name}")).await)?)),
            None => self.named(collection).await,
        }
    }

    async fn observe_network(&self) -> Result<Vec<Found>, Failure> {
        let (home, lent) = (&self.home, &self.home.settings);
        let (networks, subnets, routers, rules) = tokio::try_join!(
            self.lent_or_named(home.global("networks"), lent.network.as_deref()),
            self.lent_or_named(home.regional("subnetworks"), lent.subnet.as_deref()),
            self.named(home.regional("routers")),
            self.named(home.global("firewalls")),
        )?;
        Ok([
            read(&networks, |item| Network { name: text(&item["name"]), is_lent: lent.network.is_some() }),
            read(&subnets, |item| Subnet::read(item, lent.subnet.is_some())),
            read(&routers, Router::read),
            read(&rules, Firewall::read),
        ]
        .concat())
    }

    async fn observe_balancers(&self) -> Result<Vec<Found>, Failure> {
        let regional = |kind| self.named(self.home.regional(kind));
        let (addresses, checks, services, rules, groups) = tokio::try_join!(
            regional("addresses"),
            regional("healthChecks"),
            regional("backendServices"),
            regional("forwardingRules"),
            self.observe_instance_groups(),
        )?;
        Ok([
            read(&addresses, Address::read),
            read(&checks, HealthCheck::read),
            read(&services, BackendService::read),
            read(&rules, |item| ForwardingRule::read(item, &addresses)),
            groups,
        ]
        .concat())
    }

    async fn observe_instance_groups(&self) -> Result<Vec<Found>, Failure> {
        let mut groups = self.named_in_zones("instanceGroups").await?;
        // Each managed group comes with one, which has its name.
        groups.retain(|group| group["name"] == self.home.name(crate::design::API_SERVERS));
        let paths: Vec<String> = groups.iter().map(|group| link(&group["selfLink"])).collect();
        let members: Vec<_> = paths.iter().map(|path| self.instances_in(path)).collect();
        let found = groups.iter().zip(try_join_all(members).await?).map(|(item, instances)| {
            let (name, zone) = (text(&item["name"]), name_in(&item["zone"]));
            let instances = instances.into_iter().collect();
            (InstanceGroup { name, zone, network: self.home.network(), instances }.into(), owner(item))
        });
        Ok(found.collect())
    }

    /// The names of an unmanaged group's instances.
    pub(crate) async fn instances_in(&self, group: &str) -> Result<Vec<String>, Failure> {
        let (path, all) = (format!("{group}/listInstances"), json!({"instanceState": "ALL"}));
        let listed = self.api.pages(Service::Compute, Method::POST, &path, &[], Some(&all), items_of("items"));
        Ok(unless_missing(listed.await)?.iter().flatten().map(|member| name_in(&member["instance"])).collect())
    }

    async fn observe_machines(&self) -> Result<Vec<Found>, Failure> {
        // A member's name goes on after the id, so it is not among these.
        let (instances, disks, listed, managers) = tokio::try_join!(
            self.named_in_zones("instances"),
            self.named_in_zones("disks"),
            self.named(self.home.global("instanceTemplates")),
            self.named_in_zones("instanceGroupManagers"),
        )?;
        let instance = |item: &Value| {
            let disk = disks.iter().find(|disk| link(&disk["selfLink"]) == link(&boot_disk(item)["source"]));
            Instance::read(item, disk.unwrap_or(&Value::Null))
        };
        let mut found = [read(&instances, instance), read(&listed, Template::read)].concat();

        let templates: Vec<Template> = listed.iter().map(Template::read).collect();
        let mut pools = BTreeMap::<_, Vec<&Value>>::new();
        for manager in &managers {
            pools.entry((text(&manager["name"]), owner(manager))).or_default().push(manager);
        }
        found
            .extend(pools.into_iter().map(|((_, owner), managers)| (Group::read(&managers, &templates).into(), owner)));
        Ok(found)
    }
}
