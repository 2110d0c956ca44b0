//! How a pool's size is divided among its managed instance groups. It does no I/O.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use keelyard_spec::Pool;

use crate::project::Project;

/// One of Google's managed instance groups.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ZonalGroup {
    pub zone: String,
    pub name: String,
}

pub type Sizes = BTreeMap<ZonalGroup, u32>;

impl ZonalGroup {
    /// The groups that a pool should have, in the order in which they are filled.
    pub fn all_of(project: &Project, pool: &Pool) -> Vec<Self> {
        project.names().zonal_groups(pool).into_iter().map(|(zone, name)| Self { zone, name }).collect()
    }

    pub fn path(&self, project: &Project) -> String {
        project.zonal(&self.zone, &format!("instanceGroupManagers/{}", self.name))
    }
}

impl fmt::Display for ZonalGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.zone, self.name)
    }
}

/// The total to set now. The autoscaler may have gone from `planned_from` to `present` since the plan, and Google does
/// not drain the members that a smaller size terminates.
pub fn size_to_set(wanted: u32, planned_from: u32, present: u32) -> u32 {
    match wanted.cmp(&planned_from) {
        Ordering::Equal => present,
        Ordering::Greater => wanted.max(present),
        // The plan did not list the new members. The next one does.
        Ordering::Less if present > planned_from => present,
        Ordering::Less => wanted,
    }
}

/// The size of a group's zone, and then the group's own size, so that zones are balanced first.
pub fn load(sizes: &Sizes, group: &ZonalGroup) -> (u32, u32) {
    let in_zone = sizes.iter().filter(|(other, _)| other.zone == group.zone).map(|(_, size)| size).sum();
    (in_zone, sizes.get(group).copied().unwrap_or(0))
}

/// Divides the total among the groups, with as few changes to their present sizes as possible. A group that is no
/// longer wanted gets no new member, and is the first to lose one.
pub fn spread(total: u32, wanted: &[ZonalGroup], mut sizes: Sizes) -> Sizes {
    for group in wanted {
        sizes.entry(group.clone()).or_default();
    }
    let present: u32 = sizes.values().sum();
    for _ in present..total {
        if let Some(group) = wanted.iter().min_by_key(|group| load(&sizes, group)) {
            *sizes.entry(group.clone()).or_default() += 1;
        }
    }
    for _ in total..present {
        let filled = sizes.iter().filter(|(_, size)| **size > 0).map(|(group, _)| group);
        if let Some(group) = filled.max_by_key(|group| (!wanted.contains(group), load(&sizes, group))).cloned() {
            *sizes.entry(group).or_default() -= 1;
        }
    }
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `zone` or `zone/name`.
    fn group(text: &str) -> ZonalGroup {
        let (zone, name) = text.split_once('/').unwrap_or((text, "main"));
        ZonalGroup { zone: zone.to_owned(), name: name.to_owned() }
    }

    /// The sizes in the order of the groups' zones and names.
    fn sizes(total: u32, wanted: &[&str], present: &[(&str, u32)]) -> Vec<u32> {
        let wanted = Vec::from_iter(wanted.iter().map(|text| group(text)));
        spread(total, &wanted, present.iter().map(|(text, size)| (group(text), *size)).collect())
            .into_values()
            .collect()
    }

    #[test]
    fn a_size_that_changed_since_the_plan_is_never_lowered_unplanned() {
        assert_eq!([3, 5, 8].map(|present| size_to_set(5, 5, present)), [3, 5, 8]);
        assert_eq!([3, 5, 8].map(|present| size_to_set(6, 5, present)), [6, 6, 8]);
        assert_eq!([3, 5, 8].map(|present| size_to_set(2, 5, present)), [2, 2, 8]);
    }

    #[test]
    fn members_are_spread_with_the_fewest_changes() {
        let wanted = &["b", "a"];
        assert_eq!(sizes(3, wanted, &[]), [1, 2]);
        assert_eq!(sizes(5, wanted, &[("a", 5), ("b", 0)]), [5, 0]);
        assert_eq!(sizes(7, wanted, &[("a", 5), ("b", 0)]), [5, 2]);
        assert_eq!(sizes(3, wanted, &[("a", 3), ("b", 1), ("left", 1)]), [2, 1, 0]);
        assert_eq!(sizes(3, wanted, &[("left", 1)]), [1, 1, 1]);
    }

    #[test]
    fn zones_are_balanced_before_machine_types() {
        let wanted = &["a/1", "b/1", "a/2", "b/2"];
        assert_eq!(sizes(2, wanted, &[]), [1, 0, 1, 0]);
        assert_eq!(sizes(5, wanted, &[]), [2, 1, 1, 1]);
        assert_eq!(sizes(4, wanted, &[("a/2", 2)]), [0, 2, 1, 1]);
        assert_eq!(sizes(4, wanted, &[("a/1", 1), ("a/2", 2), ("b/1", 2)]), [1, 1, 2, 0]);
    }
}
