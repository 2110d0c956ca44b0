//! What every cloud provider must do, checked through the command line.
//!
//! A cloud has a module here that implements [`cloud::Cloud`], with a test that hands it to [`suite`].
#![allow(clippy::unwrap_used)]

mod aws;
mod aws_dialect;
mod aws_habits;
mod cloud;
mod cluster;
mod gce;
mod proxy;
mod suite;

use keelyard_testbed::gce::Gce;

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_in_calm() {
    suite::in_calm(&Gce::start().unwrap());
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_in_storm() {
    suite::in_storm(&Gce::start().unwrap());
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_beyond_the_contract() {
    gce::habits_are_met(&Gce::start().unwrap());
}

#[test]
#[ignore = "needs moto"]
fn aws_in_calm() {
    suite::in_calm(&aws::Account::start());
}

#[test]
#[ignore = "needs moto"]
fn aws_in_storm() {
    suite::in_storm(&aws::Account::start());
}

#[test]
#[ignore = "needs moto"]
fn aws_beyond_the_contract() {
    aws_habits::are_met(&aws::Account::start());
}
