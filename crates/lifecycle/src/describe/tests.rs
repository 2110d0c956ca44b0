//! Pins the names that scripts read in the plan's JSON and in the log.

use jiff::Timestamp;
use keelyard_protocol::etcd::MemberChange;

use super::*;
use crate::step::{Availability, RecordChange};

fn name() -> String {
    "a".to_owned()
}

#[test]
fn actions_keep_their_names() {
    let phases = PhaseSelection::all().only(&[Phase::Certs]);
    let actions = [
        (Step::Save(RecordChange::Begin), "save"),
        (Step::EncryptSecrets, "encrypt-state"),
        (Step::StoreKeys, "store-keys"),
        (Step::StoreFiles, "store-files"),
        (Step::AdvanceCaRotation(None), "rotate-ca"),
        (Step::FetchBundle, "fetch-bundle"),
        (Step::EnsureMachines { nodes: Vec::new() }, "ensure-machines"),
        (Step::PowerOff { node: name() }, "power-off"),
        (Step::StopNetwork, "stop-network"),
        (Step::BuildInfrastructure, "build-infrastructure"),
        (Step::PruneInfrastructure, "prune-infrastructure"),
        (Step::Wipe { node: name() }, "wipe"),
        (Step::ReplaceLateMembers, "replace-late-workers"),
        (Step::DestroyCluster, "destroy"),
        (Step::Upload { node: name() }, "upload"),
        (Step::Configure { node: name(), phases, mode: ConfigureMode::Start }, "configure"),
        (Step::Configure { node: name(), phases, mode: ConfigureMode::Roll }, "roll"),
        (Step::RestartKubelet { node: name() }, "restart-kubelet"),
        (Step::Reboot { node: name(), boot_id: name() }, "reboot"),
        (Step::StopApiServer { node: name() }, "stop-api-server"),
        (Step::StopControlPlane { node: name() }, "stop-control-plane"),
        (Step::StopWorkloads { node: name() }, "stop-workloads"),
        (Step::StopSystemPods { node: name() }, "stop-system-pods"),
        (Step::CheckQuorum { node: name(), change: MemberChange::Remove, via: name() }, "check-quorum"),
        (Step::JoinEtcd { node: name(), via: name() }, "join-etcd"),
        (Step::PromoteEtcdMember { node: name(), via: name() }, "promote-etcd-member"),
        (Step::RemoveEtcdMember { node: name(), via: name() }, "remove-etcd-member"),
        (Step::SetEtcdDataAside { node: name() }, "set-etcd-data-aside"),
        (Step::RestoreEtcdSnapshot { node: name() }, "restore-etcd"),
        (Step::ForceNewEtcdCluster { node: name() }, "recover-etcd"),
        (Step::CompactEtcd { via: name() }, "compact-etcd"),
        (Step::DefragmentEtcd { node: name() }, "defragment-etcd"),
        (Step::DisarmEtcdAlarms { via: name() }, "disarm-etcd-alarms"),
        (Step::CheckEtcdWritable { via: name() }, "check-etcd"),
        (Step::Backup { via: name() }, "backup"),
        (Step::SyncNodeObjects { nodes: Vec::new() }, "sync-nodes"),
        (Step::DeleteNodeObject { node: name() }, "delete-node"),
        (Step::Cordon { node: name() }, "cordon"),
        (Step::ExcludeFromLoadBalancers { node: name() }, "exclude-from-load-balancers"),
        (Step::Uncordon { node: name() }, "uncordon"),
        (Step::Drain { node: name(), is_kubelet_alive: true }, "drain"),
        (Step::UpdateWebhooks, "update-webhooks"),
        (Step::CheckWebhooks, "check-webhooks"),
        (Step::ReleaseLeases { renewed_before: None }, "release-leases"),
        (Step::ApplySystemObjects, "apply-system-objects"),
        (Step::ApplyAddons, "apply-addons"),
        (Step::ApplyAddonsInOrder { dns_on: Vec::new() }, "apply-addons-in-order"),
        (Step::PrepareFirstPods { nodes: Vec::new() }, "prepare-first-pods"),
        (Step::CreateFirstPods { nodes: Vec::new(), dns_on: Vec::new() }, "create-first-pods"),
        (Step::PrefillEtcd { node: name() }, "prefill-etcd"),
        (Step::CacheDefaultObjects, "cache-default-objects"),
        (Step::PruneAddons, "prune-addons"),
        (Step::CheckVolumes { node: name(), known: Vec::new() }, "check-volumes"),
        (Step::DeleteVolumes { node: name(), volumes: Vec::new() }, "delete-volumes"),
        (Step::DeleteLostVolumes { volumes: Vec::new() }, "delete-lost-volumes"),
        (Step::WriteUserFiles, "write-user-files"),
    ];
    for (step, action) in actions {
        let text = step_text(&step);
        assert_eq!((text.action, text.condition), (action, None));
    }
}

#[test]
fn conditions_keep_their_names() {
    let conditions = [
        (WaitCondition::Api, "api"),
        (WaitCondition::ControlPlane { node: name() }, "control-plane"),
        (WaitCondition::Kubelet { node: name() }, "kubelet"),
        (WaitCondition::NodesRegistered { nodes: Vec::new() }, "nodes-registered"),
        (WaitCondition::NodesReady { nodes: Vec::new() }, "nodes-ready"),
        (WaitCondition::Available(Availability { pool: name(), ignoring: Vec::new(), spare: 0 }), "pool-available"),
        (WaitCondition::VolumesDetached { node: name() }, "volumes-detached"),
        (WaitCondition::Deregistered { node: name() }, "deregistered"),
        (WaitCondition::DaemonPods { node: name() }, "daemon-set-pods"),
        (WaitCondition::Pools { pools: Vec::new(), ignoring: Vec::new(), detached: None }, "workers-joined"),
        (WaitCondition::Addons, "addons"),
        (WaitCondition::CurrentStatuses { nodes: Vec::new(), since: Timestamp::UNIX_EPOCH }, "pods-restarted"),
        (WaitCondition::Agent { node: name() }, "node-agent"),
        (WaitCondition::Dns { node: name() }, "dns"),
    ];
    for (condition, expected) in conditions {
        let step = condition.awaited();
        let text = step_text(&step);
        assert_eq!((text.action, text.condition), ("wait", Some(expected)));
    }
}

#[test]
fn the_log_names_each_top_level_phase_once() {
    let phases = PhaseSelection::all().only(&[Phase::Certs, Phase::ApiServer, Phase::KubeletStart]);
    assert_eq!(top_level_names(phases), ["certs", "control-plane", "kubelet-start"]);
}
