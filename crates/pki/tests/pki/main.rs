#![allow(clippy::unwrap_used)]

mod certificates;
mod kubeconfigs;

use jiff::{SignedDuration, Timestamp};
use keelyard_pki::Authority;

fn day(n: i64) -> Timestamp {
    "2026-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + SignedDuration::from_hours(24 * n)
}

fn authority() -> Authority {
    Authority::generate("kubernetes", day(0)).unwrap()
}
