//! What a cloud adds to a roll and to a restore: load balancers, volumes, zones, images and the bucket.

use keelyard_lifecycle::Refused;
use keelyard_lifecycle::intent::FormerCluster;
use keelyard_lifecycle::reboot::NodeSelection;
use keelyard_lifecycle::step::{Step, WaitCondition};

use crate::batches::batch_sizes;
use crate::operator::{Command, CommandRun, Operator};
use crate::power::after_each_fault;
use crate::shape::{NEW, Platform, Shape};
use crate::sweeps::sweep;
use crate::world::Power;

const THREE_ZONES: &str = "eu-west-1a, eu-west-1b, eu-west-1c";

fn group() -> Shape {
    Shape::new(Platform::Groups, 1)
}

fn servers() -> Shape {
    Shape::new(Platform::Servers, 3)
}

/// What a run has done to take one node out of service, in order.
fn removal_steps(run: &CommandRun, name: &str) -> Vec<&'static str> {
    let describe = |step: &Step| match step {
        Step::ExcludeFromLoadBalancers { node } if node == name => Some("exclude"),
        Step::Drain { node, .. } if node == name => Some("drain"),
        Step::Await(WaitCondition::VolumesDetached { node }, _) if node == name => Some("volumes"),
        Step::Await(WaitCondition::Deregistered { node }, _) if node == name => Some("deregistered"),
        Step::Terminate { member, .. } if member.place.node.name == name => Some("end"),
        Step::Wipe { node } if node == name => Some("end"),
        Step::Reboot { node, .. } if node == name => Some("reboot"),
        _ => None,
    };
    run.steps.iter().filter_map(describe).collect()
}

fn first_backups(run: &CommandRun) -> usize {
    run.steps.iter().filter(|step| matches!(step, Step::FirstBackup { .. })).count()
}

#[test]
fn a_machine_is_terminated_only_when_it_has_left_the_load_balancers_and_has_no_pod_or_volume() {
    let batched = Shape { rollout: "maxUnavailable: 1", ..group() };
    for (shape, command, name) in [
        (group(), Command::Apply(Shape { version: NEW, ..group() }), "member-2"),
        (batched, Command::Apply(Shape { version: NEW, ..batched }), "member-2"),
        (group(), Command::Apply(Shape { workers: 1, ..group() }), "member-1"),
        (group(), Command::Replace("member-1".into()), "member-1"),
        (servers(), Command::Apply(Shape { image: 1, ..servers() }), "workers-2"),
        (servers(), Command::Apply(Shape { workers: 1, ..servers() }), "workers-2"),
        (servers(), Command::Replace("control-2".into()), "control-2"),
    ] {
        let run = Operator::with_cluster(shape).succeed(&command);
        assert_eq!(removal_steps(&run, name), ["exclude", "drain", "volumes", "deregistered", "end"], "{command:?}");
    }
}

#[test]
fn a_rebooted_machine_leaves_the_load_balancers_and_is_put_back_after_any_fault() {
    let reboot = Command::Reboot(NodeSelection::default());
    let start = Operator::with_cluster(group());
    assert_eq!(
        removal_steps(&start.clone().succeed(&reboot), "member-1"),
        ["exclude", "drain", "deregistered", "reboot"]
    );
    for mut operator in after_each_fault(&start, &reboot) {
        // While the only API server reboots, no plan can name the group's members, so it takes a second run.
        operator.run_following_advice(&reboot, group());
        operator.assert_converged(group());
    }
}

#[test]
fn a_volume_that_does_not_detach_stops_the_roll_until_its_node_is_down() {
    let upgraded = Shape { version: NEW, ..group() };
    let mut operator = Operator::with_cluster(group());
    operator.inject("a volume is stuck", |world| world.has_stuck_volume = Some("member-1".into()));
    let run = operator.run(&Command::Apply(upgraded), None);
    assert!(run.result.is_err());
    assert_eq!(removal_steps(&run, "member-1"), ["exclude", "drain", "volumes"]);
    assert!(removal_steps(&run, "member-2").is_empty());

    operator.inject("the user stops its machine", |world| world.machine("member-1").power = Power::Dead);
    assert_eq!(removal_steps(&operator.succeed(&Command::Apply(upgraded)), "member-1"), ["drain", "end"]);
    operator.assert_converged(upgraded);
}

#[test]
fn a_server_whose_volume_does_not_detach_is_replaced_once_it_is_stopped() {
    let moved = Shape { image: 1, ..servers() };
    let mut operator = Operator::with_cluster(servers());
    operator.inject("a volume is stuck", |world| world.has_stuck_volume = Some("workers-1".into()));
    assert!(operator.run(&Command::Apply(moved), None).result.is_err());

    operator.inject("the user stops its machine", |world| world.machine("workers-1").power = Power::Stopped);
    let replacement = operator.succeed(&Command::Replace("workers-1".into()));
    assert!(!removal_steps(&replacement, "workers-1").contains(&"volumes"));
    operator.inject("the volume has gone from the ended machine", |world| world.has_stuck_volume = None);
    operator.succeed(&Command::Apply(moved));
    operator.assert_converged(moved);
}

#[test]
fn a_pool_that_shrinks_keeps_its_zones_balanced() {
    let large = Shape { workers: 12, zones: THREE_ZONES, ..group() };
    for (workers, expected) in [(9, [3, 3, 3]), (4, [1, 1, 2]), (3, [1, 1, 1])] {
        let mut operator = Operator::with_cluster(large);
        operator.succeed(&Command::Apply(Shape { workers, ..large }));
        let mut spread = operator.world.group.as_ref().unwrap().spread();
        spread.sort_unstable();
        assert_eq!(spread, expected);
    }
}

#[test]
fn a_batch_takes_one_member_from_each_zone() {
    let shape = Shape { workers: 12, zones: THREE_ZONES, rollout: "maxSurge: 1, maxUnavailable: 2", ..group() };
    let upgrade = Command::Apply(Shape { version: NEW, ..shape });
    let mut operator = Operator::with_cluster(shape);
    let batches = operator.plan(&upgrade).unwrap().roll_batches;
    assert_eq!(batches.len(), 4);
    for batch in batches {
        let group = operator.world.group.as_ref().unwrap();
        let mut zones: Vec<_> = batch.nodes.iter().map(|name| group.zone_of(name)).collect();
        zones.sort_unstable();
        assert_eq!(zones.join(", "), THREE_ZONES);
    }
    operator.succeed(&upgrade);
    assert_eq!(operator.world.group.as_ref().unwrap().spread(), [4, 4, 4]);
}

#[test]
fn the_plan_warns_of_a_zone_whose_volumes_may_be_left_without_a_node() {
    let warns = |workers, change: fn(Shape) -> Shape| {
        let shape = Shape { workers, zones: THREE_ZONES, ..group() };
        let mut operator = Operator::with_cluster(shape);
        operator.inject("a pod on member-1 gets a volume", |world| {
            world.etcds[0].database.nodes.get_mut("member-1").unwrap().has_attached_volume = true;
        });
        let warnings = operator.plan(&Command::Apply(change(shape))).unwrap().warnings;
        warnings.iter().any(|warning| warning.contains("without a node in eu-west-1a"))
    };
    let upgrade = |shape| Shape { version: NEW, ..shape };
    assert!(warns(2, upgrade));
    assert!(!warns(3, upgrade));
    assert!(warns(3, |shape| Shape { workers: 2, ..shape }));
    assert!(!warns(4, |shape| Shape { workers: 3, ..shape }));
}

#[test]
fn nothing_is_replaced_while_the_image_is_gone() {
    let shape = Shape::new(Platform::Groups, 3);
    let mut operator = Operator::with_cluster(shape);
    operator.inject("the image is withdrawn", |world| world.missing_image = Some("ami-00000000".into()));
    for command in [
        Command::Replace("control-1".into()),
        Command::Replace("member-1".into()),
        Command::Apply(Shape { version: NEW, ..shape }),
    ] {
        let run = operator.run(&command, None);
        assert!(run.steps.is_empty(), "{command:?}");
        let error = run.result.unwrap_err();
        assert!(error.is::<Refused>() && error.to_string().contains("its image is gone"), "{error}");
    }

    let relabelled = Command::Apply(Shape { label: 1, ..shape });
    assert!(operator.plan(&relabelled).unwrap().warnings.iter().any(|warning| warning.contains("its image is gone")));
    operator.succeed(&relabelled);
    operator.succeed(&Command::RotateCertificates);
    let moved = Shape { image: 1, ..shape };
    operator.succeed(&Command::Apply(moved));
    operator.assert_converged(moved);
}

#[test]
fn servers_are_replaced_in_batches_and_the_control_plane_one_at_a_time() {
    for (rollout, listed, fewest) in [("maxUnavailable: 2", &[2, 2, 1][..], 3), ("", &[], 4)] {
        let shape = Shape { workers: 5, rollout, ..servers() };
        let moved = Shape { image: 1, ..shape };
        let mut operator = Operator::with_cluster(shape);
        assert_eq!(batch_sizes(&mut operator, &Command::Apply(moved)), listed);
        assert_eq!(operator.succeed(&Command::Apply(moved)).fewest_serving, Some(fewest));
        operator.assert_converged(moved);
    }
}

#[test]
fn every_fault_in_a_replacement_of_servers_has_a_recovery_that_keeps_to_the_limit() {
    let shape = Shape { control: 1, workers: 3, rollout: "maxUnavailable: 2", ..servers() };
    let mut start = Operator::with_cluster(shape);
    start.inject("the workers are outdated", |world| {
        (1..=3).for_each(|number| world.machine(&format!("workers-{number}")).image = "former".into());
    });
    for mut operator in after_each_fault(&start, &Command::Apply(shape)) {
        assert!(operator.succeed(&Command::Apply(shape)).fewest_serving.is_none_or(|fewest| fewest >= 1));
    }
    sweep(&start, shape, &Command::Apply(shape), shape);
}

#[test]
fn the_first_apply_and_each_new_destination_write_one_backup() {
    let mut operator = Operator::new(group());
    assert_eq!(first_backups(&operator.succeed(&Command::Apply(group()))), 1);
    assert_eq!(first_backups(&operator.succeed(&Command::Apply(Shape { label: 1, ..group() }))), 0);
    let in_a_bucket = Command::Apply(Shape { backups: "to: s3://backups", ..group() });
    assert_eq!(first_backups(&operator.succeed(&in_a_bucket)), 1);
    assert_eq!(first_backups(&operator.succeed(&in_a_bucket)), 0);
}

#[test]
fn a_wrong_bucket_of_the_clusters_cloud_fails_every_apply_until_it_works_and_any_other_is_a_warning() {
    let shape = Shape { backups: "to: s3://backups", ..group() };
    let mut operator = Operator::new(shape);
    operator.world.lacks_bucket = true;
    for _ in 0..2 {
        let error = operator.fail(&Command::Apply(shape));
        assert!(error.contains("NoSuchBucket") && error.contains("`backups.to`"), "{error}");
    }
    operator.world.lacks_bucket = false;
    assert_eq!(first_backups(&operator.succeed(&Command::Apply(shape))), 1);
    operator.assert_converged(shape);

    for shape in [
        Shape { platform: Platform::Machines, ..shape },
        Shape { platform: Platform::Servers, ..shape },
        Shape { backups: "to: gs://backups", ..shape },
        Shape { backups: "to: s3://backups, every: never", ..shape },
    ] {
        let mut operator = Operator::new(shape);
        operator.world.lacks_bucket = true;
        assert_eq!(first_backups(&operator.succeed(&Command::Apply(shape))), 1);
    }
}

#[test]
fn no_fault_lets_a_restored_cluster_run_without_the_former_ones_volumes() {
    let mut former = Operator::with_cluster(group());
    former.write();
    former.back_up();
    let mut start = Operator::new(group());
    start.backup = former.backup.clone();
    start.backup_is_of = Some(FormerCluster { name: "sim".into(), id: "ffffffffffff".into() });
    let restore = Command::Restore(group());
    for mut operator in after_each_fault(&start, &restore) {
        if !operator.world.record.as_ref().is_some_and(|record| record.initialized) {
            operator.succeed(&restore);
        }
        assert_eq!(operator.world.adopted_volumes.as_deref(), Some("ffffffffffff"));
    }
    assert_eq!(
        former.succeed(&restore).steps.iter().filter(|step| matches!(step, Step::AdoptVolumes { .. })).count(),
        0
    );
}
