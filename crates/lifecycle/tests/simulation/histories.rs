//! Random commands, faults and outages. Each history is given by its seed.

use crate::backend::Fault;
use crate::operator::{Command, Operator};
use crate::shape::{BAD_FLAG, NEW, Platform, Shape};
use crate::world::Power;

const EVENTS: usize = 8;

/// `KEELYARD_HISTORIES` asks for a longer search.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("KEELYARD_HISTORIES").map_or(150, |count| count.parse().unwrap())
}

fn random_spec(random: &mut fastrand::Rng, mut shape: Shape) -> Shape {
    let flag = *random.choice(&[None, Some("a"), Some("b"), Some(BAD_FLAG)]).unwrap();
    match random.u32(0..7) {
        0 => shape.control = *random.choice(&[1, 3, 5]).unwrap(),
        1 => shape.workers = random.u32(1..4),
        2 => shape.version = NEW,
        3 => shape.etcd_flag = flag,
        4 => shape.api_server_flag = flag,
        5 => shape.kubelet_flag = flag,
        _ => shape.label += 1,
    }
    shape
}

fn run_history(platform: Platform, rollout: &'static str, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut shape = Shape { rollout, ..Shape::new(platform, *random.choice(&[1, 3, 5]).unwrap()) };
    let mut operator = Operator::with_cluster(shape);
    operator.history.insert(0, format!("seed {seed}"));
    operator.back_up();

    for _ in 0..EVENTS {
        operator.write();
        let node = random.choice(operator.world.machines.keys()).unwrap().clone();
        let command = match random.u32(0..12) {
            0 => Command::RotateCertificates,
            1 => Command::RotateCa,
            2 => Command::Replace(node),
            3 => Command::Restore(shape),
            4 => Command::ApplyInfrastructure(random_spec(&mut random, shape)),
            // A scaling group would replace a member that stops, which the simulation's does not.
            5 if !node.starts_with("member") => {
                operator.inject(format!("{node} stops"), |world| world.machine(&node).power = Power::Stopped);
                continue;
            }
            _ => {
                shape = random_spec(&mut random, shape);
                Command::Apply(shape)
            }
        };
        let fault = (random.usize(0..40), *random.choice(&Fault::ALL).unwrap());
        let has_fault = random.u32(0..3) > 0;
        operator.run(&command, has_fault.then_some(fault));
    }

    let corrected = shape.corrected();
    let shape = operator.run_following_advice(&Command::Apply(corrected), corrected);
    operator.assert_converged(shape);
}

#[test]
fn a_corrected_spec_ends_every_history_on_single_machines() {
    seeds().for_each(|seed| run_history(Platform::Machines, "", seed));
}

#[test]
fn a_corrected_spec_ends_every_history_with_a_scaling_group() {
    seeds().for_each(|seed| run_history(Platform::Groups, "", seed));
}

#[test]
fn a_corrected_spec_ends_every_history_with_batches() {
    for seed in seeds().step_by(2) {
        run_history(Platform::Machines, "maxUnavailable: 2", seed);
        run_history(Platform::Groups, "maxUnavailable: 1, maxSurge: 1", seed);
    }
}
