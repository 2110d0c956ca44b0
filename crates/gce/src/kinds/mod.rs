//! What a cluster consists of on Google Cloud. A resource's id is its path, from `projects/` on.
//!
//! Google refers to resources by name, so most kinds outlive the replacement of what they depend on.

pub mod address;
pub mod backend_service;
pub mod dns_record;
pub mod firewall;
pub mod forwarding_rule;
pub mod health_check;
pub mod instance;
pub mod instance_group;
pub mod instance_template;
pub mod machine;
pub mod managed_group;
pub mod network;
pub mod role;
pub mod role_binding;
pub mod router;
pub mod service_account;
pub mod subnet;

use std::collections::BTreeSet;

use keelyard_cloud::{CloudBackend, Handle};
use keelyard_engine::ProviderError;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::address::Address;
pub use self::backend_service::BackendService;
pub use self::dns_record::DnsRecord;
pub use self::firewall::Firewall;
pub use self::forwarding_rule::ForwardingRule;
pub use self::health_check::HealthCheck;
pub use self::instance::Instance;
pub use self::instance_group::InstanceGroup;
pub use self::instance_template::InstanceTemplate;
pub use self::managed_group::ManagedGroup;
pub use self::network::Network;
pub use self::role::CustomRole;
pub use self::role_binding::RoleBinding;
pub use self::router::Router;
pub use self::service_account::ServiceAccount;
pub use self::subnet::Subnet;
use crate::Gce;
use crate::api::{Compute, Labels, Meta, is_google_label, without_google_labels};
use crate::policy::{IamPolicy, PolicyScope};
use crate::terraform::Exporter;

keelyard_cloud::resources!(
    Gce: Network,
    Subnet,
    Router,
    Firewall,
    Address,
    HealthCheck,
    BackendService,
    ForwardingRule,
    InstanceGroup,
    Instance,
    InstanceTemplate,
    ManagedGroup,
    ServiceAccount,
    CustomRole,
    RoleBinding,
    DnsRecord,
);

pub struct Listing {
    networks: Vec<Meta>,
    subnets: Vec<subnet::SubnetReply>,
    routers: Vec<router::RouterReply>,
    firewalls: Vec<firewall::FirewallReply>,
    addresses: Vec<address::AddressReply>,
    health_checks: Vec<health_check::HealthCheckReply>,
    backend_services: Vec<backend_service::BackendServiceReply>,
    forwarding_rules: Vec<forwarding_rule::ForwardingRuleReply>,
    /// Each with the names of its instances.
    instance_groups: Vec<(Meta, BTreeSet<String>)>,
    /// Only single machines are listed, since a member's name continues after the cluster's id.
    instances: Vec<instance::InstanceReply>,
    disks: Vec<machine::DiskReply>,
    templates: Vec<instance_template::TemplateReply>,
    managers: Vec<managed_group::ManagerReply>,
    accounts: Vec<service_account::AccountReply>,
    roles: Vec<role::RoleReply>,
    policies: Vec<(PolicyScope, IamPolicy)>,
    dns_records: Vec<(dns_record::DnsName, dns_record::Records)>,
}

impl CloudBackend for Gce {
    type Listing = Listing;
    type Exporter<'a> = Exporter<'a>;

    fn cluster_id(&self) -> &str {
        &self.project.cluster_id
    }

    async fn list(&self) -> Result<Listing, ProviderError> {
        let project = &self.project;
        let pattern = project.name_pattern();
        let (
            networks,
            subnets,
            routers,
            firewalls,
            addresses,
            health_checks,
            backend_services,
            forwarding_rules,
            instance_groups,
            instances,
            disks,
            templates,
            managers,
            (accounts, policies),
            roles,
            dns_records,
        ) = tokio::try_join!(
            self.get_or_list_own(project.global("networks"), project.settings.network.as_deref()),
            self.get_or_list_own(project.regional("subnetworks"), project.settings.subnet.as_deref()),
            self.list_own(project.regional("routers")),
            self.list_own(project.global("firewalls")),
            self.list_own(project.regional("addresses")),
            self.list_own(project.regional("healthChecks")),
            self.list_own(project.regional("backendServices")),
            self.list_own(project.regional("forwardingRules")),
            instance_group::list(self),
            self.list_zonal("instances", Some(&pattern)),
            self.list_zonal("disks", Some(&pattern)),
            self.list_own(project.global("instanceTemplates")),
            self.list_zonal("instanceGroupManagers", Some(&pattern)),
            role_binding::list_accounts_and_policies(self),
            role::list(self),
            dns_record::list(self),
        )?;
        Ok(Listing {
            networks,
            subnets,
            routers,
            firewalls,
            addresses,
            health_checks,
            backend_services,
            forwarding_rules,
            instance_groups,
            instances,
            disks,
            templates,
            managers,
            accounts,
            roles,
            policies,
            dns_records,
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Labelled {
    #[serde(default)]
    labels: Labels,
    label_fingerprint: String,
}

/// The calls that all of Compute Engine's kinds share.
impl Gce {
    /// Lists the resources in this collection that have one of the cluster's names.
    async fn list_own<T: DeserializeOwned>(&self, collection: String) -> Result<Vec<T>, ProviderError> {
        self.api.list(Compute.get(collection).named(&self.project.name_pattern())).await
    }

    async fn get_or_list_own<T: DeserializeOwned>(
        &self,
        collection: String,
        pre_existing: Option<&str>,
    ) -> Result<Vec<T>, ProviderError> {
        match pre_existing {
            Some(name) => Ok(Vec::from_iter(self.api.find::<T>(Compute.get(format!("{collection}/{name}"))).await?)),
            None => self.list_own(collection).await,
        }
    }

    /// Lists a kind in all zones of the region at once, so that a zone that has left the spec is not forgotten.
    /// It waits for a zone that does not answer only if the cluster may have something there.
    pub(crate) async fn list_zonal<T: DeserializeOwned>(
        &self,
        kind: &str,
        name_pattern: Option<&str>,
    ) -> Result<Vec<T>, ProviderError> {
        let mut request = Compute.get(self.project.path(&format!("aggregated/{kind}")));
        if let Some(pattern) = name_pattern {
            request = request.named(pattern);
        }
        let listing = self.api.list_zonal(request, &self.project.settings.region).await?;
        match listing.unreachable.iter().find(|zone| self.may_use_zone(zone)) {
            Some(zone) => Err(ProviderError::NotYet { last_seen: format!("{zone} does not list its {kind}") }),
            None => Ok(listing.items),
        }
    }

    /// The body with the resource's name, and with the cluster's id in its description.
    fn named_body(&self, name: &str, mut body: Value) -> Value {
        body["name"] = json!(name);
        if body["description"].is_null() {
            body["description"] = json!(self.project.owner_tag());
        }
        body
    }

    pub(crate) async fn insert(&self, collection: String, name: &str, body: Value) -> Result<Handle, ProviderError> {
        let handle = Handle::new(format!("{collection}/{name}"));
        self.api.run_operation(Compute.post(collection).body(self.named_body(name, body))).await?;
        Ok(handle)
    }

    pub(crate) async fn remove(&self, path: &str) -> Result<(), ProviderError> {
        self.api.delete(path, &self.project.cluster_id).await
    }

    /// Sets a resource's labels, and keeps those that Google has added.
    pub(crate) async fn set_labels(&self, path: &str, wanted: &Labels) -> Result<(), ProviderError> {
        let Labelled { mut labels, label_fingerprint } = self.api.send(Compute.get(path)).await?;
        if without_google_labels(&labels) == *wanted {
            return Ok(());
        }
        labels.retain(|key, _| is_google_label(key));
        labels.extend(wanted.clone());
        let body = json!({"labels": labels, "labelFingerprint": label_fingerprint});
        self.api.run_operation(Compute.post(format!("{path}/setLabels")).body(body)).await
    }
}
