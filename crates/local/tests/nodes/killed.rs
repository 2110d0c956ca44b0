//! Operations that are killed with SIGKILL at any moment can be finished by running them again.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

use keelyard_provider::MachineProvider;
use keelyard_spec::Role;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::lifecycle::assert_connected;
use crate::support::{ID_VARIABLE, NO_UPLINK, TestCluster, changes, contents, host, rerun, wait_until};

/// There are enough delays for a kill to hit each step of a warm start, on a quick machine or a busy one.
const DELAYS_MS: [u64; 9] = [0, 10, 20, 35, 55, 80, 120, 180, 270];

/// Does the work and returns true if this is the child process that a test started in order to kill it.
async fn run_if_child(work: impl AsyncFnOnce(&mut TestCluster)) -> bool {
    let Ok(id) = std::env::var(ID_VARIABLE) else { return false };
    let mut cluster = TestCluster::new();
    cluster.id = id;
    work(&mut cluster).await;
    std::mem::forget(cluster);
    true
}

fn spawn_child(test: &str, cluster: &TestCluster) -> Child {
    let mut command = rerun(&[], test);
    command.env(ID_VARIABLE, &cluster.id).env("KEELYARD_DATA", &cluster.data);
    command.process_group(0).stdout(Stdio::null()).spawn().unwrap()
}

fn kill(mut child: Child) {
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    child.wait().unwrap();
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn a_killed_create_is_finished_or_cleaned_up() {
    if run_if_child(async |cluster| drop(cluster.apply(NO_UPLINK).await)).await {
        return;
    }
    for (delay, finish) in DELAYS_MS.into_iter().flat_map(|delay| [(delay, false), (delay, true)]) {
        let mut cluster = TestCluster::new();
        let child = spawn_child("killed::a_killed_create_is_finished_or_cleaned_up", &cluster);
        wait_until("it has begun", async || cluster.directory().exists()).await;
        tokio::time::sleep(Duration::from_millis(delay)).await;
        kill(child);
        if finish {
            println!("after {delay} ms: {:?}", changes(&cluster.apply(NO_UPLINK).await));
            assert_connected(&cluster).await;
            assert_eq!(changes(&cluster.provider(NO_UPLINK).survey().await.unwrap()), [""; 0]);
        }
        cluster.destroy().await;
    }
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn a_killed_destroy_is_finished() {
    if run_if_child(async |cluster| cluster.destroy().await).await {
        return;
    }
    for delay in DELAYS_MS.into_iter().step_by(2) {
        let mut cluster = TestCluster::new();
        cluster.apply(NO_UPLINK).await;
        let child = spawn_child("killed::a_killed_destroy_is_finished", &cluster);
        wait_until("it has begun", async || !cluster.provider(NO_UPLINK).survey().await.unwrap().absent.is_empty())
            .await;
        tokio::time::sleep(Duration::from_millis(delay)).await;
        kill(child);
        cluster.destroy().await;
    }
}

#[tokio::test]
#[ignore = "needs root, runc and downloads"]
async fn a_killed_unpacking_leaves_no_process_and_is_finished_in_a_directory_of_any_name() {
    let spec = format!("{NO_UPLINK}\npools: [{{name: only, role: control-plane}}]");
    if run_if_child(async |cluster| drop(cluster.apply(&spec).await)).await {
        return;
    }
    contents(Role::ControlPlane).await;
    let dir = tempfile::tempdir_in("/var/tmp").unwrap();
    let mut cluster = TestCluster::new();
    cluster.data = dir.path().join("a b,c:d'$e\\f");
    let child = spawn_child(
        "killed::a_killed_unpacking_leaves_no_process_and_is_finished_in_a_directory_of_any_name",
        &cluster,
    );
    let data = cluster.data.to_str().unwrap().to_owned();
    let finds = |script: &str| !host(&format!("{script} 2>/dev/null; true"), &[&data]).is_empty();
    wait_until("containerd runs", async || finds(r#"find "$1" -name meta.db"#)).await;
    kill(child);
    wait_until("its processes have exited", async || !finds(r#"readlink /proc/[0-9]*/cwd | grep -F "$1""#)).await;
    assert!(!finds(r#"find "$1" -name seed.json"#));

    cluster.apply(&spec).await;
    cluster.sh(0, "test -s /var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db").await;

    // The cluster is still found when sudo has dropped KEELYARD_DATA.
    let directory = cluster.directory();
    cluster.data = dir.path().join("other");
    assert_eq!(changes(&cluster.provider(&spec).survey().await.unwrap()), [""; 0]);
    cluster.destroy().await;
    assert!(!directory.exists());
}
