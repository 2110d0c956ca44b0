//! The checks that apply only to OpenStack.

use super::checker::{Checker, pool_path};
use crate::{OpenstackProvider, ProviderSpec, Role, Spec};

/// Neutron's limits for one resource and for one subnet.
const MAX_TAGS: usize = 50;
const MAX_DNS_SERVERS: usize = 5;

fn path(field: &str) -> String {
    format!("provider.openstack.{field}")
}

pub fn check(checker: &mut Checker, previous: Option<&Spec>) {
    let spec = checker.spec;
    let ProviderSpec::Openstack(cloud) = &spec.provider else { return };
    network(checker, cloud);
    load_balancer(checker, cloud);
    if let Some(ProviderSpec::Openstack(before)) = previous.map(|spec| &spec.provider) {
        let ids =
            [("networkId", &before.network_id, &cloud.network_id), ("subnetId", &before.subnet_id, &cloud.subnet_id)];
        for (field, ..) in ids.into_iter().filter(|(_, old, new)| old != new) {
            checker
                .error(&[path(field)], format!("{} cannot change in an existing cluster", path(field)))
                .fix("set it back, or create a new cluster under another name");
        }
    }
    let groups = &cloud.security_groups;
    for (field, names) in [("controlPlane", &groups.control_plane), ("workers", &groups.workers)] {
        if !cloud.managed_security_groups && names.is_empty() {
            checker
                .error(
                    &[path(&format!("securityGroups.{field}"))],
                    "servers without a security group receive no traffic",
                )
                .fix("name a group that opens what `keelyard explain firewall` lists");
        }
    }
    for (index, pool) in spec.pools.iter().enumerate() {
        if pool.disk.as_ref().is_some_and(|disk| disk.iops.is_some()) {
            checker
                .error(&[pool_path(index, "disk.iops")], "on OpenStack, a volume's type decides its IOPS")
                .fix("remove `iops`, and choose a `type`");
        }
        let own = pool.cloud_labels.keys().filter(|key| !spec.cloud_labels.contains_key(*key));
        if spec.cloud_labels.len() + own.count() > MAX_TAGS {
            let paths = [&pool_path(index, "cloudLabels"), "cloudLabels"];
            checker
                .error(&paths, format!("pool `{}` has more than {MAX_TAGS} cloudLabels", pool.name))
                .fix("remove some: OpenStack allows no more tags");
        }
    }
}

fn load_balancer(checker: &mut Checker, cloud: &OpenstackProvider) {
    let settings = &cloud.load_balancer;
    if !settings.is_disabled() {
        return;
    }
    for (field, value) in [("loadBalancer.flavor", &settings.flavor), ("loadBalancer.zone", &settings.zone)] {
        if value.is_some() {
            checker
                .error(&[path(field)], format!("{} is given, and the cluster has no load balancers", path(field)))
                .fix("remove it, or name a provider in place of `none`");
        }
    }
    if checker.spec.node_count(Role::ControlPlane) > 1 && cloud.common.api_dns.is_none() {
        let message =
            "without a load balancer, kubeconfigs lead to one control-plane node, and fail while that is down";
        checker
            .warning(&[path("loadBalancer.provider")], message)
            .fix("set `apiDNS` to a name that leads to all of them, such as that of a load balancer of your own");
    }
}

fn network(checker: &mut Checker, cloud: &OpenstackProvider) {
    if cloud.network_id.is_none() && cloud.subnet_id.is_some() {
        checker
            .error(&[path("subnetId"), path("networkId")], "subnetId is given without its network")
            .fix("add `networkId`");
    }
    if cloud.network_id.is_some() && !cloud.dns_servers.is_empty() {
        checker
            .error(&[path("dnsServers"), path("networkId")], "keelyard does not change a pre-existing subnet")
            .fix("remove `dnsServers`, and set them on the subnet");
    } else if cloud.dns_servers.len() > MAX_DNS_SERVERS {
        checker
            .error(&[path("dnsServers")], format!("a subnet has at most {MAX_DNS_SERVERS} DNS servers"))
            .fix("remove some");
    }
    let servers =
        cloud.dns_servers.iter().enumerate().map(|(index, server)| (server, path(&format!("dnsServers[{index}]"))));
    checker.require_unique(servers, |server| format!("the DNS server {server} is given twice"), "remove one");
}
