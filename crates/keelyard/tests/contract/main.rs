//! What every cloud provider must do, checked through the command line.
//!
//! A cloud has a module here that implements [`cloud::Cloud`], with a test that hands it to [`suite`].
#![allow(clippy::unwrap_used)]

mod aws;
mod aws_account;
mod aws_features;
mod aws_protocol;
mod aws_quirks;
mod aws_released;
mod aws_terraform;
#[path = "../harness/chapters.rs"]
mod chapters;
mod cloud;
mod cluster;
mod gce;
mod gce_refusals;
mod gce_settings;
mod gce_steps;
mod proxy;
mod suite;
mod terraform;
mod tofu;

use keelyard_testbed::cloud::Region;
use keelyard_testbed::gce::Gce;
use serde_json::json;

use self::terraform::RoundTrip;

/// A label with every sequence that Terraform would interpret as code.
const ODD_TEXT: &str = "${path.module} $${a} %{ if true } \"q\" \\n end$";

fn aws_round_trip(account: &aws::Account) -> RoundTrip<'_> {
    let mut spec = aws_quirks::every_setting(account);
    // IAM refuses such a label, and only EC2 gets a pool's.
    spec["pools"][2]["cloudLabels"]["odd"] = json!(ODD_TEXT);
    aws_features::add_to(&mut spec, account);
    RoundTrip { cloud: account, spec, override_file: aws_terraform::override_file(account) }
}

#[test]
#[ignore = "needs root, moto and OpenTofu"]
fn aws_from_terraform() {
    Region::run(&[], |_| aws_round_trip(&aws::Account::start()).starts_in_terraform());
}

#[test]
#[ignore = "needs root, moto and OpenTofu"]
fn aws_to_terraform() {
    Region::run(&[], |_| aws_round_trip(&aws::Account::start()).is_handed_over(|_| false));
}

#[test]
#[ignore = "needs root, moto and OpenTofu"]
fn aws_in_the_users_network_through_terraform() {
    Region::run(&[], |_| {
        aws_terraform::joins_the_users_groups_and_updates_an_older_export_in_place(&aws::Account::start());
    });
}

#[test]
#[ignore = "needs root, Google's discovery documents and OpenTofu"]
fn gce_through_terraform() {
    Region::run(&[], |_| {
        let gce = Gce::start().unwrap();
        let mut spec = gce::every_setting(&gce);
        spec["cloudLabels"] = json!({"team": "a-b"});
        spec["provider"]["gce"]["serviceAccounts"] = json!({"workers": gce::add_users_account(&gce, "users-nodes")});
        let round_trip = RoundTrip {
            cloud: &gce,
            spec,
            override_file: "provider \"google\" {\n  poll_interval = \"100ms\"\n}\n".to_owned(),
        };
        round_trip.starts_in_terraform();
        // This provider takes over labels only by setting them.
        round_trip.is_handed_over(|change| change.ends_with("\"update\""));
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_without_faults() {
    suite::without_faults(&Gce::start().unwrap());
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_with_random_faults() {
    suite::with_random_faults(&Gce::start().unwrap());
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_with_lost_replies() {
    suite::with_lost_replies(&Gce::start().unwrap());
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_beyond_the_contract() {
    gce::quirks_are_handled(&Gce::start().unwrap());
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_beside_the_autoscaler() {
    gce::keeps_workers_added_during_an_apply(Gce::start().unwrap().into());
}

#[test]
#[ignore = "needs moto"]
fn aws_without_faults() {
    suite::without_faults(&aws::Account::start());
}

#[test]
#[ignore = "needs moto"]
fn aws_with_random_faults() {
    suite::with_random_faults(&aws::Account::start());
}

#[test]
#[ignore = "needs moto"]
fn aws_with_lost_replies() {
    suite::with_lost_replies(&aws::Account::start());
}

#[test]
#[ignore = "needs moto"]
fn aws_lists_late() {
    aws_quirks::delete_finds_what_is_listed_late(&aws::Account::start());
}

#[test]
#[ignore = "needs moto"]
fn aws_beyond_the_contract() {
    aws_quirks::are_handled(&aws::Account::start());
}

#[test]
#[ignore = "needs moto"]
fn aws_in_a_restricted_account() {
    aws_account::refusals_are_found_at_plan(&aws::Account::start());
}

#[test]
#[ignore = "needs moto"]
fn aws_beside_others() {
    aws_account::what_others_own_is_left_alone(&aws::Account::start());
}

#[test]
#[ignore = "needs moto"]
fn aws_with_the_users_policies_groups_and_name() {
    aws_features::are_added_and_removed(&aws::Account::start());
}
