//! Waits until cluster DNS resolves names on a node.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use keelyard_protocol::request::AwaitDns;

use super::StepContext;
use super::nodes::call_as;
use crate::observe::CONCURRENT_INSPECTIONS;
use crate::record::NodeRecord;

pub(super) async fn await_on_node(cx: StepContext<'_>, node: &NodeRecord) -> Result<()> {
    let request = AwaitDns::of(&cx.live.desired.spec, cx.tools().timeout);
    call_as(cx, format!("wait for DNS on {}", node.name()), &cx.live.remote(node)?, request).await
}

pub(super) async fn await_on_nodes(cx: StepContext<'_>, names: &[String]) -> Result<()> {
    let nodes = names.iter().map(|name| cx.node(name)).collect::<Result<Vec<_>>>()?;
    let checks = stream::iter(nodes).map(|node| await_on_node(cx, &node.record));
    checks.buffer_unordered(CONCURRENT_INSPECTIONS).try_collect().await
}
