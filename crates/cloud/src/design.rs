//! The inputs from which a cloud's resources are derived.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use keelyard_model::user_data::{self, JoinParameters, UserData};
use keelyard_model::{Blueprint, NodeScope};
use keelyard_spec::{DesiredNode, Pool, Role, Spec};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug)]
pub struct CloudDesign {
    /// The cluster's id, which every resource must carry from its creation.
    pub id: String,
    pub blueprint: Blueprint,
    /// These have a slot for each single machine of the spec, and no other slot.
    pub choices: CloudChoices,
    /// keelyard's own key and the spec's, each a line as in `authorized_keys`.
    pub authorized_keys: Vec<String>,
    /// The join CA's certificate, as PEM.
    pub join_ca: String,
    /// The public key that verifies service-account tokens, as PEM.
    pub service_account_key: String,
    /// The size of each scaling group, by pool.
    pub sizes: BTreeMap<String, GroupSize>,
}

/// The sizes to set on a scaling group. They allow for the autoscaler's choice, and for members that are not drained
/// yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupSize {
    pub min: u32,
    pub max: u32,
    pub desired: u32,
}

/// What was resolved once with the cloud's help, and stays fixed from then on. It is stored in state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CloudChoices {
    /// The slots of machines that are about to be removed are included, so that no new machine gets their address.
    pub slots: Vec<Slot>,
    /// The pinned image of each pool.
    pub images: BTreeMap<String, PinnedImage>,
    /// Whatever else this cloud must store, such as each zone's range. See [`crate::Note`].
    pub(crate) notes: BTreeMap<String, String>,
}

/// The name, zone and address of a single machine, which stay the same when the machine is replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    /// The node as the spec has it, with a name such as `control-1`.
    pub node: DesiredNode,
    /// The Node's name in Kubernetes, in the form that the cloud controller manager requires.
    pub name: String,
    pub zone: Option<String>,
    pub address: Ipv4Addr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinnedImage {
    /// What the spec requested: see [`PinnedImage::requested_by`]. Another image is looked up only when that changes.
    #[serde(rename = "asked")]
    pub requested: String,
    pub id: String,
}

impl PinnedImage {
    pub fn requested_by(pool: &Pool) -> String {
        format!("{}/{}/{}", pool.os, pool.arch, pool.image.as_deref().unwrap_or_default())
    }
}

/// Pools with the same image and machine settings, so that one check covers all of them.
pub struct EquivalentPools<'s> {
    /// Never empty.
    pub pools: Vec<&'s Pool>,
    /// The id of the image that is already pinned for these pools.
    pub image: Option<String>,
}

/// The prefix of the key in [`CloudChoices::notes`] that holds a pool's last checked [`settings`].
const CHECKED: &str = "checked/";

fn settings(pool: &Pool) -> String {
    let mut values =
        vec![json!(PinnedImage::requested_by(pool)), json!(pool.machine_type), json!(pool.zones), json!(pool.disk)];
    // A pool without extra types keeps the text that the first release stored.
    values.extend(pool.extra_machine_types.iter().map(|machine_type| json!(machine_type)));
    json!(values).to_string()
}

impl CloudChoices {
    /// The pools whose image, machine type, zones and disk have not been checked against the cloud.
    pub fn unchecked_pools<'s>(&self, spec: &'s Spec) -> Vec<EquivalentPools<'s>> {
        let mut equivalent = BTreeMap::<_, Vec<&Pool>>::new();
        for pool in &spec.pools {
            let settings = settings(pool);
            let image = self.image_of(pool);
            let is_checked = self.notes.get(&format!("{CHECKED}{}", pool.name)) == Some(&settings);
            if image.is_none() || !is_checked {
                equivalent.entry((settings, image)).or_default().push(pool);
            }
        }
        equivalent
            .into_iter()
            .map(|((_, image), pools)| EquivalentPools { pools, image: image.map(str::to_owned) })
            .collect()
    }

    /// Pins the pool's image, and records that its present settings have been checked.
    pub fn mark_checked(&mut self, pool: &Pool, image: &str) {
        self.images.insert(
            pool.name.clone(),
            PinnedImage { requested: PinnedImage::requested_by(pool), id: image.to_owned() },
        );
        self.notes.insert(format!("{CHECKED}{}", pool.name), settings(pool));
    }

    pub(crate) fn forget_former_pools(&mut self, spec: &Spec) {
        self.images.retain(|pool, _| spec.pool(pool).is_some());
        self.notes.retain(|key, _| key.strip_prefix(CHECKED).is_none_or(|pool| spec.pool(pool).is_some()));
    }

    fn image_of(&self, pool: &Pool) -> Option<&str> {
        let image = self.images.get(&pool.name)?;
        (image.requested == PinnedImage::requested_by(pool)).then_some(image.id.as_str())
    }

    /// The spec's single machines that have no slot yet.
    pub fn nodes_without_slots(&self, spec: &Spec, has_groups: bool) -> Vec<DesiredNode> {
        let pools = spec.pools.iter().filter(|pool| !has_groups || pool.role == Role::ControlPlane);
        pools.flat_map(Pool::nodes).filter(|node| self.slots.iter().all(|slot| slot.node.name != node.name)).collect()
    }

    /// Sets these nodes' slots to the addresses that the cloud has chosen.
    pub fn set_addresses(&mut self, by_node: &BTreeMap<String, Ipv4Addr>) {
        for slot in &mut self.slots {
            if let Some(address) = by_node.get(&slot.node.name) {
                slot.address = *address;
            }
        }
    }

    /// The pools for which an image must be looked up.
    pub fn pools_without_image<'s>(&self, spec: &'s Spec) -> Vec<&'s Pool> {
        spec.pools.iter().filter(|pool| self.image_of(pool).is_none()).collect()
    }

    /// The zone for one more machine of this pool: the first of its zones that has the fewest machines of its role.
    pub fn next_zone(&self, pool: &Pool) -> Option<String> {
        let peers = self.slots.iter().filter(|slot| slot.node.role == pool.role);
        pool.zones
            .iter()
            .min_by_key(|zone| peers.clone().filter(|slot| slot.zone.as_ref() == Some(zone)).count())
            .cloned()
    }
}

impl CloudDesign {
    pub fn spec(&self) -> &Spec {
        self.blueprint.spec()
    }

    pub fn pool_of(&self, slot: &Slot) -> Result<&Pool> {
        self.spec().pool(&slot.node.pool).with_context(|| format!("{} has no pool", slot.name))
    }

    pub fn image(&self, pool: &Pool) -> Result<&str> {
        Ok(&self.choices.images.get(&pool.name).with_context(|| format!("pool {} has no image", pool.name))?.id)
    }

    /// The spec's `cloudLabels`, overridden by the pool's.
    pub fn labels(&self, pool: Option<&Pool>) -> BTreeMap<String, String> {
        let mut labels = self.spec().cloud_labels.clone();
        if let Some(pool) = pool {
            labels.extend(pool.cloud_labels.clone());
        }
        labels
    }

    /// For a scaling group, `join_host` is the internal endpoint's name or address, which appears once and verbatim.
    pub fn user_data(&self, pool: &Pool, join_host: Option<&str>) -> String {
        let join = join_host.map(|host| JoinParameters { cluster_id: &self.id, host, ca: &self.join_ca });
        let proxy = user_data::first_boot_proxy(self.spec());
        user_data::render(&UserData { pool, authorized_keys: &self.authorized_keys, join, proxy })
    }
}

/// The name, within the cluster, of these nodes' security group or network tag.
pub fn firewall_group_name(nodes: &NodeScope) -> String {
    match nodes {
        NodeScope::All => "nodes".to_owned(),
        NodeScope::Role(role) => role.to_string(),
        NodeScope::Pool(name) => format!("pool-{name}"),
    }
}

#[cfg(test)]
mod tests {
    use keelyard_spec::SourceFile;

    use super::*;

    #[test]
    fn equivalent_pools_are_checked_together_and_keep_their_images() {
        let text = "{name: a, provider: {aws: {region: eu-west-1, zones: [eu-west-1a]}}, firewall: {sshAccess: [192.0.2.0/24]},\
                    pools: [{name: c, role: control-plane, os: ubuntu}, {name: v}, {name: w}]}";
        let context = keelyard_spec::SpecContext::new("/", "/");
        let mut spec = keelyard_spec::parse(&SourceFile::new("a", text), &context, None).unwrap().spec;
        let unchecked = |choices: &CloudChoices, spec: &Spec| {
            let show = |EquivalentPools { pools, image }| {
                String::from_iter(pools.iter().map(|pool| pool.name.as_str())) + &image.unwrap_or_default()
            };
            Vec::from_iter(choices.unchecked_pools(spec).into_iter().map(show))
        };
        let mut choices = CloudChoices::default();
        assert_eq!(unchecked(&choices, &spec), ["vw", "c"]);
        for (pool, image) in spec.pools.iter().zip(["1", "2", "3"]) {
            choices.mark_checked(pool, image);
        }
        assert_eq!(unchecked(&choices, &spec), [""; 0]);
        for pool in &mut spec.pools[1..] {
            pool.machine_type = Some("m7i.large".into());
        }
        assert_eq!(unchecked(&choices, &spec), ["v2", "w3"]);
    }
}
