//! Reads state and the cloud into the driver's view. Nothing here changes either.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use keelyard_engine::{observe, retrying};
use keelyard_spec::Role;

use super::{CloudDriver, CloudView};
use crate::ssh::{SshSessions, SshTarget};
use crate::state::CloudState;
use crate::{Cloud, CloudInstance, CloudInventory, Slot, lock};

impl<C: Cloud> CloudDriver<C> {
    /// Loads the cloud's state document on the first call. A cluster that has none gets new keys.
    pub(super) async fn load_state(&self) -> Result<()> {
        if lock(&self.view).is_some() {
            return Ok(());
        }
        let stored = self.state.read::<CloudState>().await?.filter(|state| state.id == self.cluster.id);
        let state = match &stored {
            Some(state) => state.clone(),
            None => CloudState::new(&self.cluster.id)?,
        };
        self.cloud.load_choices(&state.choices)?;
        let ssh = SshSessions::new(&state, self.settings.ssh.jump.clone())?;
        *lock(&self.view) = Some(CloudView { state, stored, observed: Arc::default(), inventory: Arc::default(), ssh });
        Ok(())
    }

    pub(super) async fn observe_cloud(&self) -> Result<()> {
        self.read_resources().await?;
        self.take_inventory().await
    }

    pub(super) async fn read_resources(&self) -> Result<()> {
        let observed = observe(&self.cloud, &self.limits).await?;
        self.with_view(|view| view.observed = Arc::new(observed))
    }

    pub(super) async fn take_inventory(&self) -> Result<()> {
        let choices = self.with_view(|view| view.state.choices.clone())?;
        let observed = self.observed()?;
        let mut inventory = retrying(&self.limits, || self.cloud.inventory(&choices, &observed)).await?;
        inventory.instances.sort_by(|one, other| one.name.cmp(&other.name));
        self.with_view(|view| {
            view.state.choices.set_addresses(&inventory.chosen_addresses);
            self.record_login_users(&mut view.state, &inventory);
            let updated = view.ssh.update(ssh_targets(&inventory, &view.state));
            view.inventory = Arc::new(inventory);
            updated
        })?
    }

    /// A machine keeps the login user of the OS that it was created with, even if its pool's OS changes later.
    fn record_login_users(&self, state: &mut CloudState, inventory: &CloudInventory) {
        let former = std::mem::take(&mut state.login_users);
        let single_machines = state.choices.slots.iter().map(|slot| (&slot.name, &slot.node.pool));
        let members = inventory.instances.iter().filter(|instance| instance.is_group_member);
        let members = members.map(|member| (&member.name, &member.pool));
        let existing: BTreeSet<_> = inventory.instances.iter().map(|instance| &instance.name).collect();
        for (name, pool) in single_machines.chain(members) {
            if existing.contains(name)
                && let Some(user) = former.get(name)
            {
                state.login_users.insert(name.clone(), user.clone());
            } else if let Some(pool) = self.cluster.spec.pool(pool) {
                state.login_users.insert(name.clone(), C::login_user(pool).to_owned());
            }
        }
    }
}

/// How to log in to each running machine, by node name.
fn ssh_targets(inventory: &CloudInventory, state: &CloudState) -> BTreeMap<String, SshTarget> {
    let mut targets = BTreeMap::new();
    for instance in inventory.instances.iter().filter(|instance| !instance.is_stopped) {
        if let Some(target) = ssh_target(instance, state) {
            targets.insert(instance.name.clone(), target);
        }
    }
    targets
}

fn ssh_target(instance: &CloudInstance, state: &CloudState) -> Option<SshTarget> {
    let is_control_plane_slot = |slot: &Slot| slot.name == instance.name && slot.node.role == Role::ControlPlane;
    let is_control_plane = !instance.is_group_member && state.choices.slots.iter().any(is_control_plane_slot);
    // Workers are reached through a control-plane node, and so at their private address.
    let address = match instance.public_address {
        Some(public_address) if is_control_plane => public_address,
        _ => instance.address,
    };
    let user = state.login_users.get(&instance.name)?.clone();
    Some(SshTarget { instance_id: instance.id.clone(), address, user, is_control_plane })
}
