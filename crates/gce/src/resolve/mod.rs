//! Looks up what only the cloud can tell: images, free addresses, and whether the spec can work there.

pub mod footprint;
pub mod images;
mod network;
mod pools;

use std::collections::BTreeSet;

use anyhow::Result;
use keelyard_cloud::CloudChoices;
use keelyard_engine::ProviderError;

use crate::Gce;
use crate::notes::{HAS_PRE_EXISTING_NAT, INTERNAL_ADDRESS};

impl Gce {
    pub(crate) async fn resolve(&self, mut choices: CloudChoices) -> Result<CloudChoices, ProviderError> {
        let mut problems = self.resolve_pools(&mut choices).await?;
        problems.extend(self.resolve_footprint(&mut choices).await?);
        let is_new = !choices.has(&INTERNAL_ADDRESS);
        if is_new && self.project.settings.network.is_some() {
            problems.extend(self.check_pre_existing_network().await?);
            if self.has_pre_existing_nat().await? {
                choices.set(&HAS_PRE_EXISTING_NAT, true)?;
            }
        }
        self.require_no_problems(&problems)?;
        if is_new || !choices.nodes_without_slots(&self.spec, true).is_empty() {
            let subnet_exists = !is_new || self.project.settings.subnet.is_some();
            let taken = if subnet_exists { self.taken_addresses().await? } else { BTreeSet::new() };
            self.assign_addresses(&mut choices, taken)?;
        }
        Ok(choices)
    }

    /// Returns false, with nothing changed, if a pre-existing network must be read first.
    pub(crate) fn resolve_offline(&self, choices: &mut CloudChoices) -> Result<bool> {
        if self.project.settings.network.is_some() {
            return Ok(choices.has(&INTERNAL_ADDRESS) && choices.nodes_without_slots(&self.spec, true).is_empty());
        }
        self.assign_addresses(choices, BTreeSet::new())?;
        Ok(true)
    }
}
