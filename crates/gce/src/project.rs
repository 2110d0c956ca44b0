//! The names and paths of a cluster's resources in its project.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use keelyard_model::cloud::CloudNames;
use keelyard_spec::{GceProvider, ProviderSpec, Role, Spec};

use crate::ownership::owner_tag;

/// The part of the name of the control plane's instance groups. No pool's group can have it, since a pool's name has no
/// `_`.
pub const API_SERVERS: &str = "api_servers";

pub struct Project {
    pub settings: GceProvider,
    cluster_name: String,
    pub cluster_id: String,
}

/// Whether an account is pre-existing, and so named by its email address. See [`Project::account`].
pub fn is_pre_existing_account(account: &str) -> bool {
    account.contains('@')
}

impl Project {
    pub fn new(spec: &Spec, cluster_id: &str) -> Result<Self> {
        let ProviderSpec::Gce(settings) = &spec.provider else { bail!("the cluster's provider is not gce") };
        Ok(Self { settings: settings.clone(), cluster_name: spec.name.clone(), cluster_id: cluster_id.to_owned() })
    }

    pub fn id(&self) -> &str {
        &self.settings.project
    }

    pub fn names(&self) -> CloudNames<'_> {
        CloudNames { cluster: &self.cluster_name, id: &self.cluster_id }
    }

    /// The name of one of the cluster's resources.
    pub fn name(&self, part: &str) -> String {
        self.names().of(part, 63)
    }

    /// A regular expression for every such name.
    pub fn name_pattern(&self) -> String {
        format!(".*-{}", self.cluster_id)
    }

    /// The group in a member's name. A group names each member after itself, with a random ending.
    pub fn group_in<'n>(&self, member: &'n str) -> Option<&'n str> {
        let (group, _) = member.rsplit_once('-')?;
        group.ends_with(&self.cluster_id).then_some(group)
    }

    pub fn owner_tag(&self) -> String {
        owner_tag(&self.cluster_id)
    }

    pub fn network(&self) -> String {
        self.settings.network.clone().unwrap_or_else(|| self.name(""))
    }

    pub fn subnet(&self) -> String {
        self.settings.subnet.clone().unwrap_or_else(|| self.name("nodes"))
    }

    /// The account of the machines with this role: a pre-existing account's email address, or the id of the one that
    /// keelyard creates.
    pub fn account(&self, role: Role) -> String {
        self.settings.service_accounts.of(role).map_or_else(|| self.own_account(role), str::to_owned)
    }

    /// The email addresses of the pre-existing accounts.
    pub fn pre_existing_accounts(&self) -> BTreeSet<String> {
        Role::ALL.iter().filter_map(|role| self.settings.service_accounts.of(*role)).map(str::to_owned).collect()
    }

    /// The id of the service account that keelyard creates for the machines with this role.
    pub fn own_account(&self, role: Role) -> String {
        self.names().of(role.as_str(), 30)
    }

    pub fn is_own_account(&self, account: &str) -> bool {
        Role::ALL.iter().any(|role| self.own_account(*role) == account)
    }

    pub fn email(&self, account: &str) -> String {
        if is_pre_existing_account(account) {
            return account.to_owned();
        }
        // An old project's id may start with its domain, as in `example.org:shop`.
        let project: Vec<_> = self.id().rsplit(':').collect();
        format!("{account}@{}.iam.gserviceaccount.com", project.join("."))
    }

    /// The name by which resources refer to an account: the id of one that keelyard creates, or else its address.
    pub fn account_with_email(&self, email: &str) -> String {
        let mut own = Role::ALL.iter().map(|role| self.own_account(*role));
        own.find(|account| self.email(account) == email).unwrap_or_else(|| email.to_owned())
    }

    pub fn account_path(&self, account: &str) -> String {
        // A pre-existing account may be in another project.
        let project = if is_pre_existing_account(account) { "-" } else { self.id() };
        format!("projects/{project}/serviceAccounts/{}", self.email(account))
    }

    /// The prefix of the ids of the cluster's custom roles.
    pub fn role_prefix(&self) -> String {
        format!("keelyard_{}_", self.cluster_id)
    }

    pub fn role_path(&self, name: &str) -> String {
        self.path(&format!("roles/{name}"))
    }

    pub fn path(&self, rest: &str) -> String {
        format!("projects/{}/{rest}", self.id())
    }

    pub fn global(&self, rest: &str) -> String {
        self.path(&format!("global/{rest}"))
    }

    pub fn regional(&self, rest: &str) -> String {
        self.path(&format!("regions/{}/{rest}", self.settings.region))
    }

    pub fn zonal(&self, zone: &str, rest: &str) -> String {
        self.path(&format!("zones/{zone}/{rest}"))
    }

    pub fn network_path(&self, name: &str) -> String {
        self.global(&format!("networks/{name}"))
    }

    pub fn subnet_path(&self, name: &str) -> String {
        self.regional(&format!("subnetworks/{name}"))
    }
}
