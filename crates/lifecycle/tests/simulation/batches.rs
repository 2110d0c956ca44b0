//! Rolls of workers in batches.

use keelyard_lifecycle::step::Step;

use crate::operator::{Command, Operator};
use crate::power::after_each_fault;
use crate::shape::{BAD_FLAG, NEW, OLD, Platform, Shape};
use crate::sweeps::sweep;
use crate::world::Power;

pub fn pool_of(workers: u32, rollout: &'static str) -> Shape {
    Shape { workers, rollout, ..Shape::new(Platform::Machines, 1) }
}

fn group_of(workers: u32, rollout: &'static str) -> Shape {
    Shape { platform: Platform::Groups, ..pool_of(workers, rollout) }
}

fn upgrade(shape: Shape) -> Command {
    Command::Apply(Shape { version: NEW, ..shape })
}

pub fn batch_sizes(operator: &mut Operator, command: &Command) -> Vec<usize> {
    operator.plan(command).unwrap().roll_batches.iter().map(|batch| batch.nodes.len()).collect()
}

#[test]
fn an_upgrade_takes_as_many_workers_at_once_as_the_pool_allows() {
    for (rollout, listed, fewest) in [
        ("maxUnavailable: 25%", &[3, 3, 3, 3][..], 9),
        ("maxUnavailable: 5", &[5, 5, 2], 7),
        ("maxUnavailable: 100%", &[12], 0),
        ("", &[], 11),
    ] {
        let shape = pool_of(12, rollout);
        let mut operator = Operator::with_cluster(shape);
        assert_eq!(batch_sizes(&mut operator, &upgrade(shape)), listed, "{rollout}");
        assert_eq!(operator.succeed(&upgrade(shape)).fewest_serving, Some(fewest), "{rollout}");
        operator.assert_converged(Shape { version: NEW, ..shape });
    }
}

#[test]
fn a_worker_that_is_down_makes_the_batches_smaller_until_there_is_no_room() {
    let shape = pool_of(7, "maxUnavailable: 3");
    let mut operator = Operator::with_cluster(shape);
    operator.inject("a worker dies", |world| world.machine("workers-7").power = Power::Dead);
    assert_eq!(batch_sizes(&mut operator, &upgrade(shape)), [2, 2, 2]);
    assert_eq!(operator.clone().succeed(&upgrade(shape)).fewest_serving, Some(4));

    for name in ["workers-5", "workers-6"] {
        operator.inject("another dies", |world| world.machine(name).power = Power::Dead);
    }
    let refused = operator.run(&upgrade(shape), None);
    assert!(refused.steps.is_empty());
    assert!(refused.result.unwrap_err().to_string().contains("workers-5, workers-6, workers-7"));
    operator.succeed(&upgrade(Shape { rollout: "maxUnavailable: 4", ..shape }));
}

#[test]
fn a_node_that_fails_during_a_batch_keeps_the_next_from_beginning() {
    for victim in ["workers-6", "control-3"] {
        let shape = Shape { control: 3, ..pool_of(6, "maxUnavailable: 2") };
        let mut operator = Operator::with_cluster(shape);
        // The first node to be uncordoned must be a worker, so the run is interrupted once the control plane is done.
        let is_at_the_workers = |end: &Operator| {
            let is_done = |name: &str| end.world.schedulable_nodes().contains(name) && has_new_kubelet(end, name);
            is_done("control-3") && end.world.record.as_ref().unwrap().restarting.contains("workers-1")
        };
        operator = after_each_fault(&operator, &upgrade(shape)).into_iter().find(is_at_the_workers).unwrap();
        operator.world.dies_in_the_roll = Some(victim.to_owned());
        operator.fail(&upgrade(shape));
        assert!(has_new_kubelet(&operator, "workers-2") && !has_new_kubelet(&operator, "workers-3"), "{victim}");
    }
}

fn has_new_kubelet(operator: &Operator, name: &str) -> bool {
    operator.world.machines[name].kubelet.as_ref().unwrap().version == NEW
}

#[test]
fn a_bad_spec_reaches_one_batch_however_often_it_is_applied() {
    let shape = pool_of(6, "maxUnavailable: 2");
    let bad = Command::Apply(Shape { kubelet_flag: Some(BAD_FLAG), ..shape });
    let mut operator = Operator::with_cluster(shape);
    // Only the workers' kubelets are due, as when the flag is fatal on workers alone.
    operator.inject("control-1 needs no change", |world| world.machine("control-1").ignores_kubelet_flags = true);
    for _ in 0..3 {
        let run = operator.run(&bad, None);
        assert!(run.result.is_err());
        let restarted = run.steps.iter().filter_map(|step| match step {
            Step::Configure { node, .. } => Some(node.as_str()),
            _ => None,
        });
        assert_eq!(restarted.collect::<Vec<_>>(), ["workers-1", "workers-2"]);
    }
}

#[test]
fn the_run_after_any_fault_keeps_to_the_limit() {
    for shape in [pool_of(5, "maxUnavailable: 2"), group_of(5, "maxUnavailable: 2, maxSurge: 1")] {
        for mut operator in after_each_fault(&Operator::with_cluster(shape), &upgrade(shape)) {
            assert!(operator.succeed(&upgrade(shape)).fewest_serving.is_none_or(|fewest| fewest >= 3));
        }
    }
}

#[test]
fn a_scaling_group_keeps_its_capacity_but_for_max_unavailable() {
    for (rollout, listed, fewest) in [
        ("maxSurge: 50%", &[3, 3][..], 6),
        ("maxSurge: 0, maxUnavailable: 2", &[2, 2, 2], 4),
        ("maxSurge: 2, maxUnavailable: 2", &[4, 2], 4),
    ] {
        let shape = group_of(6, rollout);
        let mut operator = Operator::with_cluster(shape);
        assert_eq!(batch_sizes(&mut operator, &upgrade(shape)), listed, "{rollout}");
        assert_eq!(operator.succeed(&upgrade(shape)).fewest_serving, Some(fewest), "{rollout}");
        operator.assert_converged(Shape { version: NEW, ..shape });
    }
}

#[test]
fn every_fault_in_a_roll_in_batches_is_recoverable() {
    let pool = pool_of(3, "maxUnavailable: 2");
    let group = group_of(3, "maxUnavailable: 1, maxSurge: 1");
    for wanted in
        [Shape { version: NEW, ..pool }, Shape { kubelet_flag: Some("a"), ..pool }, Shape { version: NEW, ..group }]
    {
        let former = Shape { version: OLD, kubelet_flag: None, ..wanted };
        sweep(&Operator::with_cluster(former), former, &Command::Apply(wanted), wanted);
    }
}
