//! Waits for the node agent, where it is a service.

use std::time::Duration;

use anyhow::{Result, bail};
use keelyard_model::node_files::units;
use keelyard_poll::Poller;
use keelyard_protocol::request::{self, Handler};

use super::this_node::ThisNode;
use crate::machine::crash_loop::UnitRestarts;
use crate::machine::health::agent_is_unready;
use crate::machine::systemd;
use crate::machine::wait_reason::{self, WaitReason};

const REASON: &str = "the node agent is not ready";
/// systemd is asked about restarts only this often, because each question starts a process.
const RESTART_CHECK_INTERVAL: Duration = Duration::from_secs(3);

impl Handler<request::AwaitAgent> for ThisNode {
    async fn handle(&self, request: request::AwaitAgent) -> Result<()> {
        let mut poller = Poller::every(Duration::from_millis(50)).with_timeout(request.timeout);
        let mut reason = WaitReason::new(wait_reason::DIRECTORY);
        let mut restarts = UnitRestarts::default();
        let mut next_check = RESTART_CHECK_INTERVAL;
        while agent_is_unready().await {
            let elapsed = poller.elapsed();
            if poller.has_timed_out() {
                bail!("after {} s, {REASON}:\n{}", elapsed.as_secs(), last_log_lines());
            }
            if elapsed >= next_check {
                next_check = elapsed + RESTART_CHECK_INTERVAL;
                reason.publish(REASON);
                if restarts.observe(elapsed, systemd::state(units::AGENT).restarts) {
                    bail!("the node agent keeps exiting:\n{}", last_log_lines());
                }
            }
            poller.wait().await;
        }
        Ok(())
    }
}

fn last_log_lines() -> String {
    systemd::log(units::AGENT, 8).trim_end().to_owned()
}
