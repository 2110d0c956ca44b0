//! What every cloud provider must do, checked through the command line.
//!
//! A cloud has a module here that implements [`cloud::Cloud`], with a test that hands it to [`suite`].
#![allow(clippy::unwrap_used)]

mod aws_dialect;
mod cloud;
mod cluster;
mod proxy;
mod suite;
