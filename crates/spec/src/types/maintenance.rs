//! The maintenance that nodes do automatically, while no keelyard command is running.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::syntax::{self, InvalidValue};

/// `Default` gives the settings of a cluster that was created before these fields existed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Certificates {
    /// Whether the nodes renew their certificates automatically, halfway through their lifetime. Default: `true` for a
    /// new cluster, otherwise the last applied value.
    pub auto_renew: bool,
    /// How long the nodes' certificates are valid, from `2m` to `3650d`. Default: `365d` for a new cluster, otherwise
    /// the last applied value.
    pub lifetime: Lifetime,
}

impl Certificates {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// `Default` gives the setting of a cluster that was created before this field existed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EtcdMaintenance {
    /// Whether the control-plane nodes defragment etcd automatically when it needs it, one member at a time. Default:
    /// `true` for a new cluster, otherwise the last applied value.
    pub auto_defragment: bool,
}

impl EtcdMaintenance {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// How long a certificate is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lifetime(Duration);

impl Lifetime {
    /// Renewal starts at half the lifetime, so this leaves a node one minute to restart its control plane.
    const MIN: Duration = Duration::from_mins(2);
    /// The lifetime of the CAs.
    const MAX: Duration = Duration::from_hours(3650 * 24);

    pub fn duration(self) -> Duration {
        self.0
    }
}

impl Default for Lifetime {
    fn default() -> Self {
        Self(Duration::from_hours(365 * 24))
    }
}

impl fmt::Display for Lifetime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&syntax::format_duration(self.0))
    }
}

impl FromStr for Lifetime {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let duration = syntax::parse_duration(text)?;
        if duration < Self::MIN {
            return Err(InvalidValue::new(text, "leaves no time to renew a certificate", "write 2m or more"));
        }
        if duration > Self::MAX {
            return Err(InvalidValue::new(text, "is longer than a CA lasts", "write 3650d or less"));
        }
        Ok(Self(duration))
    }
}
