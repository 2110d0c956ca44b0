//! Moves a single machine out of a zone that its pool no longer has, as after that zone has run out of capacity.

use std::collections::BTreeSet;

use anyhow::Result;
use keelyard_spec::Spec;

use super::CloudDriver;
use crate::{Cloud, CloudChoices, Slot};

impl<C: Cloud> CloudDriver<C> {
    /// A slot gets its new zone while it has no machine: before the first is created, or once `replace` has terminated
    /// one.
    pub(super) fn move_empty_slots(&self) -> Result<()> {
        if !C::MOVES_EMPTY_SLOTS {
            return Ok(());
        }
        self.with_view(|view| {
            let existing: BTreeSet<_> = view.observed.iter().map(|item| &item.key).collect();
            let is_empty = |slot: &Slot| !existing.contains(&C::machine_key(slot));
            move_slots(&self.cluster.spec, &mut view.state.choices, is_empty);
        })
    }

    /// A warning for each machine that [`Self::move_empty_slots`] had to leave where it is.
    pub(super) fn former_zone_warnings(&self, slots: &[Slot]) -> Vec<String> {
        if !C::MOVES_EMPTY_SLOTS {
            return Vec::new();
        }
        let warning = |slot: &Slot| {
            let zone = former_zone(&self.cluster.spec, slot)?;
            let name = &slot.node.name;
            Some(format!("{name} is in {zone}, which its pool no longer has; `keelyard replace {name}` moves it"))
        };
        slots.iter().filter_map(warning).collect()
    }
}

fn former_zone<'s>(spec: &Spec, slot: &'s Slot) -> Option<&'s String> {
    let pool = spec.pool(&slot.node.pool)?;
    slot.zone.as_ref().filter(|zone| !pool.zones.contains(zone))
}

fn move_slots(spec: &Spec, choices: &mut CloudChoices, is_empty: impl Fn(&Slot) -> bool) {
    for index in 0..choices.slots.len() {
        let slot = &choices.slots[index];
        if former_zone(spec, slot).is_some()
            && is_empty(slot)
            && let Some(pool) = spec.pool(&slot.node.pool)
        {
            choices.slots[index].zone = choices.next_zone(pool);
        }
    }
}

#[cfg(test)]
mod tests {
    use keelyard_spec::{SourceFile, SpecContext};

    use super::*;

    #[test]
    fn only_a_slot_without_a_machine_leaves_a_former_zone() {
        let text = "{name: a, provider: {gce: {project: shop-prod, region: us-east1, zones: [us-east1-c, us-east1-d]}},\
                    firewall: {sshAccess: [192.0.2.0/24]}, pools: [{name: c, role: control-plane, count: 3}]}";
        let spec = keelyard_spec::parse(&SourceFile::new("a", text), &SpecContext::new("/", "/"), None).unwrap().spec;
        let mut choices = CloudChoices::default();
        for (node, zone) in spec.nodes().into_iter().zip(["us-east1-b", "us-east1-c", "us-east1-b"]) {
            let name = node.name.clone();
            choices.slots.push(Slot { node, name, zone: Some(zone.to_owned()), address: [10, 0, 0, 1].into() });
        }
        move_slots(&spec, &mut choices, |slot| slot.name != "c-3");
        let zones: Vec<_> = choices.slots.iter().filter_map(|slot| slot.zone.as_deref()).collect();
        assert_eq!(zones, ["us-east1-d", "us-east1-c", "us-east1-b"]);
    }
}
