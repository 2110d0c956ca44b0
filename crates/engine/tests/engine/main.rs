#![allow(clippy::unwrap_used)]

mod applying;
mod fake;
mod locking;
mod planning;
mod state;
