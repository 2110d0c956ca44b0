//! From a [`CloudDesign`] to the resources that it needs.

mod access;
mod balancers;
mod firewall;
mod interruptions;
mod machines;
mod network;

use anyhow::Result;
use keelyard_cloud::CloudDesign;
use keelyard_model::cloud::{CLUSTER_TAG, CloudNames, POOL_TAG};
use keelyard_spec::{AwsProvider, Pool};

pub use self::firewall::OWN_SECURITY_GROUPS;
pub use self::network::PUBLIC_ROUTES;
use crate::layout::NetworkLayout;
use crate::ownership::{RESOURCE_TAG, Tags};
use crate::{Resource, notes, settings_of};

/// The longest name of a load balancer or a target group.
const MAX_BALANCER_NAME_LENGTH: usize = 32;
const MAX_NAME_LENGTH: usize = 64;

struct Designer<'a> {
    design: &'a CloudDesign,
    settings: &'a AwsProvider,
    names: CloudNames<'a>,
    layout: NetworkLayout,
    all: Vec<Resource>,
}

pub fn resources(design: &CloudDesign) -> Result<Vec<Resource>> {
    let settings = settings_of(design.spec())?;
    let names = CloudNames::new(design.spec(), &design.id);
    let layout = design.choices.get(&notes::LAYOUT)?.unwrap_or_default();
    let mut designer = Designer { design, settings, names, layout, all: Vec::new() };
    designer.network()?;
    designer.firewall();
    designer.access()?;
    designer.balancers()?;
    designer.machines()?;
    designer.interruptions()?;
    Ok(designer.all)
}

impl Designer<'_> {
    fn add(&mut self, resource: impl Into<Resource>) {
        self.all.push(resource.into());
    }

    /// The tags of what a scaling group creates. They lack the resource tag, since plans do not list those.
    fn member_tags(&self, name: &str, pool: Option<&Pool>) -> Tags {
        let mut tags = Tags::default().with("Name", format!("{}-{name}", self.names.cluster));
        tags.0.extend(self.design.labels(pool));
        if let Some(pool) = pool {
            tags = tags.with(POOL_TAG, &pool.name);
        }
        tags.with(CLUSTER_TAG, &self.design.id)
    }

    fn tags(&self, name: &str, pool: Option<&Pool>) -> Tags {
        self.member_tags(name, pool).with(RESOURCE_TAG, name)
    }

    /// Adds the tag by which the cluster's controllers find a resource.
    fn for_controllers(&self, tags: Tags) -> Tags {
        tags.with(self.names.controllers_tag(), "owned")
    }

    fn vpc(&self) -> String {
        self.settings.vpc_id.clone().unwrap_or_else(|| "main".to_owned())
    }

    fn account(&self) -> Result<String> {
        self.design.choices.require(&notes::ACCOUNT)
    }

    /// The spec's zones, and those that still hold a control-plane machine.
    fn zones(&self) -> Vec<String> {
        let of_slots = self.design.choices.slots.iter().filter_map(|slot| slot.zone.as_ref());
        let all = std::collections::BTreeSet::from_iter(self.settings.zones.iter().chain(of_slots));
        all.into_iter().cloned().collect()
    }
}
