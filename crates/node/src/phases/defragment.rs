//! Defragments this node's etcd member.

use anyhow::Result;
use keelyard_engine::{Action, FieldChange};

use super::run::PhaseRun;
use crate::services::etcd_members;

/// The member serves no requests meanwhile, so the change is reported as disruptive.
pub async fn own_member(run: &mut PhaseRun<'_>) -> Result<()> {
    if let Some(permit) = run.permit() {
        etcd_members::defragment(permit).await?;
    }
    let fields = vec![FieldChange::new("database", "fragmented", "defragmented")];
    run.record_start(Action::Update, "etcd-member", "etcd", fields);
    Ok(())
}
