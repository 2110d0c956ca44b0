use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use keelyard_engine::*;
use serde_json::json;

use crate::state::demo;

fn holder(error: anyhow::Error) -> LockHolder {
    error.downcast::<ClusterLocked>().unwrap().holder
}

#[tokio::test]
async fn one_of_many_concurrent_lockers_wins_and_the_others_see_the_holder() {
    let (root, state) = demo();
    let tries = futures::future::join_all((0..16).map(|_| state.lock("apply"))).await;
    let (won, lost): (Vec<_>, Vec<_>) = tries.into_iter().partition(Result::is_ok);
    assert_eq!(won.len(), 1);
    for error in lost {
        let holder = holder(error.unwrap_err());
        assert_eq!((holder.pid, &*holder.command), (std::process::id(), "apply"));
    }
    drop(won);
    drop(state.lock("delete").await.unwrap());
    assert_eq!(fs::read_dir(&root).unwrap().count(), 0);
}

/// The test runs its own binary again as the lock's holder, which starts a child that outlives it.
#[tokio::test]
async fn a_killed_holder_blocks_no_one_even_if_its_child_lives_on() {
    const ROOT: &str = "KEELYARD_TEST_LOCK_ROOT";
    if let Some(root) = std::env::var_os(ROOT) {
        let _lock = StateStore::open(root).unwrap().cluster("demo").unwrap().lock("apply").await.unwrap();
        Command::new("sh").args(["-c", "echo holding; read line"]).status().unwrap();
        return;
    }
    for unlock_first in [false, true] {
        let (root, state) = demo();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("a_killed_holder").env(ROOT, root.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let input = process.stdin.take();
        let mut output = BufReader::new(process.stdout.take().unwrap());
        assert!(output.by_ref().lines().any(|line| line.unwrap().ends_with("holding")));
        assert_eq!(holder(state.lock("delete").await.unwrap_err()).pid, process.id());
        assert_eq!(holder(state.unlock().await.unwrap_err()).pid, process.id());

        process.kill().unwrap();
        process.wait().unwrap();
        if unlock_first {
            assert_eq!(state.unlock().await.unwrap().unwrap().pid, process.id());
        }
        drop(state.lock("delete").await.unwrap());
        drop(input);
        output.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[tokio::test]
async fn a_foreign_lock_holds_until_it_is_broken() {
    let (root, state) = demo();
    let theirs = state.lock("apply").await.unwrap();
    let who =
        json!({"user": "ann", "host": "far.example", "pid": 7, "command": "apply", "since": "2026-01-01T00:00:00Z"});
    let write_foreign_lock =
        || fs::write(root.path().join("demo/lock"), json!({"version": 1, "data": who}).to_string()).unwrap();
    write_foreign_lock();
    assert_eq!(state.unlock().await.unwrap().unwrap().user, "ann");
    let ours = state.lock("delete").await.unwrap();
    drop(theirs);
    assert_eq!(holder(state.lock("apply").await.unwrap_err()).command, "delete");
    drop(ours);

    fs::create_dir(root.path().join("demo")).unwrap();
    write_foreign_lock();
    assert_eq!(
        state.lock("delete").await.unwrap_err().to_string(),
        "cluster demo is locked by ann on far.example (`apply`, pid 7, since 2026-01-01T00:00:00Z); \
         wait for it or, if it is dead, run `keelyard unlock --name demo`"
    );
}

#[tokio::test]
async fn what_a_killed_writer_left_is_cleared() {
    let (root, state) = demo();
    fs::create_dir(root.path().join("demo")).unwrap();
    for name in ["lock", ".keelyard-unfinished-x"] {
        fs::write(root.path().join("demo").join(name), "{\"vers").unwrap();
    }
    drop(state.lock("apply").await.unwrap());
    assert_eq!(fs::read_dir(&root).unwrap().count(), 0);
}
