//! `stop` and `start`.

use keelyard_lifecycle::step::Step;

use crate::operator::{Command, Operator};
use crate::shape::{Platform, Shape};
use crate::world::Power;

fn is_stopped(operator: &Operator) -> bool {
    operator.world.machines.values().all(|machine| machine.power == Power::Stopped)
}

/// Each world that a fault in the command can leave.
pub fn after_each_fault(start: &Operator, command: &Command) -> Vec<Operator> {
    let inject_fault = |fault| {
        let mut operator = start.clone();
        operator.run(command, Some(fault));
        operator
    };
    start.clone().succeed(command).possible_faults.into_iter().map(inject_fault).collect()
}

#[test]
fn after_any_fault_a_cluster_can_be_stopped_started_or_applied_with_its_data() {
    for control in [1, 3] {
        let shape = Shape::new(Platform::Machines, control);
        let mut running = Operator::with_cluster(shape);
        running.write();
        let writes = running.world.database().unwrap().writes;
        let mut stopped = running.clone();
        stopped.succeed(&Command::Stop);
        assert!(is_stopped(&stopped));

        for end in [after_each_fault(&running, &Command::Stop), after_each_fault(&stopped, &Command::Start)].concat() {
            let mut operator = end.clone();
            operator.succeed(&Command::Stop);
            assert!(is_stopped(&operator));
            for restart in [Command::Start, Command::Apply(shape)] {
                let mut operator = end.clone();
                operator.succeed(&restart);
                operator.assert_converged(shape);
                assert_eq!(operator.world.database().unwrap().writes, writes);
            }
        }
    }
}

#[test]
fn start_does_nothing_of_an_apply_that_was_interrupted() {
    let shape = Shape::new(Platform::Machines, 1);
    let edited = Shape { kubelet_flag: Some("new"), workers: 1, label: 1, ..shape };
    for mut operator in after_each_fault(&Operator::with_cluster(shape), &Command::Apply(edited)) {
        let record = operator.world.record.clone();
        operator.succeed(&Command::Stop);
        let steps = operator.succeed(&Command::Start).steps;
        let is_in_scope = |step: &Step| {
            use Step::{Await, EnsureMachines, FetchBundle, ReleaseLeases, WriteUserFiles};
            matches!(step, Await(..) | EnsureMachines { .. } | FetchBundle | ReleaseLeases { .. } | WriteUserFiles)
        };
        assert!(steps.iter().all(is_in_scope), "{steps:?}");
        assert!(operator.world.record == record, "state has changed");
    }
}

#[test]
fn start_creates_no_machine_and_a_cloud_is_refused() {
    let mut operator = Operator::with_cluster(Shape::new(Platform::Machines, 1));
    operator.succeed(&Command::Stop);
    operator.inject("a disk is lost", |world| drop(world.machines.remove("workers-1")));
    assert!(operator.fail(&Command::Start).contains("workers-1 has no disk"));
    assert!(is_stopped(&operator));

    let mut operator = Operator::with_cluster(Shape::new(Platform::Groups, 1));
    for command in [Command::Stop, Command::Start] {
        assert!(operator.fail(&command).contains("only a local cluster"));
    }
}
