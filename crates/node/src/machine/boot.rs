//! Identifies the node's current boot.

use anyhow::{Context, Result};

/// The index of the start time in `/proc/PID/stat`, counted from the field after the process name.
const START_TIME_FIELD: usize = 19;

/// Returns the kernel's boot ID and the start time of PID 1. A container shares its host's boot ID, so only the start
/// time shows that it has rebooted.
pub fn id() -> Result<String> {
    let kernel = fs_err::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let stat = fs_err::read_to_string("/proc/1/stat")?;
    let started = start_time(&stat).context("/proc/1/stat has no start time")?;
    Ok(format!("{}/{started}", kernel.trim()))
}

/// The process name may contain spaces and parentheses, so fields are counted from the last parenthesis.
fn start_time(stat: &str) -> Option<&str> {
    let (_, after_name) = stat.rsplit_once(')')?;
    after_name.split_whitespace().nth(START_TIME_FIELD)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_start_time_is_the_22nd_field() {
        let stat = "1 (in) it) S 0 1 1 0 -1 4194560 9 8 7 6 5 4 3 2 20 0 1 0 4711 22876160 3200";
        assert_eq!(start_time(stat), Some("4711"));
        assert_eq!(start_time("1 (init) S"), None);
    }
}
