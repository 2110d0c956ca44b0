//! How many nodes of a pool a rolling update may change at once.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::syntax::InvalidValue;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// How many workers may be unavailable at once, including those that are already down. It is a number, or a
    /// percentage of the pool such as `25%`, which is rounded down to at least 1. Default: one at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<CountOrPercent>,
    /// AWS and GCE only. How many new machines are started before the ones that they replace are drained. It is a
    /// number, or a percentage of the pool, which is rounded up. Default: `1`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_surge: Option<CountOrPercent>,
}

impl Rollout {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// How many nodes of a pool of this size may be unavailable while they are restarted in place.
    pub fn restart_budget(&self, pool_size: usize) -> usize {
        self.max_unavailable.map_or(1, |limit| limit.rounded_down(pool_size)).max(1)
    }

    /// How many machines a scaling group of this size may have beyond its size.
    pub fn surge(&self, pool_size: usize) -> usize {
        self.max_surge.map_or(1, |limit| limit.rounded_up(pool_size))
    }

    /// How many members of a scaling group of this size may be drained before their replacements are Ready.
    pub fn replacement_budget(&self, pool_size: usize) -> usize {
        let is_allowed = self.max_unavailable.is_some_and(|limit| !limit.is_zero());
        if is_allowed || self.surge(pool_size) == 0 { self.restart_budget(pool_size) } else { 0 }
    }
}

/// A number of nodes, written as `3` or as `25%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountOrPercent {
    Count(u32),
    Percent(u32),
}

impl CountOrPercent {
    pub fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0))
    }

    fn rounded_down(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => total.saturating_mul(percent as usize) / 100,
        }
    }

    fn rounded_up(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => total.saturating_mul(percent as usize).div_ceil(100),
        }
    }
}

impl fmt::Display for CountOrPercent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl FromStr for CountOrPercent {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let fix = "write a whole number of nodes, such as `3`, or a whole percentage up to 100, such as `25%`";
        let refuse = |cause| InvalidValue::new(text, cause, fix);
        let percentage = text.strip_suffix('%').map(str::trim_end);
        let digits = percentage.unwrap_or(text);
        // Tools that keep every number as a float write `3.0`.
        let digits = digits.strip_suffix(".0").unwrap_or(digits);
        let number: u32 = digits.parse().map_err(|_| refuse("is neither a count nor a percentage"))?;
        if digits.len() > 1 && digits.starts_with('0') {
            return Err(InvalidValue::new(text, "starts with a zero, so it may be meant as octal", "remove the zero"));
        }
        match percentage {
            Some(_) if number > 100 => Err(refuse("is more than the whole pool")),
            Some(_) => Ok(Self::Percent(number)),
            None => Ok(Self::Count(number)),
        }
    }
}
