use anyhow::anyhow;
use keelyard_engine::*;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use tokio::time::{Instant, timeout};

use crate::fake::*;

fn not_yet(times: usize) -> impl Iterator<Item = ProviderError> {
    (0..times).map(|_| ProviderError::NotYet { last_seen: "pending".into() })
}

#[tokio::test(start_paused = true)]
async fn work_is_parallel_up_to_the_limit() {
    let desired = ["a", "b", "c", "d", "e", "f"].map(|name| resource(name, &[]));
    for (concurrency, rounds) in [(1, 6), (3, 2), (8, 1)] {
        let desired = desired.clone();
        let start = Instant::now();
        // The apply is spawned, since callers need its future to be `Send`.
        let task = tokio::spawn(async move {
            let limits = CallLimits { concurrency, ..CallLimits::default() };
            apply(&FakeProvider::default(), &mut plan(&desired, &[], OWNER).unwrap(), &limits, |_| {}).await
        });
        assert_eq!((task.await.unwrap().done.len(), start.elapsed()), (6, CALL_DURATION * rounds));
    }
}

/// Up to six resources, each with random dependencies on the earlier ones.
fn any_cluster() -> impl Strategy<Value = Vec<FakeResource>> {
    prop::array::uniform6((0..5, 0..4u32, 0..2u32, prop::array::uniform6(0..5))).prop_map(|draws| {
        let mut resources: Vec<FakeResource> = Vec::new();
        for (name, (present, image, size, dependencies)) in ["a", "b", "c", "d", "e", "f"].into_iter().zip(draws) {
            let depending = |how| {
                resources
                    .iter()
                    .zip(dependencies)
                    .filter(|(_, dependency)| *dependency == how)
                    .map(|(it, _)| it.name)
                    .collect()
            };
            let new = FakeResource {
                image: image / 3,
                size,
                inside: depending(0),
                uses: depending(1),
                ..resource(name, &[])
            };
            if present > 0 {
                resources.push(new);
            }
        }
        resources
    })
}

#[tokio::test(start_paused = true)]
async fn any_change_converges_after_a_crash_at_any_step() {
    let mut runner = TestRunner::deterministic();
    for _ in 0..150 {
        let (before, after) = (any_cluster(), any_cluster()).new_tree(&mut runner).unwrap().current();
        for stop in 0.. {
            let fake = FakeProvider::with(&before).await;
            let finished = timeout(CALL_DURATION / 4 + CALL_DURATION / 2 * stop, fake.run(&after)).await;
            let second = fake.run(&after).await.into_result().unwrap();
            let mut found: Vec<FakeResource> = fake.state().items.values().map(|item| item.0.clone()).collect();
            found.sort_by_key(|resource| resource.name);
            assert_eq!(found, after, "from {before:?}, stopped at {stop}");
            assert_eq!(fake.plan(&after).await.unwrap(), [], "from {before:?}, stopped at {stop}");
            if let Ok(first) = finished {
                first.into_result().unwrap();
                assert_eq!(second.done, []);
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fatal_failure_skips_dependants_and_finishes_the_rest() {
    let fake = FakeProvider::with(&[resource("vm-old", &[]), resource("disk", &[]), resource("balancer", &[])]).await;
    fake.fail("create vm-1", [anyhow!("denied").into()]);
    let mut desired = cluster();
    desired[3].image = 1;
    let report = fake.run(&desired).await;
    assert_eq!(names(&report.done), ["create net", "create vm-2", "delete disk"]);
    assert_eq!(
        report.into_result().unwrap_err().to_string(),
        "cannot create vm vm-1: denied\nskipped as a result: replace balancer balancer, delete vm vm-old"
    );
    assert!(!fake.state().log.contains(&"delete balancer".into()));
}

#[tokio::test(start_paused = true)]
async fn transient_failures_are_retried_with_exponential_backoff() {
    let fake = FakeProvider::default();
    let desired = [resource("vm", &[])];
    let mut events = Vec::new();
    fake.fail(
        "create vm",
        not_yet(2).chain([ProviderError::Throttled { retry_after: CALL_DURATION * 30, reason: "slow down".into() }]),
    );
    let record = |event: ApplyEvent| {
        events.push(match event {
            ApplyEvent::Retrying { reason, after, .. } => format!("{reason} {after:?}"),
            ApplyEvent::Started(_) => "started".into(),
            ApplyEvent::Finished(_) => "finished".into(),
            other => format!("{other:?}"),
        });
    };
    apply(&fake, &mut plan(&desired, &[], OWNER).unwrap(), &CallLimits::default(), record).await.into_result().unwrap();
    assert_eq!(events, ["started", "pending 100ms", "pending 200ms", "slow down 30s", "finished"]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_reports_the_last_failure() {
    let fake = FakeProvider::default();
    let desired = [resource("vm", &[])];
    fake.fail("observe", not_yet(3));
    fake.fail("create vm", not_yet(1000));
    let error = fake.run(&desired).await.into_result().unwrap_err();
    assert_eq!(error.to_string(), "cannot create vm vm: timed out after 600s; last seen: pending");

    let short_timeout = CallLimits { timeout: CALL_DURATION / 4, ..CallLimits::default() };
    let report = apply(&fake, &mut plan(&desired, &[], OWNER).unwrap(), &short_timeout, |_| {}).await;
    assert_eq!(report.failed[0].1.to_string(), "timed out after 250ms; last seen: no answer");
}

#[tokio::test(start_paused = true)]
async fn an_uncertain_call_is_not_made_twice() {
    let fake = FakeProvider::default();
    for call in ["create net", "delete net"] {
        fake.fail(call, [ProviderError::Uncertain(anyhow!("connection reset"))]);
    }
    fake.run(&cluster()[..2]).await.into_result().unwrap();
    fake.run(&[]).await.into_result().unwrap();
    assert_eq!(fake.state().log, ["create net", "create vm-1", "delete vm-1", "delete net"]);
}

#[tokio::test(start_paused = true)]
async fn a_plan_can_be_applied_part_by_part() {
    let fake = FakeProvider::with(&[resource("old", &[])]).await;
    let desired = cluster();
    let observed = fake.observe().await.unwrap();
    let limits = CallLimits::default();
    let mut work = plan(&desired, &observed, OWNER).unwrap();
    let report = apply_only(&fake, &mut work, |change| change.name == "vm-1", &limits, |_| {}).await;
    assert_eq!((report.done.len(), names(&report.deferred)), (0, vec!["create vm-1".into()]));
    let report = apply_only(&fake, &mut work, |change| change.action == Action::Create, &limits, |_| {}).await;
    assert_eq!((report.done.len(), work.outputs().len()), (4, 4));
    assert_eq!(names(&apply(&fake, &mut work, &limits, |_| {}).await.done), ["delete old"]);
}

#[tokio::test(start_paused = true)]
async fn a_held_replacement_holds_back_those_that_need_it_until_released() {
    let mut desired = [resource("net", &[]), resource("control", &["net"]), resource("vm", &["net"])];
    let fake = FakeProvider::with(&desired).await;
    desired[0].image = 1;
    let observed = fake.observe().await.unwrap();
    let limits = CallLimits::default();
    let mut work = plan(&desired, &observed, OWNER).unwrap();
    let report = apply(&fake, &mut work, &limits, |_| {}).await;
    assert_eq!(names(&report.deferred), ["replace net", "replace control", "replace vm"]);
    assert_eq!(fake.state().log.len(), 3, "nothing was deleted");
    work.release(&key("control"));
    assert_eq!(apply(&fake, &mut work, &limits, |_| {}).await.done.len(), 3);
}
