//! A token, and the catalog that came with it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::Value;

use super::config::Config;
use super::{Fields, Service};

pub struct Session {
    pub(super) token: String,
    renew_at: Instant,
    pub user: String,
    pub project: String,
    pub roles: Vec<String>,
    pub region: String,
    roots: BTreeMap<Service, String>,
}

impl Session {
    /// `body` is what Keystone says about the token.
    pub(super) fn new(config: &Config, keystone: &str, token: String, body: &Value) -> Result<Self> {
        let project = body["project"].id().to_owned();
        ensure!(!project.is_empty() && !token.is_empty(), "{keystone} gave no token for a project; check auth_url");
        let interface = config.interface();
        let endpoints = |service: Service| {
            let entries =
                body.list("catalog").iter().filter(move |entry| service.types().contains(&entry.text("type")));
            entries.flat_map(|entry| entry.list("endpoints")).filter(move |one| one.text("interface") == interface)
        };
        let region_of = |endpoint: &Value| endpoint["region_id"].as_str().unwrap_or(endpoint.text("region")).to_owned();

        let regions = Vec::from_iter(endpoints(Service::Nova).map(region_of).collect::<BTreeSet<_>>());
        let region = match (config.get("region_name"), &regions[..]) {
            (_, []) => bail!("the catalog has no compute service with the interface `{interface}`; set `interface`"),
            (None, [only]) => only.clone(),
            (Some(asked), all) if all.iter().any(|one| one == asked) => asked.to_owned(),
            (_, all) => bail!("set region_name in clouds.yaml, or OS_REGION_NAME, to one of: {}", all.join(", ")),
        };

        let mut roots = BTreeMap::from([(Service::Keystone, keystone.to_owned())]);
        for service in [Service::Nova, Service::Neutron, Service::Glance, Service::Octavia, Service::Cinder] {
            let own = config.get(&format!("{}_endpoint_override", service.types()[0].replace('-', "_")));
            let listed = endpoints(service).find(|endpoint| region_of(endpoint) == region);
            if let Some(address) = own.or(listed.map(|endpoint| endpoint.text("url"))) {
                roots.insert(service, service.root(address, &project));
            }
        }

        // By Keystone's clock alone, since this machine's may be off.
        let time = |name| body.text(name).parse::<Timestamp>().ok();
        let life =
            time("expires_at").zip(time("issued_at")).map(|(end, start)| end.duration_since(start).unsigned_abs());
        Ok(Self {
            token,
            renew_at: Instant::now() + life.unwrap_or(Duration::from_secs(600)).mul_f32(0.8),
            user: body["user"].id().to_owned(),
            roles: body.list("roles").iter().map(|role| role.text("name").to_owned()).collect(),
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

    pub fn root(&self, service: Service) -> Result<&str> {
        let root = self.roots.get(&service).map(String::as_str);
        root.with_context(|| format!("the region {} has no {} service", self.region, service.types()[0]))
    }
}
