//! `reboot`.

use keelyard_lifecycle::reboot::NodeSelection;

use crate::batches::{batch_sizes, pool_of};
use crate::operator::{Command, Operator};
use crate::power::after_each_fault;
use crate::shape::{Platform, Shape};
use crate::world::Power;

fn reboot(nodes: &[&str], pools: &[&str]) -> Command {
    let owned = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    Command::Reboot(NodeSelection { nodes: owned(nodes), pools: owned(pools) })
}

fn reboot_all() -> Command {
    reboot(&[], &[])
}

/// How often each machine has rebooted, in the order of their names.
fn counts(operator: &Operator) -> Vec<u32> {
    operator.world.machines.values().map(|machine| machine.reboots).collect()
}

#[test]
fn the_control_plane_reboots_one_at_a_time_and_the_workers_in_batches() {
    let shape = Shape { control: 3, ..pool_of(5, "maxUnavailable: 2") };
    let mut operator = Operator::with_cluster(shape);
    assert_eq!(batch_sizes(&mut operator, &reboot_all()), [1, 1, 1, 2, 2, 1]);
    assert_eq!(operator.succeed(&reboot_all()).fewest_serving, Some(3));
    operator.succeed(&reboot(&[], &["workers"]));
    operator.succeed(&reboot(&["workers-5"], &["control"]));
    assert_eq!(counts(&operator), [2, 2, 2, 2, 2, 2, 2, 3]);
    operator.assert_converged(shape);
}

#[test]
fn after_any_fault_the_same_command_reboots_each_node_once_and_apply_cancels_it() {
    for shape in [
        pool_of(0, ""),
        pool_of(3, "maxUnavailable: 2"),
        Shape::new(Platform::Machines, 3),
        Shape::new(Platform::Groups, 3),
    ] {
        for end in after_each_fault(&Operator::with_cluster(shape), &reboot_all()) {
            let mut operator = end.clone();
            let has_finished = end.world.record.as_ref().unwrap().reboot.is_none() && !counts(&end).contains(&0);
            if !has_finished {
                operator.succeed(&reboot_all());
            }
            assert!(counts(&operator).iter().all(|count| *count == 1), "{:?}", counts(&operator));
            operator.assert_converged(shape);

            let mut operator = end.clone();
            operator
                .inject("time passes", |world| world.machines.values_mut().for_each(|one| one.power = Power::Running));
            operator.succeed(&Command::Apply(shape));
            assert_eq!(counts(&operator), counts(&end));
            operator.assert_converged(shape);
        }
    }
}

#[test]
fn a_node_that_does_not_come_back_stops_every_further_reboot() {
    let shape = pool_of(3, "");
    let mut operator = Operator::with_cluster(shape);
    operator.inject("a bad kernel", |world| world.machine("workers-1").has_bad_kernel = true);
    for command in [reboot_all(), reboot_all(), reboot(&["workers-3"], &[])] {
        assert!(operator.fail(&command).contains("workers-1"));
        assert_eq!(counts(&operator), [1, 1, 0, 0]);
    }
    operator.succeed(&Command::Replace("workers-1".into()));
    operator.succeed(&reboot_all());
    assert_eq!(counts(&operator), [1, 1, 1, 1]);
    operator.assert_converged(shape);
}

#[test]
fn no_control_plane_node_reboots_if_etcd_needs_it() {
    let mut operator = Operator::with_cluster(Shape::new(Platform::Machines, 3));
    operator.inject("control-3 dies", |world| world.machine("control-3").power = Power::Dead);
    let refused = operator.run(&reboot_all(), None);
    assert!(refused.steps.is_empty() && refused.result.unwrap_err().to_string().contains("control-3"));
    assert!(operator.fail(&reboot(&["control-3"], &[])).contains("cannot be rebooted"));
}

#[test]
fn a_node_that_fails_meanwhile_keeps_the_next_batch_from_beginning() {
    let mut operator = Operator::with_cluster(pool_of(5, "maxUnavailable: 2"));
    operator.world.dies_in_the_roll = Some("workers-5".into());
    assert!(operator.fail(&reboot(&[], &["workers"])).contains("the next batch does not begin"));
    assert_eq!(counts(&operator), [0, 1, 1, 0, 0, 0]);
    assert_eq!(batch_sizes(&mut operator, &reboot(&[], &["workers"])), [1, 1]);
}

#[test]
fn an_unhealthy_node_is_rebooted_only_by_name_and_a_run_that_leaves_it_out_fails() {
    let shape = pool_of(2, "");
    let mut operator = Operator::with_cluster(shape);
    operator.inject("a kubelet hangs", |world| world.machine("workers-1").is_kubelet_stopped = true);
    assert!(operator.fail(&reboot_all()).contains("`keelyard reboot workers-1`"));
    assert_eq!(counts(&operator), [1, 0, 1]);
    operator.succeed(&reboot(&["workers-1"], &[]));
    assert_eq!(counts(&operator), [1, 1, 1]);
    operator.assert_converged(shape);
}

#[test]
fn an_unfinished_reboot_is_resumed_for_a_day_and_then_started_over() {
    let mut unfinished = Operator::with_cluster(pool_of(1, ""));
    unfinished.inject("workers-1 is off", |world| world.machine("workers-1").power = Power::Stopped);
    unfinished.fail(&reboot_all());
    for (hours, expected) in [(23, [1, 1]), (25, [2, 1])] {
        let mut operator = unfinished.clone();
        operator.inject("it is back", |world| {
            world.machine("workers-1").power = Power::Running;
            world.minutes += hours * 60;
        });
        operator.succeed(&reboot_all());
        assert_eq!(counts(&operator), expected);
    }
}
