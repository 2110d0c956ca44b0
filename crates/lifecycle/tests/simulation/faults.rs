//! Individual failure scenarios.

use keelyard_lifecycle::step::Step;
use keelyard_protocol::Phase;

use crate::backend::Fault;
use crate::operator::{Command, CommandRun, Operator};
use crate::shape::{BAD_FLAG, NEW, Platform, Shape};
use crate::world::Power;

fn destroys_nothing(run: &CommandRun) -> bool {
    run.steps.iter().all(|step| step.destruction().is_none())
}

/// Runs the command with a fault in the first step that matches.
fn run_with_fault(operator: &mut Operator, command: &Command, fault: Fault, matches: impl Fn(&Step) -> bool) {
    let hits_step = |candidate: &(usize, Fault)| {
        candidate.1 == fault
            && operator.clone().run(command, Some((candidate.0, Fault::Fail))).steps.last().is_some_and(&matches)
    };
    let chosen =
        operator.clone().run(command, None).possible_faults.into_iter().find(hits_step).expect("no step matches");
    assert!(operator.run(command, Some(chosen)).result.is_err());
}

#[test]
fn a_rotation_does_not_finish_a_scale_down_that_only_reached_the_infrastructure() {
    let shape = Shape { workers: 3, ..Shape::new(Platform::Machines, 1) };
    let mut operator = Operator::with_cluster(shape);
    operator.succeed(&Command::ApplyInfrastructure(Shape { workers: 2, ..shape }));
    assert!(destroys_nothing(&operator.succeed(&Command::RotateCertificates)));
    operator.assert_converged(shape);
}

#[test]
fn a_rotation_does_not_finish_a_scale_down_whose_drain_was_blocked() {
    let shape = Shape::new(Platform::Machines, 1);
    let mut operator = Operator::with_cluster(shape);
    let smaller = Command::Apply(Shape { workers: 1, ..shape });
    run_with_fault(&mut operator, &smaller, Fault::Fail, |step| matches!(step, Step::Drain { .. }));
    assert!(destroys_nothing(&operator.succeed(&Command::RotateCertificates)));
    assert!(destroys_nothing(&operator.succeed(&Command::Apply(shape))));
    operator.assert_converged(shape);
}

#[test]
fn a_replacement_whose_drain_was_blocked_is_left_alone_by_a_rotation_and_cancelled_by_apply() {
    let shape = Shape::new(Platform::Machines, 3);
    let mut operator = Operator::with_cluster(shape);
    let replace = Command::Replace("workers-2".into());
    run_with_fault(&mut operator, &replace, Fault::KillWithin, |step| matches!(step, Step::Drain { .. }));
    assert!(operator.world.record.as_ref().unwrap().pending_replacements.contains("workers-2"));
    assert!(destroys_nothing(&operator.succeed(&Command::RotateCertificates)));
    assert!(destroys_nothing(&operator.succeed(&Command::Apply(shape))));
    operator.assert_converged(shape);
}

#[test]
fn a_corrected_spec_brings_back_the_only_control_plane_node_after_a_bad_kubelet_flag_and_a_reboot() {
    let shape = Shape::new(Platform::Machines, 1);
    let mut operator = Operator::with_cluster(shape);
    let bad = Shape { version: NEW, kubelet_flag: Some(BAD_FLAG), ..shape };
    let rolls_kubelet = |step: &Step| matches!(step, Step::Configure { phases, .. } if phases.has(Phase::KubeletStart));
    run_with_fault(&mut operator, &Command::Apply(bad), Fault::KillWithin, rolls_kubelet);
    operator.inject("control-1 stops", |world| world.machine("control-1").power = Power::Stopped);
    operator.succeed(&Command::Apply(bad.corrected()));
    operator.assert_converged(bad.corrected());
}

#[test]
fn repeating_a_bad_spec_breaks_no_further_node() {
    let shape = Shape::new(Platform::Machines, 3);
    let mut operator = Operator::with_cluster(shape);
    let bad = Command::Apply(Shape { kubelet_flag: Some(BAD_FLAG), ..shape });
    run_with_fault(&mut operator, &bad, Fault::KillWithin, |step| matches!(step, Step::Configure { .. }));
    for _ in 0..3 {
        operator.fail(&bad);
        assert!(operator.world.machines.values().filter(|machine| !machine.runs_kubelet()).count() <= 1);
    }
}

#[test]
fn one_unhealthy_or_dead_worker_holds_up_no_other_node() {
    for (platform, name) in [(Platform::Machines, "workers-1"), (Platform::Groups, "member-1")] {
        for is_dead in [false, true] {
            let shape = Shape::new(platform, 1);
            let mut operator = Operator::with_cluster(shape);
            operator.inject("a worker fails", |world| {
                world.machine(name).has_broken_kubelet = true;
                world.machine(name).power = if is_dead { Power::Dead } else { Power::Running };
            });
            let rotated = operator.succeed(&Command::RotateCertificates).result.unwrap();
            assert!(rotated.not_ready_reason.unwrap().contains(name));
            let now = operator.world.now();
            let mut others = operator.world.machines.iter().filter(|(other, _)| *other != name);
            assert!(others.all(|(_, machine)| machine.kubelet.as_ref().unwrap().credentials.issued == now));

            let larger = Shape { workers: 3, version: NEW, ..shape };
            operator.succeed(&Command::Apply(larger));
            assert!(operator.world.schedulable_nodes().len() >= 3);
            if operator.world.machines.contains_key(name) {
                operator.succeed(&Command::Replace(name.into()));
            }
            operator.succeed(&Command::Apply(larger));
            operator.assert_converged(larger);
        }
    }
}

#[test]
fn apply_and_restore_each_make_a_full_etcd_writable() {
    let shape = Shape::new(Platform::Machines, 3);
    let mut full = Operator::with_cluster(shape);
    full.inject("etcd fills up", |world| world.etcds[0].database.is_out_of_space = true);
    full.back_up();
    let raised = Shape { etcd_flag: Some("quota"), ..shape };
    for command in [Command::Apply(raised), Command::Restore(raised)] {
        let mut operator = full.clone();
        operator.succeed(&command);
        operator.assert_converged(raised);
    }
}

#[test]
fn every_refusal_for_a_lost_quorum_names_recover_which_takes_the_freshest_member() {
    let shape = Shape::new(Platform::Machines, 5);
    let mut operator = Operator::with_cluster(shape);
    operator.inject("control-1 stops", |world| world.machine("control-1").power = Power::Stopped);
    operator.write();
    let lost = ["control-2", "control-4", "control-5"];
    operator.inject("three members die, and control-1 starts", |world| {
        lost.iter().for_each(|name| world.machine(name).power = Power::Dead);
        world.machine("control-1").power = Power::Running;
    });
    let smaller = Command::Apply(Shape { control: 1, ..shape });
    for command in [Command::Apply(shape), smaller, Command::Replace("control-2".into()), Command::RotateCertificates] {
        let error = operator.fail(&command);
        assert!(error.contains("`keelyard recover`"), "{error}");
    }
    operator.succeed(&Command::Recover);
    assert_eq!(operator.world.database().unwrap().writes, 1);
}

#[test]
fn recover_leaves_a_cluster_with_a_quorum_alone() {
    let mut operator = Operator::with_cluster(Shape::new(Platform::Machines, 3));
    assert!(destroys_nothing(&operator.succeed(&Command::Recover)));
    assert_eq!(operator.world.etcds.len(), 1);
}

#[test]
fn a_cloud_that_calls_every_machine_outdated_costs_one_machine_and_not_all_for_ever() {
    let shape = Shape::new(Platform::Groups, 3);
    let mut operator = Operator::with_cluster(shape);
    operator.inject("the cloud misreports", |world| world.misreports_machines = true);
    let run = operator.run(&Command::Apply(shape), None);
    assert!(run.result.unwrap_err().to_string().contains("replaces no other"));
    assert_eq!(run.steps.iter().filter(|step| matches!(step, Step::Wipe { .. })).count(), 1);
}

#[test]
fn a_cluster_whose_machines_have_all_stopped_comes_back() {
    for control in [1, 3, 5] {
        let shape = Shape::new(Platform::Machines, control);
        let mut operator = Operator::with_cluster(shape);
        operator.inject("a power cut", |world| world.machines.values_mut().for_each(|one| one.power = Power::Stopped));
        assert!(destroys_nothing(&operator.succeed(&Command::Apply(shape))));
        operator.assert_converged(shape);
    }
}

#[test]
fn a_machine_that_the_cloud_cannot_start_blocks_neither_apply_nor_recover() {
    let shape = Shape::new(Platform::Groups, 3);
    let mut operator = Operator::with_cluster(shape);
    operator.inject("a zone fails", |world| world.machine("control-1").power = Power::Stuck);
    operator.succeed(&Command::Apply(Shape { workers: 3, ..shape }));
    assert_eq!(operator.world.schedulable_nodes().len(), 5);

    operator.inject("another zone fails", |world| world.machine("control-3").power = Power::Stuck);
    operator.succeed(&Command::Recover);
    assert!(operator.world.serves_api("control-2"));
}

#[test]
fn a_node_that_has_died_in_a_roll_stops_the_next_roll_until_it_is_replaced() {
    let shape = Shape::new(Platform::Machines, 1);
    let mut operator = Operator::with_cluster(shape);
    let changed = Shape { kubelet_flag: Some("a"), ..shape };
    let rolls_worker = |step: &Step| matches!(step, Step::Configure { node, .. } if node == "workers-1");
    run_with_fault(&mut operator, &Command::Apply(changed), Fault::KillWithin, rolls_worker);
    operator.inject("workers-1 hangs", |world| world.machine("workers-1").power = Power::Dead);
    let before = operator.world.machines["workers-2"].clone();
    assert!(operator.fail(&Command::Apply(changed)).contains("`keelyard replace workers-1`"));
    assert_eq!(operator.world.machines["workers-2"], before);

    operator.succeed(&Command::Replace("workers-1".into()));
    operator.succeed(&Command::Apply(changed));
    operator.assert_converged(changed);
}

#[test]
fn a_cluster_that_cannot_be_reached_at_all_is_not_called_lost() {
    let shape = Shape::new(Platform::Machines, 3);
    let mut operator = Operator::with_cluster(shape);
    operator.inject("the VPN is down", |world| world.machines.values_mut().for_each(|one| one.power = Power::Dead));
    let error = operator.fail(&Command::Apply(shape));
    assert!(error.contains("this machine's way to them") && !error.contains("delete"), "{error}");
}
