//! Creates, updates and deletes each kind.

use std::collections::BTreeSet;

use keelyard_engine::Failure;
use reqwest::Method;
use serde_json::{Value, json};

use crate::Gce;
use crate::api::unless_missing;
use crate::json::{Labels, is_googles, items, labels, link, text};
use crate::resource::{Compute, Disk, Instance, InstanceGroup, Machine, Resource, boot_disk, is_running};

impl Gce {
    pub(crate) async fn make(&self, resource: &Resource) -> Result<(), Failure> {
        if let Some(one) = resource.as_compute() {
            self.api.post(&one.collection(&self.home), &one.marked_body(&self.home)).await?;
        }
        match resource {
            Resource::Account(account) => self.create_account(account).await,
            // Later calls set some or all of these. If one fails, the next try finds that the resource exists.
            Resource::Address(_)
            | Resource::ForwardingRule(_)
            | Resource::InstanceGroup(_)
            | Resource::Group(_)
            | Resource::Role(_)
            | Resource::Binding(_) => self.amend(resource, None).await,
            _ => Ok(()),
        }
    }

    /// Reads the resource afresh where a change needs its fingerprint. `surveyed` is what the plan started from.
    pub(crate) async fn amend(&self, resource: &Resource, surveyed: Option<&Resource>) -> Result<(), Failure> {
        let home = &self.home;
        match resource {
            // Nothing of these can change.
            Resource::Network(_) | Resource::Template(_) => Ok(()),
            Resource::Subnet(subnet) => {
                let path = format!("{}/setPrivateIpGoogleAccess", subnet.path(home));
                self.api.post(&path, &json!({"privateIpGoogleAccess": subnet.private_google_access})).await
            }
            Resource::Router(router) => self.send(Method::PATCH, router, router.marked_body(home)).await,
            Resource::Firewall(rule) => self.send(Method::PUT, rule, rule.marked_body(home)).await,
            Resource::HealthCheck(check) => self.send(Method::PUT, check, check.marked_body(home)).await,
            Resource::BackendService(service) => {
                let mut body = service.marked_body(home);
                body["fingerprint"] = self.api.get(&service.path(home)).await?["fingerprint"].take();
                self.send(Method::PATCH, service, body).await
            }
            Resource::Address(address) => self.set_labels(&address.path(home), &address.labels).await,
            Resource::ForwardingRule(rule) => self.set_labels(&rule.path(home), &rule.labels).await,
            Resource::InstanceGroup(group) => self.set_instances(group).await,
            Resource::Instance(instance) => self.amend_instance(instance).await,
            Resource::Group(group) => match surveyed {
                Some(Resource::Group(surveyed)) => self.put_group(group, surveyed.size).await,
                _ => self.put_group(group, 0).await,
            },
            Resource::Account(account) => self.enable_account(account).await,
            Resource::Role(role) => self.put_role(role).await,
            Resource::Binding(binding) => self.set_binding(binding, true).await,
        }
    }

    pub(crate) async fn remove(&self, resource: &Resource) -> Result<(), Failure> {
        match resource {
            Resource::Group(group) => self.delete_group(group).await,
            Resource::Account(account) => self.delete_account(account).await,
            Resource::Role(role) => self.delete_role(role).await,
            Resource::Binding(binding) => unless_missing(self.set_binding(binding, false).await).map(drop),
            _ => match resource.as_compute() {
                Some(one) => self.api.delete(&one.path(&self.home), &self.home.id).await,
                None => Ok(()),
            },
        }
    }

    async fn send(&self, method: Method, to: &dyn Compute, body: Value) -> Result<(), Failure> {
        self.api.operate(method, &to.path(&self.home), &[], Some(&body)).await
    }

    async fn set_labels(&self, path: &str, wanted: &Labels) -> Result<(), Failure> {
        let present = self.api.get(path).await?;
        if labels(&present["labels"]) == *wanted {
            return Ok(());
        }
        let googles = present["labels"].as_object().into_iter().flatten().filter(|(key, _)| is_googles(key));
        let all: Labels = googles.map(|(key, value)| (key.clone(), text(value))).chain(wanted.clone()).collect();
        let body = json!({"labels": all, "labelFingerprint": present["labelFingerprint"]});
        self.api.post(&format!("{path}/setLabels"), &body).await
    }

    async fn set_instances(&self, group: &InstanceGroup) -> Result<(), Failure> {
        let path = group.path(&self.home);
        let present: BTreeSet<String> = self.instances_in(&path).await?.into_iter().collect();
        let changes = [("addInstances", &group.instances - &present), ("removeInstances", &present - &group.instances)];
        for (verb, names) in changes {
            let entry = |name| json!({"instance": self.home.zonal(&group.zone, &format!("instances/{name}"))});
            let entries: Vec<Value> = names.into_iter().map(entry).collect();
            if !entries.is_empty() {
                self.api.post(&format!("{path}/{verb}"), &json!({"instances": entries})).await?;
            }
        }
        Ok(())
    }

    async fn amend_instance(&self, instance: &Instance) -> Result<(), Failure> {
        let (path, wanted) = (instance.path(&self.home), &instance.machine);
        let item = self.api.get(&path).await?;
        let present = Machine::read(&item, Disk::read(&Value::Null));
        if present.tags != wanted.tags {
            let body = json!({"items": wanted.tags, "fingerprint": item["tags"]["fingerprint"]});
            self.api.post(&format!("{path}/setTags"), &body).await?;
        }
        if present.metadata != wanted.metadata {
            let body = json!({"items": wanted.metadata_items(), "fingerprint": item["metadata"]["fingerprint"]});
            self.api.post(&format!("{path}/setMetadata"), &body).await?;
        }
        self.set_labels(&path, &wanted.labels).await?;
        self.set_labels(&link(&boot_disk(&item)["source"]), &wanted.disk.labels).await?;
        if present.public_address != wanted.public_address {
            let interface = ("networkInterface", "nic0");
            let access =
                items(&item["networkInterfaces"][0]["accessConfigs"]).next().map(|access| text(&access["name"]));
            let (verb, query, body) = match &access {
                Some(name) => ("deleteAccessConfig", vec![interface, ("accessConfig", name.as_str())], None),
                None => ("addAccessConfig", vec![interface], Some(Machine::access_config())),
            };
            self.api.operate(Method::POST, &format!("{path}/{verb}"), &query, body.as_ref()).await?;
        }
        if !is_running(&item) {
            let verb = if item["status"] == "SUSPENDED" { "resume" } else { "start" };
            self.api.operate(Method::POST, &format!("{path}/{verb}"), &[], None).await?;
        }
        Ok(())
    }
}
