//! Where a cluster's resources are, and how they show whose they are.

use anyhow::{Result, bail};
use keelyard_model::cloud::{GCE_CLUSTER_LABEL, Names};
use keelyard_spec::{GceProvider, Provider, Role, Spec};
use serde_json::Value;

pub struct Home {
    pub settings: GceProvider,
    cluster: String,
    pub id: String,
}

impl Home {
    pub fn new(spec: &Spec, id: &str) -> Result<Self> {
        let Provider::Gce(settings) = &spec.provider else { bail!("the cluster's provider is not gce") };
        Ok(Self { settings: settings.clone(), cluster: spec.name.clone(), id: id.to_owned() })
    }

    pub fn names(&self) -> Names<'_> {
        Names { cluster: &self.cluster, id: &self.id }
    }

    /// The name of one of the cluster's resources.
    pub fn name(&self, part: &str) -> String {
        self.names().of(part, 63)
    }

    pub fn network(&self) -> String {
        self.settings.network.clone().unwrap_or_else(|| self.name(""))
    }

    pub fn subnet(&self) -> String {
        self.settings.subnet.clone().unwrap_or_else(|| self.name("nodes"))
    }

    /// The id of the service account of the machines with this role.
    pub fn account(&self, role: Role) -> String {
        self.names().of(role.as_str(), 30)
    }

    pub fn email(&self, account: &str) -> String {
        // An old project's id may start with its domain, as in `example.org:shop`.
        let project: Vec<_> = self.settings.project.rsplit(':').collect();
        format!("{account}@{}.iam.gserviceaccount.com", project.join("."))
    }

    /// How the ids of the cluster's custom roles begin.
    pub fn role_prefix(&self) -> String {
        format!("keelyard_{}_", self.id)
    }

    pub fn in_project(&self, path: &str) -> String {
        format!("projects/{}/{path}", self.settings.project)
    }

    pub fn global(&self, kind: &str) -> String {
        self.in_project(&format!("global/{kind}"))
    }

    pub fn regional(&self, kind: &str) -> String {
        self.in_project(&format!("regions/{}/{kind}", self.settings.region))
    }

    pub fn zonal(&self, zone: &str, kind: &str) -> String {
        self.in_project(&format!("zones/{zone}/{kind}"))
    }

    pub fn network_link(&self, name: &str) -> String {
        self.global(&format!("networks/{name}"))
    }

    pub fn subnet_link(&self, name: &str) -> String {
        self.regional(&format!("subnetworks/{name}"))
    }

    /// What starts the description of every resource, since few kinds can have labels from their first moment.
    pub fn mark(&self) -> String {
        format!("{GCE_CLUSTER_LABEL}={}", self.id)
    }
}

/// The value of a `key=value` in a resource's description.
pub fn marked(item: &Value, key: &str) -> Option<String> {
    let mut words = item["description"].as_str()?.split_whitespace();
    words.find_map(|word| Some(word.strip_prefix(key)?.strip_prefix('=')?.to_owned()))
}

pub fn owner(item: &Value) -> Option<String> {
    marked(item, GCE_CLUSTER_LABEL)
}
