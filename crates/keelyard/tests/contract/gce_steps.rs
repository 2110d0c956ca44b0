//! The steps that a roll and a restore take in Google Cloud.
//!
//! The command line reaches them only once Kubernetes runs, so these tests call the library.

use std::process::Command;
use std::sync::Arc;

use keelyard_bundle::{Cache, NoProgress, Progress, Task};
use keelyard_lifecycle::{CommandContext, PlanSummary, Reporter};
use keelyard_model::cloud::CloudNames;
use keelyard_spec::Location;
use keelyard_testbed::gce::{Gce, PROJECT, ZONES};
use keelyard_testbed::web::HttpServer;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::cloud::Cloud;
use crate::cluster::{APPLY, Cluster, DELETE};
use crate::gce::{assert_empty, find, set_out_of_stock, with_cluster, workers_by_zone_and_type};
use crate::proxy::{Faults, Proxy};

/// The variable that names the file in which the child process writes its emulator's origin.
const ORIGIN_FILE: &str = "TEST_ORIGIN_FILE";

/// The library reads Google's endpoints from the environment. So the calling test runs again in a child process, whose
/// environment points through a relay to the emulator.
fn with_library(test: impl FnOnce(&Gce, &mut Cluster, &Runtime)) {
    if let Some(file) = std::env::var_os(ORIGIN_FILE) {
        return with_cluster(|gce, cluster| {
            fs_err::write(file, gce.origin()).unwrap();
            test(gce, cluster, &Runtime::new().unwrap());
        });
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_owned();
    let relay = HttpServer::start(move |request| request.send(&fs_err::read_to_string(&path).ok()?).ok()).unwrap();
    let mut inner = Command::new(std::env::current_exe().unwrap());
    inner.args([std::thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"]);
    inner.envs(Gce::env_at(relay.origin())).env_remove("CLOUDSDK_AUTH_ACCESS_TOKEN").env("NO_PROXY", "127.0.0.1");
    assert!(inner.env(ORIGIN_FILE, file.path()).status().unwrap().success());
    assert_ne!(fs_err::read_to_string(file.path()).unwrap(), "", "the inner process ran no test");
}

struct Unattended;

impl Progress for Unattended {
    fn start(&self, label: &str, total: Option<u64>) -> Box<dyn Task> {
        NoProgress.start(label, total)
    }
}

impl Reporter for Unattended {
    fn step(&self, _: &str) {}

    fn warn(&self, _: &str) {}

    fn is_interactive(&self) -> bool {
        false
    }

    fn confirm(&self, question: &str, _: &PlanSummary) -> anyhow::Result<()> {
        anyhow::bail!("nobody is there to answer: {question}")
    }
}

/// The cluster as it was last applied.
fn open(cluster: &Cluster, runtime: &Runtime) -> keelyard_lifecycle::Cluster {
    let tools = CommandContext {
        cache: Cache::open(cluster.path("cache")).unwrap(),
        node_binary: env!("CARGO_BIN_EXE_keelyard-node").into(),
        passphrase: None,
        owner: None,
        timeout: CommandContext::DEFAULT_TIMEOUT,
        observer: Arc::new(Unattended),
    };
    let state = Location::Directory(cluster.path("state"));
    let name = cluster.spec["name"].as_str().unwrap();
    runtime.block_on(keelyard_lifecycle::Cluster::open(&tools, &state, name)).unwrap()
}

/// Replaces each outdated worker in turn, and returns their number. With `surge`, its successor is made first.
/// Every step runs twice, as it does after a kill.
fn roll(cluster: &Cluster, runtime: &Runtime, surge: bool) -> anyhow::Result<usize> {
    let opened = open(cluster, runtime);
    let cloud = opened.infrastructure().unwrap();
    let before = cloud.groups();
    let outdated = Vec::from_iter(before.members.iter().filter(|member| member.is_outdated));
    for member in &outdated {
        if surge {
            runtime.block_on(cloud.detach(member))?;
            runtime.block_on(cloud.detach(member))?;
            let now = runtime.block_on(cloud.refresh_groups())?;
            let detached = now.members.iter().filter(|other| other.is_detached).map(|other| &other.provider_id);
            assert_eq!(Vec::from_iter(detached), [&member.provider_id]);
            assert_eq!(now.members.len(), before.members.len() + 1);
        }
        runtime.block_on(cloud.terminate(member, false))?;
        runtime.block_on(cloud.terminate(member, false))?;
        let now = runtime.block_on(cloud.refresh_groups())?;
        assert_eq!(now.sizes, before.sizes);
        assert_eq!(now.members.len(), before.members.len());
    }
    assert!(cloud.groups().members.iter().all(|member| !member.is_outdated));
    Ok(outdated.len())
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_rolls_a_pool_of_several_machine_types() {
    with_library(|gce, cluster, runtime| {
        cluster.spec["pools"][1] = json!({
            "name": "workers",
            "count": 4,
            "spot": true,
            "machineType": "n2-standard-2",
            "extraMachineTypes": ["n2d-standard-2"],
        });
        cluster.run(APPLY);

        // Each successor has the zone and the type of the worker that it replaces.
        let at_first = workers_by_zone_and_type(gce);
        for (size, surge) in [(40, false), (50, true)] {
            cluster.spec["pools"][1]["disk"] = json!({"sizeGB": size});
            cluster.run(APPLY);
            assert_eq!(roll(cluster, runtime, surge).unwrap(), 4);
            assert_eq!(workers_by_zone_and_type(gce), at_first);
            let size_as_text = size.to_string();
            assert!(find(gce, "disks", "workers").iter().all(|(_, disk)| disk["sizeGb"] == size_as_text));
        }

        // Only the workers of the type that leaves the pool are replaced, by one that has not run out.
        cluster.spec["pools"][1]["extraMachineTypes"] = json!(["e2-standard-2"]);
        cluster.run(APPLY);
        // The group of that type recreates a lost member with the pool's first type.
        let is_n2d = |item: &Value| item["machineType"].as_str().unwrap().ends_with("/n2d-standard-2");
        let (lost, _) = find(gce, "instances", "workers").into_iter().find(|(_, item)| is_n2d(item)).unwrap();
        gce.call("DELETE", &lost, &Value::Null).unwrap();
        set_out_of_stock(gce, &["e2-standard-2"]);
        assert_eq!(roll(cluster, runtime, true).unwrap(), 2);
        assert_eq!(
            workers_by_zone_and_type(gce),
            ["a n2-standard-2", "a n2-standard-2", "b n2-standard-2", "b n2-standard-2"]
        );
        cluster.run(APPLY);
        assert_eq!(find(gce, "instanceGroupManagers", "").len(), 4);
        cluster.assert_no_changes("after a type has left the pool");

        // No worker is terminated if no type is left for its successor.
        cluster.spec["pools"][1]["disk"] = json!({"sizeGB": 60});
        cluster.run(APPLY);
        let workers = find(gce, "instances", "workers");
        set_out_of_stock(gce, &["e2-standard-2", "n2-standard-2"]);
        let error = format!("{:#}", roll(cluster, runtime, true).unwrap_err());
        assert!(error.contains("does not have enough resources"), "{error}");
        assert_eq!(find(gce, "instances", "workers"), workers);
        cluster.run(DELETE);
        assert_empty(gce);
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_adopts_a_former_clusters_volumes_once_its_machines_are_gone() {
    with_library(|gce, cluster, runtime| {
        let proxy = Proxy::start(gce.origins(), gce.wire_protocol(), Faults::None);
        let former = Cluster::new(gce, &proxy);
        former.run(APPLY);
        cluster.run(APPLY);
        let former_id = open(&former, runtime).infrastructure().unwrap().cloud_facts().id;
        let opened = open(cluster, runtime);
        let cloud = opened.infrastructure().unwrap();
        let adopt =
            || runtime.block_on(cloud.adopt_volumes(CloudNames { cluster: "contract.example", id: &former_id }));

        let labels = |owner: &str| json!({"keelyard-cluster": owner, "team": "shop", "goog-managed": "yes"});
        for (name, owner) in [("pvc-formers", former_id.as_str()), ("pvc-strangers", "0123456789ab")] {
            let disk = json!({"name": name, "labels": labels(owner)});
            gce.call("POST", &format!("projects/{PROJECT}/zones/{}/disks", ZONES[1]), &disk).unwrap();
        }
        let before = gce.all_resources();
        let warnings = adopt().unwrap();
        let id = cloud.cloud_facts().id;
        let command = format!("disks update pvc-formers --zone {} --update-labels keelyard-cluster={id}", ZONES[1]);
        assert!(warnings.len() == 1 && warnings[0].contains(&command), "{warnings:?}");
        assert_eq!(gce.all_resources(), before);

        former.run(DELETE);
        for _ in 0..2 {
            assert_eq!(adopt().unwrap(), [""; 0]);
            assert_eq!(find(gce, "disks", "pvc-formers")[0].1["labels"], labels(&id));
        }
        assert_eq!(find(gce, "disks", "pvc-strangers")[0].1["labels"], labels("0123456789ab"));
        cluster.run(DELETE);
        let output = cluster.stderr();
        assert!(output.contains("the disk pvc-formers") && !output.contains("pvc-strangers"), "{output}");
    });
}
