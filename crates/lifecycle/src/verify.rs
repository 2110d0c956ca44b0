//! `verify`, which tests a live cluster and leaves nothing behind.

use anyhow::Result;
use keelyard_protocol::{Phase, PhaseSelection};
use serde::Serialize;

use crate::checks::{self, CheckResult, CheckVerdict, ClusterUnderTest, firewall};
use crate::files::SpecFiles;
use crate::intent::Intent;
use crate::live::LiveCluster;
use crate::observe::observe;
use crate::operation::Operation;
use crate::plan::RunProgress;
use crate::{Cluster, refuse};

#[derive(Clone, Debug, Serialize)]
pub struct Verification {
    /// Whether no check failed. One that was not run neither passed nor failed.
    pub passed: bool,
    pub checks: Vec<CheckResult>,
}

impl Cluster {
    /// Runs the checks.
    /// It takes the lock, because a concurrent roll would fail them, and two runs would share one namespace.
    pub async fn verify(mut self) -> Result<Verification> {
        let _lock = self.lock("verify").await?;
        if !self.record.initialized {
            refuse!("{} has never been up; `keelyard apply` finishes it", self.spec().name);
        }
        let blueprint = self.blueprint_without_addons()?;
        let files: SpecFiles = self.state.read().await?.unwrap_or_default();
        let operation = Operation {
            tools: &self.tools,
            state: &self.state,
            blueprint: &blueprint,
            files: &files,
            phases: PhaseSelection::all().only(&[Phase::Images]),
            intent: Intent::RunPhase { node: None },
            update_images: Default::default(),
            backup: None,
            may_delete_volumes: false,
        };
        let desired = operation.desired();
        let mut live = LiveCluster::open(&operation, &desired, &self.record).await?;
        let snapshot =
            observe(&mut live, &desired, &operation.intent, self.record.clone(), &RunProgress::default(), None).await?;
        let checks = if snapshot.api.is_some() {
            self.run_checks(&ClusterUnderTest::of(&live, &snapshot, &blueprint, self.tools.timeout)?).await
        } else {
            let cause =
                "the Kubernetes API does not answer; `keelyard status` says which nodes or etcd members are down";
            vec![CheckResult::new("nodes", CheckVerdict::Failed, cause)]
        };
        Ok(Verification { passed: checks::none_failed(&checks), checks })
    }

    async fn run_checks(&self, cluster: &ClusterUnderTest<'_>) -> Vec<CheckResult> {
        let mut all = vec![cluster.check_nodes()];
        self.tools.step("checking pods and their network");
        let (basics, pods) = checks::basics(cluster).await;
        all.extend(basics);
        self.tools.step("trying the firewall");
        let firewall = CheckResult::of("firewall", firewall::summary(cluster, pods.as_ref()).await);
        self.tools.step("trying Services, volumes and policies");
        all.extend(checks::services(pods.as_ref(), &all).await);
        all.push(firewall);
        self.tools.step("deleting the checks' objects");
        let removed = checks::clean_up(cluster).await;
        all.push(CheckResult::of("clean-up", removed.map(|()| "nothing is left".to_owned())));
        all
    }
}
