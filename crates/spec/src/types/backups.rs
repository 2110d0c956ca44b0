//! The `backups` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Location, Schedule};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Backups {
    /// The time between backups (`90s`, `1h30m`, `1d`), or `never`. Default: `15m`.
    pub every: Schedule,
    /// How many backups to keep. Default: `96`.
    pub keep: u32,
    /// Where backups are stored: an absolute path of a directory on the control-plane nodes, `s3://bucket/prefix` or
    /// `gs://bucket/prefix`. Default: `/var/backups/keelyard`, or `_backups` under `state` if that is a bucket.
    pub to: Location,
}
