//! Scaling groups: their members and their sizes.

use std::collections::BTreeMap;

use keelyard_provider::{NodeEndpoint, ScalingGroupMember, ScalingGroups};
use keelyard_spec::{Arch, DesiredNode, Pool, Role, Spec};

use crate::{CloudInstance, CloudInventory, GroupSize};

pub fn from_inventory(spec: &Spec, inventory: &CloudInventory) -> ScalingGroups {
    let member = |instance: &CloudInstance| {
        let arch = spec.pool(&instance.pool).map_or(Arch::Amd64, |pool| pool.arch);
        let node = DesiredNode {
            name: instance.name.clone(),
            pool: instance.pool.clone(),
            role: Role::Worker,
            arch,
            host: None,
        };
        ScalingGroupMember {
            place: NodeEndpoint { node, address: instance.address, ssh_ports: Vec::new() },
            provider_id: instance.provider_id.clone(),
            zone: instance.zone.clone(),
            is_outdated: instance.is_outdated,
            is_detached: instance.is_detached,
        }
    };
    let members = inventory.instances.iter().filter(|instance| instance.is_group_member).map(member).collect();
    ScalingGroups { members, sizes: inventory.group_sizes.clone() }
}

/// With `never_shrink`, no group gets smaller, since the cloud would terminate members that were not drained.
pub fn sizes(spec: &Spec, present: &BTreeMap<String, u32>, never_shrink: bool) -> BTreeMap<String, GroupSize> {
    let size = |pool: &Pool| {
        let current = present.get(&pool.name).copied();
        let floor = if never_shrink { current.unwrap_or(0) } else { 0 };
        let range = pool.size_range();
        let min = *range.start();
        let max = floor.max(*range.end());
        let desired = pool.desired_size(current).max(floor);
        (pool.name.clone(), GroupSize { min, max, desired })
    };
    spec.pools.iter().filter(|pool| pool.role == Role::Worker).map(size).collect()
}

#[cfg(test)]
mod tests {
    use keelyard_spec::{SourceFile, SpecContext};

    use super::*;

    fn size(pool: &str, now: Option<u32>, never_shrink: bool) -> [u32; 3] {
        let text = format!(
            "{{name: a, provider: {{aws: {{region: eu-west-1, zones: [eu-west-1a]}}}}, firewall: {{sshAccess: [192.0.2.0/24]}},\
             pools: [{{name: c, role: control-plane}}, {{name: w, {pool}}}]}}"
        );
        let spec = keelyard_spec::parse(&SourceFile::new("a", text), &SpecContext::new("/", "/"), None).unwrap().spec;
        let GroupSize { min, max, desired } =
            sizes(&spec, &now.map(|now| ("w".to_owned(), now)).into_iter().collect(), never_shrink)["w"];
        [min, desired, max]
    }

    #[test]
    fn the_autoscalers_choice_stays_within_the_bounds() {
        let pool = "count: 2, minCount: 1, maxCount: 9";
        assert_eq!([None, Some(7), Some(12)].map(|now| size(pool, now, false)), [[1, 2, 9], [1, 7, 9], [1, 9, 9]]);
    }

    #[test]
    fn a_group_shrinks_only_when_no_member_awaits_its_drain() {
        assert_eq!(size("count: 2", Some(5), true), [2, 5, 5]);
        assert_eq!(size("count: 2", Some(5), false), [2, 2, 2]);
        assert_eq!(size("count: 2", Some(1), true), [2, 2, 2]);
    }
}
