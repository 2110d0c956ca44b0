//! A token, and the catalog that came with it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use keelyard_cloud::reply::null_as_default;
use serde::Deserialize;

use super::{Config, Id, Reply, Service};

#[derive(Deserialize)]
struct Token {
    user: Id,
    /// Absent if the login has no scope.
    project: Option<Id>,
    #[serde(default)]
    roles: Vec<Role>,
    #[serde(default)]
    catalog: Vec<CatalogEntry>,
    issued_at: Timestamp,
    expires_at: Timestamp,
    application_credential: Option<ApplicationCredential>,
}

#[derive(Deserialize)]
struct Role {
    name: String,
}

#[derive(Deserialize)]
struct ApplicationCredential {
    restricted: bool,
}

#[derive(Deserialize)]
struct CatalogEntry {
    #[serde(rename = "type", default, deserialize_with = "null_as_default")]
    kind: String,
    #[serde(default)]
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    url: String,
    region_id: Option<String>,
    /// The older name of `region_id`.
    region: Option<String>,
}

impl Endpoint {
    /// Empty on a cloud that has no regions.
    fn region(&self) -> &str {
        self.region_id.as_deref().or(self.region.as_deref()).unwrap_or_default()
    }
}

impl Token {
    fn endpoints(&self, service: Service, interface: &str) -> Vec<&Endpoint> {
        let entries = self.catalog.iter().filter(|entry| service.types().contains(&entry.kind.as_str()));
        entries.flat_map(|entry| &entry.endpoints).filter(|endpoint| endpoint.interface == interface).collect()
    }
}

pub struct Session {
    pub(super) token: String,
    renew_at: Instant,
    pub user: String,
    pub project: String,
    pub roles: Vec<String>,
    /// Whether the login is an application credential that may not create or delete another.
    pub is_restricted: bool,
    pub region: String,
    roots: BTreeMap<Service, String>,
}

impl Session {
    pub(super) fn new(config: &Config, keystone: &str, reply: &Reply) -> Result<Self> {
        let no_token = || format!("{keystone} gave no token for a project; check auth_url");
        let secret = reply.header("x-subject-token").with_context(no_token)?;
        let token: Token = reply.field("token")?;
        let project = token.project.as_ref().with_context(no_token)?.id.clone();
        let region = choose_region(config, &token)?;

        let mut roots = BTreeMap::from([(Service::Keystone, keystone.to_owned())]);
        for service in Service::IN_CATALOG {
            let endpoints = token.endpoints(service, config.interface());
            let listed = endpoints.into_iter().find(|endpoint| endpoint.region() == region);
            let overridden = config.get(&service.override_setting());
            if let Some(address) = overridden.or(listed.map(|endpoint| endpoint.url.as_str())) {
                roots.insert(service, service.root(address, &project));
            }
        }

        // The lifetime uses only Keystone's clock, since this machine's may be off.
        let lifetime = token.expires_at.duration_since(token.issued_at).unsigned_abs();
        Ok(Self {
            token: secret.to_owned(),
            renew_at: Instant::now() + lifetime.mul_f32(0.8),
            user: token.user.id,
            roles: token.roles.into_iter().map(|role| role.name).collect(),
            is_restricted: token.application_credential.is_some_and(|credential| credential.restricted),
            project,
            region,
            roots,
        })
    }

    pub(super) fn is_fresh(&self) -> bool {
        Instant::now() < self.renew_at
    }

    pub fn has(&self, service: Service) -> bool {
        self.roots.contains_key(&service)
    }

    /// As in OpenStack's policies, the case does not count.
    pub fn has_role(&self, name: &str) -> bool {
        self.roles.iter().any(|role| role.eq_ignore_ascii_case(name))
    }

    pub fn root(&self, service: Service) -> Result<&str> {
        let root = self.roots.get(&service).map(String::as_str);
        root.with_context(|| format!("the region {} has no {} service", self.region, service.official_type()))
    }
}

fn choose_region(config: &Config, token: &Token) -> Result<String> {
    let interface = config.interface();
    let regions: BTreeSet<&str> = token.endpoints(Service::Nova, interface).into_iter().map(Endpoint::region).collect();
    match (config.get("region_name"), &Vec::from_iter(regions)[..]) {
        (_, []) => bail!("the catalog has no compute service with the interface `{interface}`; set `interface`"),
        (None, [only]) => Ok((*only).to_owned()),
        (Some(requested), all) if all.contains(&requested) => Ok(requested.to_owned()),
        (_, all) => bail!("set region_name in clouds.yaml, or OS_REGION_NAME, to one of: {}", all.join(", ")),
    }
}
