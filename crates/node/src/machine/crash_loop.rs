//! Detects crash loops from what a wait observes. Times count from the start of the wait.

use std::time::Duration;

use super::error_line;

const RESTARTS_IN_A_LOOP: u32 = 3;
/// Older restarts do not count, because kubelet also exits after some minutes without an API server.
const RESTART_WINDOW: Duration = Duration::from_secs(60);
/// kubelet restarts a container at once, and again after ten seconds. After a transient failure it is back by then.
const CONTAINER_GRACE: Duration = Duration::from_secs(12);
/// An upgraded kubelet may start a static pod twice before it stops the old one, which still has the ports.
/// The third start comes at the first sync after the back-off, and syncs are up to 15 seconds apart.
const TAKEN_PORT_GRACE: Duration = Duration::from_secs(30);

/// Follows systemd's count of a unit's automatic restarts.
#[derive(Default)]
pub struct UnitRestarts {
    samples: Vec<(Duration, u32)>,
}

impl UnitRestarts {
    /// Records the current count, and returns whether the unit is in a crash loop.
    pub fn observe(&mut self, now: Duration, count: u32) -> bool {
        // A manual restart resets the count.
        self.samples.retain(|&(at, earlier)| now.saturating_sub(at) <= RESTART_WINDOW && earlier <= count);
        self.samples.push((now, count));
        self.samples.first().is_some_and(|&(_, first)| count - first >= RESTARTS_IN_A_LOOP)
    }
}

/// How the latest container of a static pod exited.
pub struct ContainerExit {
    pub restart_count: u32,
    /// This is `None` if the container was killed, for example after a failed probe on a slow machine.
    pub fatal_line: Option<String>,
}

/// Follows the exits of a static pod's container.
#[derive(Default)]
pub struct ContainerExits {
    /// The start of the current series of exits that no dependency caused.
    failing_since: Option<Duration>,
}

impl ContainerExits {
    /// Records the latest exit of a container that is not running, and returns its error line if it is in a crash loop.
    pub fn observe(&mut self, now: Duration, exit: ContainerExit) -> Option<String> {
        let Some(line) = exit.fatal_line.filter(|line| !error_line::is_dependency_failure(line)) else {
            self.failing_since = None;
            return None;
        };
        let failing_since = *self.failing_since.get_or_insert(now);
        let grace = if line.contains("address already in use") { TAKEN_PORT_GRACE } else { CONTAINER_GRACE };
        let keeps_exiting = exit.restart_count > 0 && now.saturating_sub(failing_since) >= grace;
        keeps_exiting.then_some(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BAD_FLAG: &str = "Error: unknown flag: --no-such-flag";

    /// Returns the second at which these samples of (second, count) show a crash loop.
    fn unit_loop_at(samples: &[(u64, u32)]) -> Option<u64> {
        let mut restarts = UnitRestarts::default();
        let found = samples.iter().find(|&&(second, count)| restarts.observe(Duration::from_secs(second), count));
        found.map(|&(second, _)| second)
    }

    fn container_loop_at(exits: &[(u64, u32, Option<&str>)]) -> Option<u64> {
        let mut seen = ContainerExits::default();
        let found = exits.iter().find(|&&(second, restart_count, line)| {
            let exit = ContainerExit { restart_count, fatal_line: line.map(str::to_owned) };
            seen.observe(Duration::from_secs(second), exit).is_some()
        });
        found.map(|&(second, ..)| second)
    }

    #[test]
    fn three_restarts_during_the_wait_are_a_loop() {
        assert_eq!(unit_loop_at(&[(3, 91), (4, 92), (5, 93), (6, 93), (7, 94)]), Some(7));
        assert_eq!(unit_loop_at(&[(3, 91), (4, 0), (5, 1), (8, 3)]), Some(8));
    }

    #[test]
    fn a_taken_port_is_a_loop_only_after_kubelet_has_had_time_for_a_third_start() {
        let taken = Some("listen tcp 192.0.2.1:2380: bind: address already in use");
        assert_eq!(container_loop_at(&[(3, 1, taken), (15, 1, taken), (28, 1, taken)]), None);
        assert_eq!(container_loop_at(&[(3, 1, taken), (15, 2, taken), (33, 2, taken)]), Some(33));
    }

    #[test]
    fn earlier_or_rare_restarts_are_no_loop() {
        assert_eq!(unit_loop_at(&[(3, 91), (30, 91), (90, 91)]), None);
        assert_eq!(unit_loop_at(&[(3, 0), (140, 1), (280, 2), (420, 3), (560, 4)]), None);
    }

    #[test]
    fn a_container_with_a_bad_flag_is_in_a_loop_even_during_a_long_back_off() {
        let line = Some(BAD_FLAG);
        assert_eq!(container_loop_at(&[(2, 0, line), (4, 1, line), (13, 1, line), (14, 1, line)]), Some(14));
        assert_eq!(container_loop_at(&[(1, 7, line), (13, 7, line)]), Some(13));
    }

    #[test]
    fn a_container_that_exited_once_or_was_killed_or_lacks_etcd_is_in_no_loop() {
        let no_etcd = Some("Error creating leases: context deadline exceeded");
        assert_eq!(container_loop_at(&[(2, 0, Some(BAD_FLAG)), (60, 0, Some(BAD_FLAG))]), None);
        assert_eq!(container_loop_at(&[(2, 1, None), (200, 5, None)]), None);
        assert_eq!(container_loop_at(&[(20, 0, no_etcd), (45, 1, no_etcd), (300, 6, no_etcd)]), None);
        assert_eq!(container_loop_at(&[(2, 1, Some(BAD_FLAG)), (30, 2, no_etcd), (60, 3, Some(BAD_FLAG))]), None);
    }
}
