//! `delete`, which works without any reachable node, key or bundle.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use keelyard_engine::Change;

use crate::backend::Performer;
use crate::executor::Execution;
use crate::files::SpecFiles;
use crate::intent::{Desired, Intent};
use crate::keys::{Keys, ReplacedKeys};
use crate::plan::RunProgress;
use crate::record::ClusterRecord;
use crate::snapshot::Snapshot;
use crate::step::Step;
use crate::timeline::Timeline;
use crate::{Cluster, planner, runner};

impl Cluster {
    /// Removes everything that the cluster owns, except its backups and their key.
    pub async fn delete(mut self) -> Result<()> {
        let _lock = self.lock("delete").await?;
        let snapshot = Snapshot::of_record(self.record.clone(), self.members.clone());
        let desired = Desired { may_delete_volumes: true, ..Desired::without_phases(self.spec()) };
        let plan = planner::plan(&desired, &snapshot, &Intent::Delete, &RunProgress::default(), Timestamp::now())?;
        plan.warnings.iter().for_each(|warning| self.tools.warn(warning));
        runner::confirm(&self.tools, &format!("Delete {}, with all its data?", self.spec().name), &plan)?;
        Execution::new(&plan, &snapshot, &*self.tools.observer).run_round(&Deleter(&self), &plan, &snapshot).await
    }

    /// Removes the machines and the state. The caller must hold the lock.
    pub(crate) async fn destroy(&self) -> Result<()> {
        let warnings = Timeline::start(&self.tools).time("remove the machines", self.provider.destroy()).await?;
        warnings.iter().for_each(|warning| self.tools.warn(warning));
        self.state.remove::<SpecFiles>().await?;
        self.state.remove::<ReplacedKeys>().await?;
        self.state.remove::<Keys>().await?;
        self.state.remove::<ClusterRecord>().await
    }
}

struct Deleter<'a>(&'a Cluster);

impl Performer for Deleter<'_> {
    async fn save(&self, record: &ClusterRecord) -> Result<()> {
        self.0.state.write(record).await
    }

    async fn perform(&self, step: &Step, _: &ClusterRecord, _: &Snapshot) -> Result<Vec<Change>> {
        ensure!(*step == Step::DestroyCluster, "the step `{step}` is not part of a deletion");
        self.0.destroy().await.map(|()| Vec::new())
    }
}
