//! Stand-ins for Google Cloud.

pub mod check;
