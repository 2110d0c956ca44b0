//! A pool of workers: one managed instance group in each of its zones, since the autoscaler knows no regional ones.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use keelyard_engine::Key;
use keelyard_model::cloud::GCE_POOL_LABEL;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Address, Kind, Machine, Template};
use crate::home::{Home, marked};
use crate::json::{items, name_in, number, text};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub pool: String,
    /// In the order in which they are filled.
    #[serde(serialize_with = "sorted")]
    pub zones: Vec<String>,
    /// Of all zones together.
    pub size: u32,
    /// More than one only while a change is under way.
    pub templates: BTreeSet<String>,
    /// Whether Google replaces outdated members by itself, which drains none.
    pub rolls_itself: bool,
    /// The template's contents, so that a plan shows why members are replaced.
    pub machine: Option<Machine>,
    /// Reserved first, or a member might be given one of them.
    #[serde(skip)]
    pub fixed_addresses: Vec<String>,
}

fn sorted<S: Serializer>(zones: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(BTreeSet::from_iter(zones))
}

pub fn templates_of(manager: &Value) -> BTreeSet<String> {
    let versions = items(&manager["versions"]).chain([manager]);
    versions.filter_map(|version| version.get("instanceTemplate")).map(name_in).collect()
}

pub fn size_of(manager: &Value) -> u32 {
    number(&manager["targetSize"]).unwrap_or_default()
}

pub fn rolls_itself(manager: &Value) -> bool {
    manager["updatePolicy"]["type"] == "PROACTIVE"
}

impl Group {
    /// `managers` are those of one name.
    pub fn read(managers: &[&Value], known: &[Template]) -> Self {
        let first = managers.first().copied().unwrap_or(&Value::Null);
        let templates: BTreeSet<_> = managers.iter().flat_map(|manager| templates_of(manager)).collect();
        Self {
            name: text(&first["name"]),
            pool: marked(first, GCE_POOL_LABEL).unwrap_or_default(),
            zones: managers.iter().map(|manager| name_in(&manager["zone"])).collect(),
            size: managers.iter().map(|manager| size_of(manager)).sum(),
            rolls_itself: managers.iter().any(|manager| rolls_itself(manager)),
            machine: known.iter().find(|one| templates.contains(&one.name)).map(|one| one.machine.clone()),
            templates,
            fixed_addresses: Vec::new(),
        }
    }

    pub fn description(&self, home: &Home) -> String {
        format!("{} {GCE_POOL_LABEL}={}", home.mark(), self.pool)
    }

    /// What may change in a group that exists.
    pub fn settings(&self, home: &Home) -> Value {
        let version = |name| json!({"instanceTemplate": home.global(&format!("instanceTemplates/{name}"))});
        json!({
            "versions": Vec::from_iter(self.templates.iter().map(version)),
            "updatePolicy": {"type": if self.rolls_itself { "PROACTIVE" } else { "OPPORTUNISTIC" }, "minimalAction": "REPLACE"},
            // Otherwise a listing ends at 1000 members.
            "listManagedInstancesResults": "PAGINATED",
        })
    }

    /// The total to set now. The autoscaler may have gone from `surveyed` to `present` since the plan was made, and
    /// Google drains no member that a smaller size ends.
    pub fn size_to_set(&self, surveyed: u32, present: u32) -> u32 {
        match self.size.cmp(&surveyed) {
            Ordering::Equal => present,
            Ordering::Greater => self.size.max(present),
            // The plan did not list the new members. The next one does.
            Ordering::Less if present > surveyed => present,
            Ordering::Less => self.size,
        }
    }

    /// Each zone's size, with as few changes to the present ones as make the total. A zone that has left the pool
    /// gets no new member, and is the first to lose one.
    pub fn spread(&self, mut sizes: BTreeMap<String, u32>) -> BTreeMap<String, u32> {
        for zone in &self.zones {
            sizes.entry(zone.clone()).or_default();
        }
        let present: u32 = sizes.values().sum();
        for _ in present..self.size {
            if let Some(zone) = self.zones.iter().min_by_key(|zone| sizes[*zone]) {
                *sizes.entry(zone.clone()).or_default() += 1;
            }
        }
        for _ in self.size..present {
            let filled = sizes.iter_mut().filter(|(_, size)| **size > 0);
            if let Some((_, size)) = filled.max_by_key(|(zone, size)| (!self.zones.contains(zone), **size)) {
                *size -= 1;
            }
        }
        sizes
    }
}

impl Kind for Group {
    const KIND: &str = "managed-group";

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<Key> {
        let addresses = self.fixed_addresses.iter().map(|name| Address::key(name));
        self.templates.iter().map(|name| Template::key(name)).chain(addresses).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(size: u32, present: &[(&str, u32)]) -> Vec<u32> {
        let group = Group { zones: vec!["b".into(), "a".into()], size, ..Group::read(&[], &[]) };
        group.spread(present.iter().map(|(zone, size)| (zone.to_string(), *size)).collect()).into_values().collect()
    }

    #[test]
    fn a_size_that_changed_since_the_survey_is_never_lowered_unplanned() {
        let size =
            |wanted, surveyed, present| Group { size: wanted, ..Group::read(&[], &[]) }.size_to_set(surveyed, present);
        assert_eq!([3, 5, 8].map(|present| size(5, 5, present)), [3, 5, 8]);
        assert_eq!([3, 5, 8].map(|present| size(6, 5, present)), [6, 6, 8]);
        assert_eq!([3, 5, 8].map(|present| size(2, 5, present)), [2, 2, 8]);
    }

    #[test]
    fn members_are_spread_with_the_fewest_changes() {
        assert_eq!(spread(3, &[]), [1, 2]);
        assert_eq!(spread(5, &[("a", 5), ("b", 0)]), [5, 0]);
        assert_eq!(spread(7, &[("a", 5), ("b", 0)]), [5, 2]);
        assert_eq!(spread(3, &[("a", 3), ("b", 1), ("left", 1)]), [2, 1, 0]);
        assert_eq!(spread(3, &[("left", 1)]), [1, 1, 1]);
    }
}
