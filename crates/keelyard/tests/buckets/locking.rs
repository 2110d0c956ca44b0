//! Documents and the lock, when replies are lost and commands race.

use keelyard_engine::{ClusterLocked, StateDocument};
use serde::{Deserialize, Serialize};

use crate::chapters::Chapters;
use crate::service::{Service, error, is_put_of};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Note(u32);

impl StateDocument for Note {
    const NAME: &'static str = "note";
    const VERSION: u32 = 1;
}

pub fn all(service: &Service, chapters: &Chapters) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    service.chapter(chapters, "documents", || runtime.block_on(documents_come_and_go_and_leave_nothing(service)));
    service.chapter(chapters, "race", || runtime.block_on(of_many_takers_one_wins(service)));
    service
        .chapter(chapters, "lost reply", || runtime.block_on(a_lost_reply_loses_neither_the_lock_nor_a_write(service)));
    service
        .chapter(chapters, "broken lock", || runtime.block_on(a_holder_whose_lock_was_broken_changes_nothing(service)));
    service.chapter(chapters, "late write", || runtime.block_on(a_late_write_does_not_undo_the_next_holders(service)));
}

async fn documents_come_and_go_and_leave_nothing(service: &Service) {
    let store = service.store();
    let names = ["a", "a.example", "b", "c", "d"];
    for name in names {
        let state = store.cluster(name).unwrap();
        let _lock = state.lock("apply").await.unwrap();
        assert_eq!(state.read::<Note>().await.unwrap(), None);
        for number in [1, 2, 2] {
            state.write(&Note(number)).await.unwrap();
        }
    }
    service.put("_backups/a/note.state.json", "{}");
    assert_eq!(service.store().list().await.unwrap(), names);
    for name in names {
        let state = store.cluster(name).unwrap();
        let _lock = state.lock("delete").await.unwrap();
        assert_eq!(state.read().await.unwrap(), Some(Note(2)));
        state.remove::<Note>().await.unwrap();
        state.remove::<Note>().await.unwrap();
    }
    assert!(store.list().await.unwrap().is_empty() && !service.has("a/lock"));
}

async fn of_many_takers_one_wins(service: &Service) {
    let states: Vec<_> = (0..6).map(|_| service.store().cluster("race").unwrap()).collect();
    // In the first round there is no lock file, and in the second there is one that names no holder.
    for _ in 0..2 {
        let tries = futures::future::join_all(states.iter().map(|state| state.lock("apply"))).await;
        let winner = tries.iter().position(Result::is_ok).unwrap();
        let refusals = tries.iter().filter_map(|one| one.as_ref().err()?.downcast_ref::<ClusterLocked>());
        assert_eq!(
            refusals.filter(|locked| locked.is_running_here && locked.holder.pid == std::process::id()).count(),
            5
        );
        assert!(states[0].unlock().await.unwrap_err().is::<ClusterLocked>());
        states[winner].write(&Note(1)).await.unwrap();
    }
    let _lock = states[0].lock("delete").await.unwrap();
    states[0].remove::<Note>().await.unwrap();
}

async fn a_lost_reply_loses_neither_the_lock_nor_a_write(service: &Service) {
    let state = service.store().cluster("lost").unwrap();
    for (number, is_cut) in [(1, true), (2, false)] {
        // Every write that arrives seems to have failed.
        service.intercept(move |request, pass| match pass(request) {
            reply if request.method != "PUT" || reply.status != 200 => Some(reply),
            _ => (!is_cut).then(|| error(503, "SlowDown")),
        });
        let _lock = state.lock("apply").await.unwrap();
        state.write(&Note(number)).await.unwrap();
        assert_eq!(state.read().await.unwrap(), Some(Note(number)));
    }
    service.stop_intercepting();
    let _lock = state.lock("delete").await.unwrap();
    state.remove::<Note>().await.unwrap();
}

async fn a_holder_whose_lock_was_broken_changes_nothing(service: &Service) {
    let state = service.store().cluster("broken").unwrap();
    let lock = state.lock("apply").await.unwrap();
    state.write(&Note(1)).await.unwrap();
    service.write_foreign_lock("broken");
    for refusal in [state.write(&Note(2)).await, state.remove::<Note>().await] {
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains("was broken") && refusal.contains("far.example"), "{refusal}");
    }
    drop(lock);
    assert_eq!(state.read().await.unwrap(), Some(Note(1)));
    assert!(!state.lock("apply").await.unwrap_err().downcast::<ClusterLocked>().unwrap().is_running_here);
    assert_eq!(state.unlock().await.unwrap().unwrap().host, "far.example");
    let _lock = state.lock("delete").await.unwrap();
    state.remove::<Note>().await.unwrap();
}

async fn a_late_write_does_not_undo_the_next_holders(service: &Service) {
    let state = service.store().cluster("late").unwrap();
    let _lock = state.lock("apply").await.unwrap();
    state.write(&Note(1)).await.unwrap();
    let theirs = service.request("PUT", "late/note.state.json").with_body(r#"{"version": 1, "data": 3}"#);
    service.intercept(move |request, pass| {
        if is_put_of(request, "note.state.json") {
            pass(&theirs).ok().unwrap();
        }
        Some(pass(request))
    });
    assert!(state.write(&Note(2)).await.unwrap_err().to_string().contains("another command"));
    service.stop_intercepting();
    assert_eq!(state.read().await.unwrap(), Some(Note(3)));
    state.remove::<Note>().await.unwrap();
}
