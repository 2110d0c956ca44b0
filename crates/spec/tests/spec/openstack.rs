use keelyard_spec::{ProviderSpec, parse};

use crate::{assert_one_error, context, file, spec};

fn body(provider: &str, pool: &str) -> String {
    format!(
        "provider: {{openstack: {{{provider}}}}}\nfirewall: {{sshAccess: 192.0.2.0/24}}\n\
         pools: [{{name: control, role: control-plane, machineType: small, image: debian, {pool}}}]"
    )
}

#[test]
fn a_boot_volume_is_made_only_when_asked_for() {
    assert_eq!(spec(&body("", "")).pools[0].disk, None);
    assert_eq!(spec(&body("", "disk: {type: ssd}")).pools[0].disk.as_ref().unwrap().size_gb, 30);
}

#[test]
fn without_managed_groups_servers_get_the_default_group() {
    let spec = spec(&body("managedSecurityGroups: false, securityGroups: {workers: mine}", ""));
    let ProviderSpec::Openstack(cloud) = spec.provider else { panic!("another provider") };
    assert_eq!(cloud.security_groups.control_plane, ["default"]);
    assert_eq!(cloud.security_groups.workers, ["mine"]);
}

#[test]
fn what_openstack_would_refuse_is_refused_first() {
    for (provider, pool, expected_text) in [
        ("subnetId: abc", "", "add `networkId`"),
        ("networkId: abc, dnsServers: 192.0.2.53", "", "set them on the subnet"),
        ("dnsServers: [192.0.2.53, 192.0.2.53]", "", "twice"),
        ("managedSecurityGroups: false, securityGroups: {workers: []}", "", "explain firewall"),
        ("", "disk: {iops: 100}", "choose a `type`"),
        ("", "cloudLabels: {example.org/team: a}", "only letters"),
        ("", "cloudLabels: {keelyard-pool: a}", "does not start with"),
    ] {
        assert_one_error(parse(&file(&body(provider, pool)), &context(), None), expected_text);
    }
    let before = spec(&body("", ""));
    assert_one_error(parse(&file(&body("networkId: abc", "")), &context(), Some(&before)), "cannot change");
}
