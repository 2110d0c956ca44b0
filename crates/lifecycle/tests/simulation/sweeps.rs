//! Injects every fault into every step of every operation, and then has the operator recover.

use crate::operator::{Command, Operator};
use crate::shape::{BAD_FLAG, NEW, Platform, Shape};
use crate::world::{Power, World};

const CONTROL_PLANES: [u32; 3] = [1, 3, 5];

/// `former` is the spec that the cluster has, and `wanted` the one that it has after the command.
pub fn sweep(start: &Operator, former: Shape, command: &Command, wanted: Shape) {
    let mut undisturbed = start.clone();
    let run = undisturbed.run(command, None);
    assert_eq!(run.result.is_ok(), wanted.is_good());
    let writes = undisturbed.world.database().map(|database| database.writes);

    let mut ends = vec![undisturbed];
    for fault in run.possible_faults {
        let mut operator = start.clone();
        operator.run(command, Some(fault));
        // Many faults leave the same world, from which recovery needs to be tested only once.
        if ends.iter().all(|known| known.world != operator.world) {
            ends.push(operator);
        }
    }

    for end in ends {
        let corrected = wanted.corrected();
        let mut recoveries = vec![(Command::Apply(corrected), corrected), (Command::Apply(former), former)];
        if wanted.is_good() {
            recoveries.push((command.clone(), wanted));
        }
        for (recovery, shape) in recoveries {
            let mut operator = end.clone();
            let shape = recover_with(&mut operator, &recovery, shape);
            operator.assert_converged(shape);
            let is_data_chosen = !matches!(command, Command::Restore(_)) || recovery == *command;
            if let Some(writes) = writes
                && is_data_chosen
            {
                assert_eq!(operator.world.database().unwrap().writes, writes, "the users' data has changed");
            }
        }
    }
}

fn recover_with(operator: &mut Operator, command: &Command, shape: Shape) -> Shape {
    if let Command::Replace(node) = command
        && node.starts_with("member")
        && !operator.world.machines.contains_key(node)
    {
        // The member is gone, so `replace` no longer knows its name.
        return operator.run_following_advice(&Command::Apply(shape), shape);
    }
    let shape = operator.run_following_advice(command, shape);
    replace_dead_machines(operator, shape)
}

/// Dead machines are outside any spec, so the operator replaces them.
fn replace_dead_machines(operator: &mut Operator, shape: Shape) -> Shape {
    let dead = operator.world.machines.iter().filter(|(_, machine)| machine.power == Power::Dead);
    let dead: Vec<_> = dead.map(|(name, _)| name.clone()).collect();
    for name in &dead {
        operator.succeed(&Command::Replace(name.clone()));
    }
    if dead.is_empty() { shape } else { operator.run_following_advice(&Command::Apply(shape), shape) }
}

/// A cluster in which a user has stored something.
fn cluster(shape: Shape) -> Operator {
    let mut operator = Operator::with_cluster(shape);
    operator.write();
    operator
}

fn sweep_change(former: Shape, wanted: Shape) {
    sweep(&cluster(former), former, &Command::Apply(wanted), wanted);
}

fn for_each_size(platform: Platform, test: impl Fn(Shape)) {
    CONTROL_PLANES.into_iter().for_each(|control| test(Shape::new(platform, control)));
}

fn kill(world: &mut World, name: &str) {
    world.machine(name).power = Power::Dead;
}

#[test]
fn create() {
    // The spec before is one that was tried and given up, with other nodes.
    let sweep_creation = |shape: Shape| {
        let other = Shape { control: 4 - shape.control.min(3), workers: 1, ..shape };
        sweep(&Operator::new(shape), other, &Command::Apply(shape), shape);
    };
    for_each_size(Platform::Machines, sweep_creation);
    sweep_creation(Shape::new(Platform::Groups, 3));
}

#[test]
fn create_with_a_bad_flag() {
    let good = Shape::new(Platform::Machines, 3);
    for bad in [Shape { kubelet_flag: Some(BAD_FLAG), ..good }, Shape { etcd_flag: Some(BAD_FLAG), ..good }] {
        sweep(&Operator::new(bad), good, &Command::Apply(bad), bad);
    }
}

#[test]
fn scale_the_control_plane() {
    for (from, to) in [(1, 3), (3, 1), (3, 5), (5, 3)] {
        sweep_change(Shape::new(Platform::Machines, from), Shape::new(Platform::Machines, to));
    }
}

#[test]
fn scale_workers() {
    for_each_size(Platform::Machines, |shape| {
        sweep_change(shape, Shape { workers: 3, ..shape });
        sweep_change(shape, Shape { workers: 0, ..shape });
    });
}

#[test]
fn upgrade() {
    for_each_size(Platform::Machines, |shape| sweep_change(shape, Shape { version: NEW, ..shape }));
}

#[test]
fn upgrade_with_a_bad_flag() {
    for_each_size(Platform::Machines, |shape| {
        sweep_change(shape, Shape { version: NEW, kubelet_flag: Some(BAD_FLAG), ..shape });
        sweep_change(shape, Shape { version: NEW, api_server_flag: Some(BAD_FLAG), ..shape });
    });
}

#[test]
fn change_settings() {
    for_each_size(Platform::Machines, |shape| {
        sweep_change(
            shape,
            Shape { etcd_flag: Some("a"), api_server_flag: Some("b"), kubelet_flag: Some("c"), ..shape },
        );
    });
}

#[test]
fn change_settings_to_a_bad_flag() {
    for_each_size(Platform::Machines, |shape| {
        sweep_change(shape, Shape { etcd_flag: Some(BAD_FLAG), ..shape });
        sweep_change(shape, Shape { api_server_flag: Some(BAD_FLAG), ..shape });
        sweep_change(shape, Shape { kubelet_flag: Some(BAD_FLAG), ..shape });
    });
}

#[test]
fn replace_a_live_node() {
    for_each_size(Platform::Machines, |shape| {
        sweep(&cluster(shape), shape, &Command::Replace("workers-1".into()), shape);
        if shape.control > 1 {
            sweep(&cluster(shape), shape, &Command::Replace("control-1".into()), shape);
        }
    });
}

#[test]
fn replace_a_dead_node() {
    for (control, name) in [(1, "workers-1"), (3, "control-1"), (5, "control-2")] {
        let shape = Shape::new(Platform::Machines, control);
        let mut operator = cluster(shape);
        operator.inject(format!("{name} dies"), |world| kill(world, name));
        sweep(&operator, shape, &Command::Replace(name.into()), shape);
    }
}

#[test]
fn rotate_certificates() {
    for_each_size(Platform::Machines, |shape| sweep(&cluster(shape), shape, &Command::RotateCertificates, shape));
}

#[test]
fn rotate_the_cas() {
    for_each_size(Platform::Machines, |shape| sweep(&cluster(shape), shape, &Command::RotateCa, shape));
}

#[test]
fn restore() {
    let sweep_restore = |shape| {
        let mut operator = cluster(shape);
        operator.back_up();
        operator.write();
        sweep(&operator, shape, &Command::Restore(shape), shape);
    };
    for_each_size(Platform::Machines, sweep_restore);
    sweep_restore(Shape::new(Platform::Groups, 1));
}

#[test]
fn recover() {
    for (control, lost) in [(3, &["control-1", "control-3"][..]), (5, &["control-1", "control-4", "control-5"])] {
        let shape = Shape::new(Platform::Machines, control);
        let mut operator = cluster(shape);
        operator.inject("most members die", |world| lost.iter().for_each(|name| kill(world, name)));
        sweep(&operator, shape, &Command::Recover, shape);
    }
}

#[test]
fn upgrade_a_scaling_group() {
    for_each_size(Platform::Groups, |shape| sweep_change(shape, Shape { version: NEW, ..shape }));
}

#[test]
fn resize_a_scaling_group_and_replace_a_member() {
    let shape = Shape::new(Platform::Groups, 1);
    sweep_change(shape, Shape { workers: 3, ..shape });
    sweep_change(shape, Shape { workers: 1, ..shape });
    sweep(&cluster(shape), shape, &Command::Replace("member-1".into()), shape);
}

#[test]
fn give_every_machine_on_a_cloud_a_new_image() {
    let shape = Shape::new(Platform::Groups, 3);
    sweep_change(shape, Shape { image: 1, ..shape });
}
