//! The component catalog, and all that is derived from it.

mod listener;
pub mod ports;

pub use listener::{Bind, Client, Listener, Ports, Protocol};
