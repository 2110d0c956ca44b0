//! `kill -9` at any moment, and the end of the terminal.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use keelyard_provider::Provider;
use keelyard_spec::Role;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::life::assert_joined;
use crate::support::{ID_VARIABLE, Lab, SEALED, changes, contents, host, rerun, wait_until};

/// Enough for the kills to fall on each step of a warm start, on a quick machine or a busy one.
const DELAYS_MS: [u64; 9] = [0, 10, 20, 35, 55, 80, 120, 180, 270];

/// In the process that a test has started in order to kill it, does the work and says so.
async fn is_victim(work: impl AsyncFnOnce(&mut Lab)) -> bool {
    let Ok(id) = std::env::var(ID_VARIABLE) else { return false };
    let mut lab = Lab::new();
    lab.id = id;
    work(&mut lab).await;
    std::mem::forget(lab);
    true
}

fn victim(test: &str, lab: &Lab) -> Child {
    let mut command = rerun(&[], test);
    command.env(ID_VARIABLE, &lab.id).env("KEELYARD_DATA", &lab.data);
    command.process_group(0).stdout(Stdio::null()).spawn().unwrap()
}

fn kill(mut child: Child) {
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    child.wait().unwrap();
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn a_killed_create_is_finished_or_swept_up() {
    if is_victim(async |lab| drop(lab.apply(SEALED).await)).await {
        return;
    }
    for (delay, finish) in DELAYS_MS.into_iter().flat_map(|delay| [(delay, false), (delay, true)]) {
        let mut lab = Lab::new();
        let child = victim("killed::a_killed_create_is_finished_or_swept_up", &lab);
        wait_until("it has begun", async || lab.folder().exists()).await;
        tokio::time::sleep(Duration::from_millis(delay)).await;
        kill(child);
        if finish {
            println!("after {delay} ms: {:?}", changes(&lab.apply(SEALED).await));
            assert_joined(&lab).await;
            assert_eq!(changes(&lab.provider(SEALED).survey().await.unwrap()), [""; 0]);
        }
        lab.destroy().await;
    }
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn a_killed_destroy_is_finished() {
    if is_victim(async |lab| lab.destroy().await).await {
        return;
    }
    for delay in DELAYS_MS.into_iter().step_by(2) {
        let mut lab = Lab::new();
        lab.apply(SEALED).await;
        let child = victim("killed::a_killed_destroy_is_finished", &lab);
        wait_until("it has begun", async || !lab.provider(SEALED).survey().await.unwrap().absent.is_empty()).await;
        tokio::time::sleep(Duration::from_millis(delay)).await;
        kill(child);
        lab.destroy().await;
    }
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn a_killed_unpacking_leaves_no_process_and_is_finished_in_a_folder_of_any_name() {
    let spec = format!("{SEALED}\npools: [{{name: only, role: control-plane}}]");
    if is_victim(async |lab| drop(lab.apply(&spec).await)).await {
        return;
    }
    contents(Role::ControlPlane).await;
    let (dir, mut lab) = (tempfile::tempdir_in("/var/tmp").unwrap(), Lab::new());
    lab.data = dir.path().join("a b,c:d'$e\\f");
    let child = victim("killed::a_killed_unpacking_leaves_no_process_and_is_finished_in_a_folder_of_any_name", &lab);
    let data = lab.data.to_str().unwrap().to_owned();
    let finds = |script: &str| !host(&format!("{script} 2>/dev/null; true"), &[&data]).is_empty();
    wait_until("containerd runs", async || finds(r#"find "$1" -name meta.db"#)).await;
    kill(child);
    wait_until("its processes have ended", async || !finds(r#"readlink /proc/[0-9]*/cwd | grep -F "$1""#)).await;
    assert!(!finds(r#"find "$1" -name seed.json"#));

    lab.apply(&spec).await;
    lab.sh(0, "test -s /var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db").await;

    // As when sudo has dropped KEELYARD_DATA.
    let folder = lab.folder();
    lab.data = dir.path().join("other");
    assert_eq!(changes(&lab.provider(&spec).survey().await.unwrap()), [""; 0]);
    lab.destroy().await;
    assert!(!folder.exists());
}
