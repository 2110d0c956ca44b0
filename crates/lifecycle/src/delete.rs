//! `delete`, which needs no node to answer, no key and no bundle.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use keelyard_engine::Change;

use crate::backend::Performer;
use crate::executor::Execution;
use crate::files::Files;
use crate::intent::{Desired, Intent};
use crate::keys::{Keys, ReplacedKeys};
use crate::plan::Progress;
use crate::record::Record;
use crate::snapshot::Snapshot;
use crate::step::Step;
use crate::timeline::Timeline;
use crate::{Cluster, job, planner};

impl Cluster {
    /// Removes all that the cluster owns, but its backups and their key.
    pub async fn delete(mut self) -> Result<()> {
        let _lock = self.lock("delete").await?;
        let snapshot = Snapshot::of_record(self.record.clone(), self.members.clone());
        let desired = Desired { may_delete_volumes: true, ..Desired::without_phases(self.spec()) };
        let plan = planner::plan(&desired, &snapshot, &Intent::Delete, &Progress::default(), Timestamp::now())?;
        plan.warnings.iter().for_each(|warning| self.tools.warn(warning));
        job::confirm(&self.tools, &format!("Delete {}, with all its data?", self.spec().name), &plan)?;
        Execution::new(&plan, &snapshot, &*self.tools.observer).run_round(&Deleter(&self), &plan, &snapshot).await
    }

    /// Needs the lock.
    pub(crate) async fn destroy(&self) -> Result<()> {
        let warnings = Timeline::start(&self.tools).time("remove the machines", self.provider.destroy()).await?;
        warnings.iter().for_each(|warning| self.tools.warn(warning));
        self.state.remove::<Files>().await?;
        self.state.remove::<ReplacedKeys>().await?;
        self.state.remove::<Keys>().await?;
        self.state.remove::<Record>().await
    }
}

struct Deleter<'a>(&'a Cluster);

impl Performer for Deleter<'_> {
    async fn save(&self, record: &Record) -> Result<()> {
        self.0.state.write(record).await
    }

    async fn perform(&self, step: &Step, _: &Record, _: &Snapshot) -> Result<Vec<Change>> {
        ensure!(*step == Step::DestroyCluster, "the step `{step}` is no part of a deletion");
        self.0.destroy().await.map(|()| Vec::new())
    }
}
