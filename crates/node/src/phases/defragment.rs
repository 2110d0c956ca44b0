//! Gives the free space of this node's etcd member back to the disk.

use anyhow::Result;
use keelyard_engine::{Action, FieldChange};

use super::Run;
use crate::tasks::members;

/// The member serves nothing meanwhile, so the change disturbs the node.
pub async fn own_member(run: &mut Run<'_>) -> Result<()> {
    if let Some(permit) = run.permit() {
        members::defragment(permit).await?;
    }
    let fields = vec![FieldChange::new("database", "fragmented", "defragmented")];
    run.note_start(Action::Update, "etcd-member", "etcd", fields);
    Ok(())
}
