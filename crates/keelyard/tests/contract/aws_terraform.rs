//! The Terraform export on AWS, in the cases that the round trips omit: the user's network, and an older export.

use serde_json::json;

use crate::aws::Account;
use crate::aws_features::are_in;
use crate::cloud::Cloud;
use crate::proxy::{Faults, Proxy};
use crate::terraform::{RENDER, RoundTrip, planned, tofu};

/// The provider's settings for moto.
pub fn override_file(account: &Account) -> String {
    // S3 Control puts the account before its host name, which only a proxy can reach.
    let moto = account.0.url();
    let endpoints = "endpoints {\n    s3control = \"http://s3-control.test\"\n  }";
    format!("provider \"aws\" {{\n  http_proxy = \"{moto}\"\n  {endpoints}\n}}\n")
}

pub fn joins_the_users_groups_and_updates_an_older_export_in_place(account: &Account) {
    let proxy = Proxy::start(account.origins(), account.wire_protocol(), Faults::None);
    let (vpc, subnets) = account.create_vpc();
    let group = account.create_security_group(&vpc);
    let mut cluster =
        RoundTrip { cloud: account, spec: account.spec(), override_file: override_file(account) }.cluster(&proxy);
    cluster.spec["name"] = json!("existing");
    cluster.spec["addons"] = json!([]);
    cluster.set_provider(&json!({
        "managedBy": "terraform",
        "irsa": false,
        "vpcId": vpc,
        "subnetIds": subnets,
        "securityGroups": {"controlPlane": [group], "workers": [group]},
    }));
    cluster.run(RENDER);

    // The first release said nothing about tags in instance metadata.
    let paths = ["control-plane.tf", "workers.tf"].map(|name| cluster.path("module").join(name));
    let exported = paths.each_ref().map(|path| fs_err::read_to_string(path).unwrap());
    for (path, text) in paths.iter().zip(&exported) {
        let older = Vec::from_iter(text.lines().filter(|line| !line.contains("instance_metadata_tags")));
        fs_err::write(path, older.join("\n")).unwrap();
    }
    tofu(&cluster, "init");
    tofu(&cluster, "apply -auto-approve -parallelism=40");
    assert_eq!(are_in(account, &group), [true; 2]);
    cluster.assert_no_changes("in the user's security groups");

    let before = account.all_resources();
    for (path, text) in paths.iter().zip(&exported) {
        fs_err::write(path, text).unwrap();
    }
    assert_eq!(Vec::from_iter(planned(&cluster)), [r#""aws_launch_template.workers" "update""#]);
    tofu(&cluster, "apply -parallelism=40 plan");
    assert_eq!(account.all_resources(), before);
    cluster.assert_no_changes("with a new version of the launch template");
}
