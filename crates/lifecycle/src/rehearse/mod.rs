//! Runs a small local twin of a spec, and finds out whether it does what the model says.

mod addons;

use anyhow::{Context, Result};
use keelyard_model::{Blueprint, BlueprintOptions, twin};
use keelyard_protocol::{Phase, PhaseSelection};
use keelyard_spec::{Location, Spans};
use serde::Serialize;

use crate::checks::{self, CheckResult, CheckVerdict, ClusterUnderTest, firewall};
use crate::intent::Intent;
use crate::live::LiveCluster;
use crate::observe::observe;
use crate::operation::Operation;
use crate::plan::RunProgress;
use crate::record::ClusterRecord;
use crate::{Cluster, CommandContext, LoadedSpec, load, refuse};

#[derive(Clone, Debug, Serialize)]
pub struct Rehearsal {
    /// The twin's name, under which it can be used and deleted if it was kept.
    pub twin: String,
    /// Whether no check failed. One that was not run neither passed nor failed.
    pub passed: bool,
    /// How the twin differs from the cluster.
    pub notes: Vec<String>,
    pub checks: Vec<CheckResult>,
}

/// Rehearses a spec. The twin's state is stored beside the cluster's or, if that is in a bucket, in `local_state`.
pub async fn rehearse(
    tools: &CommandContext,
    loaded: &LoadedSpec,
    local_state: &Location,
    keep: bool,
) -> Result<Rehearsal> {
    let mut twin = twin(loaded.blueprint.spec());
    let mut user_objects = loaded.user_objects.clone();
    twin.fit(&mut user_objects);
    if !matches!(twin.spec.state, Location::Directory(_)) {
        twin.spec.state = local_state.clone();
    }
    if !matches!(twin.spec.backups.to, Location::Directory(_)) {
        twin.spec.backups.to = Location::Directory("/var/backups/keelyard".into());
    }
    let name = twin.spec.name.clone();
    let location = twin.spec.state.clone();
    let expected = Blueprint::with_options(&twin.spec, &Spans::none(), user_objects, BlueprintOptions::REHEARSAL)?;

    let state = load::state(&location, &name, tools.passphrase.clone())?;
    let _lock = state.lock("rehearse").await?;
    let remove_twin = async || match state.read::<ClusterRecord>().await? {
        Some(record) if !record.rehearsal => refuse!("the twin would be named {name}, which is a cluster of yours"),
        Some(_) => {
            tools.step(format!("deleting {name}"));
            Cluster::open(tools, &location, &name).await?.destroy().await
        }
        None => Ok(()),
    };
    remove_twin().await?;
    let operation = Operation {
        tools,
        state: &state,
        blueprint: &expected,
        files: &loaded.files,
        phases: PhaseSelection::all().without(&[Phase::ListedAddons]),
        intent: Intent::Apply,
        may_delete_volumes: false,
        update_images: Default::default(),
        backup: None,
    };
    let checks = perform(&operation, &loaded.blueprint).await;
    if !keep {
        remove_twin().await?;
        state.remove::<crate::keys::BackupKey>().await?;
    }
    let checks = checks?;
    let passed = checks::none_failed(&checks);
    Ok(Rehearsal { twin: name.clone(), passed, notes: twin.notes, checks })
}

async fn perform(operation: &Operation<'_>, original: &Blueprint) -> Result<Vec<CheckResult>> {
    let expected = operation.blueprint;
    let stored = async || operation.state.read::<ClusterRecord>().await?.context("the twin has no record");
    // A failure to create the machines is this machine's fault, and says nothing about the spec.
    let create_machines = Operation { intent: Intent::Infrastructure, ..operation.clone() };
    create_machines.run(ClusterRecord { rehearsal: true, ..ClusterRecord::new(expected.spec())? }, None).await?;

    // DNS comes later, since over a broken pod network it would only time out, and name no flow.
    let without_dns = Operation { phases: operation.phases.without(&[Phase::Coredns]), ..operation.clone() };
    let started = without_dns.run(stored().await?, None).await;
    let count = expected.spec().nodes().len();
    let mut checks = vec![CheckResult::of("cluster", started.map(|_| format!("{count} nodes are up")))];
    if checks[0].verdict == CheckVerdict::Failed {
        return Ok(checks);
    }

    let desired = operation.desired();
    let record = stored().await?;
    let mut live = LiveCluster::open(operation, &desired, &record).await?;
    let snapshot = observe(&mut live, &desired, &operation.intent, record, &RunProgress::default(), None).await?;
    let twin = ClusterUnderTest::of(&live, &snapshot, expected, operation.tools.timeout)?;
    operation.tools.step("probing ports and pods");
    let (basics, pods) = checks::basics(&twin).await;
    checks.extend(firewall::each_path(&twin, pods.as_ref()).await?);
    checks.extend(basics);

    let pods_work = checks::has_pod_traffic(&checks);
    if pods_work && let Err(error) = operation.run(stored().await?, None).await {
        checks.push(CheckResult::of("DNS", Err(error)));
    } else {
        checks.extend(checks::services(pods.as_ref(), &checks).await);
    }
    let addons = addons::try_all(operation, original, &twin.api, &twin.cluster_facts, pods_work);
    let (addons, cleaned) = tokio::join!(addons, checks::clean_up(&twin));
    cleaned.unwrap_or_else(|error| operation.tools.warn(format!("{error:#}")));
    checks.extend(addons);
    Ok(checks)
}
