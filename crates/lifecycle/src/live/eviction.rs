//! The steps around a drain: load balancers and volumes.

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use keelyard_kube::{Api, Node, node};

use super::StepContext;

/// The time for a controller to deregister the node, and for its load balancer to follow.
/// No object in the API shows either.
const DEREGISTRATION_DELAY: Duration = Duration::from_secs(45);

pub(super) async fn exclude_from_load_balancers(cx: StepContext<'_>, name: &str) -> Result<()> {
    cx.api().await?.exclude_from_load_balancers(name, Timestamp::now()).await
}

pub(super) async fn uncordon(cx: StepContext<'_>, name: &str) -> Result<()> {
    let api = cx.api().await?;
    api.uncordon(name).await?;
    api.include_in_load_balancers(name).await
}

pub(super) async fn await_deregistration(cx: StepContext<'_>, label: String, name: &str) -> Result<()> {
    let wait = async |api: Api| {
        let object = api.get_typed::<Node>("", name).await?;
        let Some(since) = object.as_ref().and_then(node::excluded_since) else { return Ok(()) };
        let left = time_left(since, Timestamp::now());
        if !left.is_zero() && api.has_node_ports().await? {
            tokio::time::sleep(left).await;
        }
        Ok(())
    };
    cx.with_api(label, wait).await
}

/// The time of the drain counts towards the delay.
/// An earlier run may have recorded `since` with another machine's clock.
fn time_left(since: Timestamp, now: Timestamp) -> Duration {
    let elapsed = Duration::try_from(now.duration_since(since)).unwrap_or_default();
    DEREGISTRATION_DELAY.saturating_sub(elapsed)
}

pub(super) async fn await_detach(cx: StepContext<'_>, label: String, name: &str, timeout: Duration) -> Result<()> {
    let detached = cx.with_api(label, async |api| api.wait_for_detach(name, timeout).await).await;
    let Err(error) = detached else { return Ok(()) };
    // A host is only wiped and keeps running, so its volumes can still be detached afterwards.
    if !cx.snapshot.machines.kind.is_cloud() {
        cx.live.operation.tools.warn(format!("{error:#}; going on all the same"));
        return Ok(());
    }
    bail!(
        "{error:#}\nThe log of the CSI driver's controller should say why. To go on all the same, stop the machine of \
         {name}: the volumes of a node that is down are not waited for. Then run `keelyard replace {name}` if the node \
         is being replaced, and the first command again."
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_counts_from_the_exclusion_and_no_clock_makes_it_longer() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!([110, 500, 0].map(|now| time_left(at(100), at(now)).as_secs()), [35, 0, 45]);
    }
}
