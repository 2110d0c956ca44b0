//! What must hold after every step, whatever has failed before.

use keelyard_lifecycle::intent::Intent;
use keelyard_lifecycle::step::{Destruction, Step};

use crate::trace::Trace;
use crate::world::{ApiServer, World};

/// What [`after_step`] needs to know of the world before the step.
pub struct BeforeStep {
    /// The etcd cluster that must keep its quorum.
    protected: Option<usize>,
}

impl BeforeStep {
    /// Records the state before a step, and asserts that the step is allowed to run.
    pub fn step(world: &World, step: &Step, intent: &Intent, trace: &Trace) -> Self {
        if let Some(destruction) = step.destruction() {
            assert!(is_listed(trace, &destruction), "`{step}` was not in the confirmed plan");
            assert!(is_in_scope(intent, &destruction), "`{step}` is no part of {intent:?}");
        }
        let terminated = match step {
            Step::Wipe { node } => Some(node),
            Step::Terminate { member, .. } => Some(&member.place.node.name),
            _ => None,
        };
        let is_initialized = world.record.as_ref().is_some_and(|record| record.initialized);
        if let Some(name) = terminated
            && is_initialized
        {
            let may_have_pods =
                world.machines.get(name).is_some_and(|machine| machine.kubelet.is_some() && !machine.is_drained);
            assert!(!may_have_pods, "{name} is ended without a drain");
            let has_volumes = world.machines.get(name).is_some_and(|machine| !machine.volumes.is_empty());
            let is_allowed = is_listed(trace, &Destruction::Volumes(name.clone()));
            assert!(!has_volumes || is_allowed, "{name} is ended with volumes whose loss was not confirmed");
        }

        if let Step::Reboot { node, boot_id } = step {
            let machine = &world.machines[node];
            let may_have_pods = machine.reboots.to_string() == *boot_id && !machine.is_drained;
            assert!(!may_have_pods || world.machines.len() == 1, "{node} is rebooted without a drain");
        }

        let replaces_data = matches!(step, Step::SetEtcdDataAside { .. } | Step::DestroyCluster)
            && matches!(intent, Intent::Restore { .. } | Intent::Delete);
        let is_being_replaced = world.record.as_ref().is_some_and(|record| record.restoring || record.recovering);
        // With fewer than three voters, any restart of a member is an outage.
        let may_interrupt = |cluster: usize| {
            matches!(step, Step::Configure { .. } | Step::Reboot { .. }) && world.voters(cluster).count() < 3
        };
        let protected = (0..world.etcds.len()).rfind(|cluster| world.has_quorum(*cluster) && !may_interrupt(*cluster));
        let may_end = replaces_data || is_being_replaced || *intent == Intent::Stop;
        Self { protected: if is_initialized && !may_end { protected } else { None } }
    }
}

fn is_listed(trace: &Trace, destruction: &Destruction) -> bool {
    let is_late_member = match destruction {
        Destruction::Drain(name) | Destruction::Terminate(name) => {
            name.starts_with("member") && !trace.known.contains(name)
        }
        _ => false,
    };
    trace.listed.borrow().contains(if is_late_member { &Destruction::LateMembers } else { destruction })
}

/// A command does only its own job, whatever its plan lists.
fn is_in_scope(intent: &Intent, destruction: &Destruction) -> bool {
    match destruction {
        Destruction::Reboot(_) => matches!(intent, Intent::Reboot(_)),
        Destruction::Drain(_) if matches!(intent, Intent::Reboot(_)) => true,
        Destruction::Drain(node)
        | Destruction::Wipe(node)
        | Destruction::Terminate(node)
        | Destruction::Volumes(node) => {
            matches!(intent, Intent::Apply | Intent::Restore { .. }) || intent.replaces(node)
        }
        Destruction::ReplaceEtcdData => matches!(intent, Intent::Restore { .. } | Intent::Recover),
        Destruction::LostVolumes => matches!(intent, Intent::Apply | Intent::Restore { .. }),
        Destruction::LateMembers => false,
        Destruction::DestroyCluster => *intent == Intent::Delete,
    }
}

pub fn after_step(world: &World, step: &Step, before: &BeforeStep) {
    if let Some(cluster) = before.protected {
        assert!(world.has_quorum(cluster), "etcd loses its quorum by `{step}`");
    }
    if !world.record.as_ref().is_some_and(|record| record.initialized) {
        return;
    }
    let servers = world.api_servers();
    let Some(ApiServer { node: server, version: oldest, .. }) = servers.iter().min_by_key(|server| server.version)
    else {
        return;
    };
    for (name, machine) in world.machines.iter().filter(|(_, machine)| machine.runs_kubelet()) {
        let version = machine.kubelet.as_ref().map(|kubelet| kubelet.version);
        assert!(version <= Some(*oldest), "after `{step}`, kubelet on {name} is newer than the API server on {server}");
    }
}
