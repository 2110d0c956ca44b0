//! Scenarios with local volumes.
//! `invariants` also checks that no node is wiped with a volume whose loss was not confirmed.

use keelyard_lifecycle::Refused;
use keelyard_lifecycle::plan::Plan;
use keelyard_lifecycle::step::{Step, WaitCondition};

use crate::operator::{Command, Operator};
use crate::shape::{NEW, Platform, Shape};
use crate::sweeps::sweep;
use crate::world::Power;

fn shape() -> Shape {
    Shape::new(Platform::Machines, 1)
}

fn smaller() -> Shape {
    Shape { workers: 1, ..shape() }
}

fn provision(operator: &mut Operator, volume: &str, node: &str) {
    operator.inject(format!("{volume} is made on {node}"), |world| {
        world.machine(node).volumes.insert(volume.to_owned());
        let etcd = world.serving_etcd().unwrap();
        world.etcds[etcd].database.volumes.insert(volume.to_owned(), node.to_owned());
    });
}

/// It has `kept` on workers-1, and `db` and `logs` on workers-2.
fn cluster() -> Operator {
    let mut operator = Operator::with_cluster(shape());
    for (volume, node) in [("kept", "workers-1"), ("db", "workers-2"), ("logs", "workers-2")] {
        provision(&mut operator, volume, node);
    }
    operator
}

fn volumes(operator: &Operator) -> Vec<&str> {
    operator.world.database().unwrap().volumes.keys().map(String::as_str).collect()
}

fn directories(operator: &Operator) -> Vec<&str> {
    let mut all: Vec<_> = operator.world.machines.values().flat_map(|machine| &machine.volumes).collect();
    all.sort();
    all.into_iter().map(String::as_str).collect()
}

fn changes(plan: &Plan) -> Vec<String> {
    plan.changes.iter().map(|planned| planned.change.to_string()).collect()
}

/// Returns the refusal's text.
fn refused(operator: &mut Operator, command: &Command) -> String {
    let before = operator.world.clone();
    let error = operator.run(command, None).result.expect_err("the command succeeds");
    assert!(error.is::<Refused>(), "{error:#}");
    assert!(operator.world == before, "a refused command has changed the cluster");
    error.to_string()
}

fn commands_that_wipe_the_second_worker() -> [(Command, Shape); 3] {
    [
        (Command::Apply(smaller()), smaller()),
        (Command::Replace("workers-2".into()), shape()),
        (Command::Restore(smaller()), smaller()),
    ]
}

#[test]
fn no_command_wipes_a_node_with_volumes_unless_that_is_allowed() {
    for (command, wanted) in commands_that_wipe_the_second_worker() {
        for power in [Power::Running, Power::Stopped, Power::Dead] {
            let mut operator = cluster();
            operator.back_up();
            operator.inject(format!("workers-2 is {power:?}"), |world| world.machine("workers-2").power = power);
            let refusal = refused(&mut operator, &command);
            for words in ["workers-2: db (claim default/db)", "workers-2: logs", "--delete-volumes"] {
                assert!(refusal.contains(words), "{refusal}");
            }
            assert!(!refusal.contains("kept"), "{refusal}");

            operator.deletes_volumes = true;
            let listed = changes(&operator.plan(&command).unwrap());
            for change in ["delete PersistentVolume db", "delete PersistentVolumeClaim default/logs"] {
                assert!(listed.contains(&change.to_owned()), "{listed:?}");
            }
            operator.succeed(&command);
            operator.assert_converged(wanted);
            assert_eq!((volumes(&operator), directories(&operator)), (vec!["kept"], vec!["kept"]));
        }
    }
}

#[test]
fn a_wipe_that_is_interrupted_anywhere_leaves_no_volume_without_its_data() {
    for (command, wanted) in commands_that_wipe_the_second_worker() {
        let mut operator = cluster();
        operator.back_up();
        operator.deletes_volumes = true;
        sweep(&operator, shape(), &command, wanted);
    }
}

#[test]
fn the_add_ons_get_their_claims_again_after_the_volumes_are_deleted() {
    let mut operator = cluster();
    operator.deletes_volumes = true;
    let steps = operator.succeed(&Command::Apply(smaller())).steps;
    let deletion = steps.iter().position(|step| matches!(step, Step::DeleteVolumes { .. })).unwrap();
    assert!(steps[deletion..].contains(&Step::ApplyAddons));
}

#[test]
fn volumes_outlast_every_command_that_wipes_no_node_even_with_the_flag() {
    let mut operator = cluster();
    operator.deletes_volumes = true;
    operator.back_up();
    operator.inject("workers-2 stops", |world| world.machine("workers-2").power = Power::Stopped);
    let upgraded = Shape { version: NEW, ..shape() };
    for command in [Command::Apply(shape()), Command::Apply(upgraded), Command::RotateCa, Command::Restore(upgraded)] {
        operator.succeed(&command);
        assert_eq!(volumes(&operator), ["db", "kept", "logs"]);
        assert_eq!(directories(&operator), ["db", "kept", "logs"]);
    }
}

#[test]
fn data_that_is_newer_than_the_restored_backup_is_kept_reported_and_guarded() {
    let mut operator = Operator::with_cluster(shape());
    operator.back_up();
    provision(&mut operator, "db", "workers-2");
    operator.deletes_volumes = true;
    operator.succeed(&Command::Restore(shape()));
    assert_eq!((volumes(&operator), directories(&operator)), (vec![], vec!["db"]));

    let warnings = operator.plan(&Command::Apply(shape())).unwrap().warnings.concat();
    assert!(warnings.contains("keelyard-volumes/db on workers-2 holds data that no PersistentVolume names"));
    operator.deletes_volumes = false;
    assert!(refused(&mut operator, &Command::Apply(smaller())).contains("workers-2: /var/lib/keelyard-volumes/db"));
}

#[test]
fn volumes_are_guarded_while_the_api_is_down() {
    let mut operator = cluster();
    operator.back_up();
    operator.inject("etcd loses its data", |world| world.machine("control-1").etcd_data = None);
    assert!(refused(&mut operator, &Command::Restore(smaller())).contains("workers-2: /var/lib/keelyard-volumes/db"));
}

#[test]
fn volumes_that_only_the_backup_knows_stop_a_restore_before_the_wipe() {
    let mut operator = cluster();
    operator.back_up();
    operator.inject("etcd loses its data, and workers-2 dies", |world| {
        world.machine("control-1").etcd_data = None;
        world.machine("workers-2").power = Power::Dead;
    });
    let mut allowing = operator.clone();
    allowing.deletes_volumes = true;
    allowing.succeed(&Command::Restore(smaller()));
    allowing.assert_converged(smaller());

    assert!(operator.fail(&Command::Restore(smaller())).contains("workers-2: db (claim default/db)"));
    assert_eq!(directories(&operator), ["db", "kept", "logs"]);
    operator.deletes_volumes = true;
    operator.succeed(&Command::Apply(smaller()));
    operator.assert_converged(smaller());
}

#[test]
fn volumes_that_a_restore_brings_back_without_their_data_are_reported_and_go_only_with_the_flag() {
    for (wipe, wanted) in &commands_that_wipe_the_second_worker()[..2] {
        let mut operator = cluster();
        operator.back_up();
        operator.deletes_volumes = true;
        operator.succeed(wipe);

        let mut at_once = operator.clone();
        at_once.succeed(&Command::Restore(*wanted));
        assert_eq!(volumes(&at_once), ["kept"]);

        operator.deletes_volumes = false;
        operator.succeed(&Command::Restore(*wanted));
        let plan = operator.plan(&Command::Apply(*wanted)).unwrap();
        assert!(plan.is_empty() && plan.warnings.concat().contains("db (claim default/db) is gone from workers-2"));
        assert_eq!(volumes(&operator), ["db", "kept", "logs"]);

        operator.deletes_volumes = true;
        operator.succeed(&Command::Apply(*wanted));
        operator.assert_converged(*wanted);
        assert_eq!(volumes(&operator), ["kept"]);
    }
}

#[test]
fn a_node_is_checked_for_new_volumes_after_its_drain_and_before_state_marks_it() {
    let plan = Operator::with_cluster(shape()).plan(&Command::Apply(smaller())).unwrap();
    let mut from_drain = plan.steps().skip_while(|step| !matches!(step, Step::Drain { .. }));
    assert_eq!(from_drain.nth(1), Some(&WaitCondition::VolumesDetached { node: "workers-2".into() }.awaited()));
    assert_eq!(from_drain.next(), Some(&Step::CheckVolumes { node: "workers-2".into(), known: Vec::new() }));
}
