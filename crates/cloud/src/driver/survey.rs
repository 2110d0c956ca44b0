//! Resolves what the spec leaves open, and compares the result with the cloud. Nothing here changes the cloud.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use keelyard_engine::{Action, Resource, plan, retrying};
use keelyard_provider::{NodeEndpoint, Survey};
use keelyard_spec::DesiredNode;

use super::{CloudDriver, groups};
use crate::{Cloud, CloudChoices, CloudDesign, ResourceChanges, Slot};

/// Each probe is an `ssh` process on the operator's machine.
const MAX_SSH_PROBES: usize = 32;

impl<C: Cloud> CloudDriver<C> {
    /// The spec's single machines, in the spec's order.
    fn single_machines(&self) -> Vec<DesiredNode> {
        CloudChoices::default().nodes_without_slots(&self.cluster.spec, C::HAS_SCALING_GROUPS)
    }

    fn known_node(&self, name: &str) -> Option<&NodeEndpoint> {
        self.cluster.known_nodes.iter().find(|known| known.node.name == name)
    }

    /// The stored choices, without those that the spec no longer needs.
    pub(super) async fn retained_choices(&self) -> Result<CloudChoices> {
        self.load_state().await?;
        let mut choices = self.with_view(|view| view.state.choices.clone())?;
        let wanted = self.single_machines();
        choices.slots.retain_mut(|slot| match wanted.iter().find(|node| node.name == slot.node.name) {
            Some(node) => {
                slot.node = node.clone();
                true
            }
            None => self.known_node(&slot.name).is_some(),
        });
        choices.forget_former_pools(&self.cluster.spec);
        self.unpin_images(&mut choices);
        Ok(choices)
    }

    /// Resolves all that the spec leaves open, and observes the cloud at the same time.
    pub(super) async fn resolve_and_observe(&self) -> Result<()> {
        let mut choices = self.retained_choices().await?;
        tokio::try_join!(self.cloud.resolve_choices(&mut choices), self.read_resources())?;
        self.with_view(|view| view.state.choices = choices)?;
        self.move_empty_slots()?;
        self.take_inventory().await
    }

    /// With `never_shrink`, no scaling group gets smaller than it is now.
    pub(super) fn design(&self, never_shrink: bool) -> Result<CloudDesign> {
        let desired_state = self.desired_state()?;
        let state = self.with_view(|view| view.state.clone())?;
        let by_node = BTreeMap::from_iter(state.choices.slots.iter().map(|slot| (&slot.node.name, slot)));
        let slot = |node: &DesiredNode| {
            let slot = by_node.get(&node.name).copied();
            slot.cloned().with_context(|| format!("no address or zone was chosen for {}", node.name))
        };
        let slots = self.single_machines().iter().map(slot).collect::<Result<_>>()?;
        let sizes = if C::HAS_SCALING_GROUPS {
            groups::sizes(&self.cluster.spec, &self.inventory().group_sizes, never_shrink)
        } else {
            BTreeMap::new()
        };
        Ok(CloudDesign {
            id: self.cluster.id.clone(),
            blueprint: desired_state.blueprint.clone(),
            choices: CloudChoices { slots, ..state.choices },
            authorized_keys: [&[state.ssh_key.public], &self.settings.ssh.authorized_keys[..]].concat(),
            join_ca: state.join_authority.cert,
            service_account_key: desired_state.service_account_key.clone(),
            sizes,
        })
    }

    pub(super) async fn compare(&self) -> Result<Survey> {
        let desired_state = self.desired_state()?;
        self.load_state().await?;
        let ((), cannot_launch) = tokio::try_join!(self.resolve_and_observe(), self.pools_whose_image_is_gone())?;
        // A run that connects to no machine cannot drain one, so it leaves out deletions and replacements.
        let cannot_drain = desired_state.initialized && desired_state.only_infrastructure;
        let design = self.design(cannot_drain)?;
        let resources = C::resources(&design)?;
        let observed = self.observed()?;
        let work = plan(&resources, &observed, &self.cluster.id)?;
        let mut survey = Survey { changes: work.plan().changes.clone(), cannot_launch, ..Survey::default() };
        if cannot_drain || !desired_state.has_all_addons {
            survey.changes.retain(|change| change.action != Action::Delete && !work.held().contains(&change.key()));
        }

        for slot in &design.choices.slots {
            let node = DesiredNode { name: slot.name.clone(), ..slot.node.clone() };
            let mut endpoint = NodeEndpoint { node, address: slot.address, ssh_ports: Vec::new() };
            if desired_state.initialized && work.held().contains(&C::machine_key(slot)) {
                // The machine keeps its present architecture until it is replaced.
                if let Some(known) = self.known_node(&slot.name) {
                    endpoint = known.clone();
                }
                if desired_state.has_all_addons && !self.is_managed_by_terraform() {
                    survey.outdated.insert(slot.name.clone());
                }
            }
            if let Some(known) = self.endpoint_before_address_was_lost(slot)? {
                endpoint = known.clone();
                let cause = format!("its address {} was released, and the cloud will not give it back", known.address);
                survey.unreachable.insert(slot.name.clone(), cause);
            }
            survey.node_endpoints.push(endpoint);
        }
        survey.warnings.extend(self.inventory().warnings.iter().cloned());
        if desired_state.has_all_addons && !desired_state.only_infrastructure {
            let secrets = self.with_view(|view| view.state.secrets.clone())?;
            survey.warnings.extend(retrying(&self.limits, || self.cloud.check_secrets(&secrets)).await?);
        }
        if !self.is_managed_by_terraform() {
            let changes = ResourceChanges::new(&resources, &observed, &survey.changes);
            survey.warnings.extend(self.cloud.check_changes(&changes).await?);
            self.mark_members_to_be_outdated(&resources, &survey)?;
        } else if !survey.changes.is_empty() {
            let warning = out_of_date_warning(&survey);
            survey.warnings.push(warning);
        }
        survey.warnings.extend(self.former_zone_warnings(&design.choices.slots));
        self.probe_machines(&mut survey).await?;
        Ok(survey)
    }

    /// etcd and Kubernetes know a node by the address with which it joined, so it keeps that until it is replaced.
    fn endpoint_before_address_was_lost(&self, slot: &Slot) -> Result<Option<&NodeEndpoint>> {
        let desired_state = self.desired_state()?;
        let has_joined = desired_state.initialized && !desired_state.joining.contains(&slot.name);
        if !has_joined || !self.inventory().chosen_addresses.contains_key(&slot.node.name) {
            return Ok(None);
        }
        Ok(self.cluster.known_nodes.iter().find(|known| known.node.name == slot.name && known.address != slot.address))
    }

    /// Until the next observation, members count as outdated if the planned changes will make them so.
    fn mark_members_to_be_outdated(&self, resources: &[C::Resource], survey: &Survey) -> Result<()> {
        let by_key = BTreeMap::from_iter(resources.iter().map(|resource| (resource.key(), resource)));
        let mut pools = BTreeSet::new();
        for change in survey.changes.iter().filter(|change| change.action == Action::Update) {
            let Some(&resource) = by_key.get(&change.key()) else { continue };
            pools.extend(change.fields.iter().filter_map(|field| C::pool_outdated_by(resource, &field.path)));
        }
        self.with_view(|view| {
            for instance in &mut Arc::make_mut(&mut view.inventory).instances {
                if instance.is_group_member && pools.contains(instance.pool.as_str()) {
                    instance.is_outdated = true;
                }
            }
        })
    }

    /// Finds out which single machines are absent, and which do not answer over SSH.
    async fn probe_machines(&self, survey: &mut Survey) -> Result<()> {
        let desired_state = self.desired_state()?;
        let ssh = self.ssh()?;
        let names: BTreeSet<_> =
            survey.node_endpoints.iter().chain(&self.cluster.known_nodes).map(|endpoint| &endpoint.node.name).collect();
        let mut probes = Vec::new();
        for name in names {
            let has_joined =
                desired_state.initialized && !desired_state.joining.contains(name) && self.known_node(name).is_some();
            if !has_joined || !self.is_running(name) {
                survey.absent.insert(name.clone());
            } else if !desired_state.only_infrastructure {
                let ssh = &ssh;
                probes.push(async move { (name.clone(), ssh.connect(name).await) });
            }
        }
        let results: Vec<_> = stream::iter(probes).buffer_unordered(MAX_SSH_PROBES).collect().await;
        for (name, result) in results {
            if let Err(cause) = result {
                survey.unreachable.insert(name, format!("{cause:#}"));
            }
        }
        Ok(())
    }
}

fn out_of_date_warning(survey: &Survey) -> String {
    let shown: Vec<_> = survey.changes.iter().take(3).map(ToString::to_string).collect();
    let more = if survey.changes.len() > shown.len() { ", and more" } else { "" };
    let replaces = survey.changes.iter().any(|change| change.action == Action::Replace);
    let replace_hint = if replaces { ", with `-replace` for one machine at a time" } else { "" };
    format!(
        "the infrastructure is out of date ({}{more}), and Terraform manages it; run `keelyard render terraform` and \
         apply that{replace_hint}",
        shown.join(", ")
    )
}
