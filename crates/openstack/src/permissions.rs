//! Every call that keelyard can make to OpenStack, with the policy rules that the service checks for it.
//!
//! A call's name is the service's type, the method, and the path below the service's versioned root.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_cloud::{ApiCall, CallTable, OperatorPolicy};
use keelyard_spec::{OpenstackProvider, Spec};
use serde_json::json;

use crate::credential::{ID_VARIABLE, SECRET_VARIABLE};
use crate::settings;

const MEMBER: &str = "member";
const LOAD_BALANCER_MEMBER: &str = "load-balancer_member";

const KEYSTONE: &[ApiCall] = &[
    ApiCall::new("identity POST auth/tokens", &[]),
    ApiCall::new("identity GET users/*/application_credentials", &["identity:list_application_credentials"]),
    ApiCall::new("identity POST users/*/application_credentials", &["identity:create_application_credential"]),
    ApiCall::new("identity DELETE users/*/application_credentials/*", &["identity:delete_application_credential"]),
];

const GLANCE: &[ApiCall] =
    &[ApiCall::new("image GET images", &["get_images"]), ApiCall::new("image GET images/*", &["get_image"])];

const NOVA: &[ApiCall] = &[
    ApiCall::new("compute GET flavors/detail", &[]),
    ApiCall::new("compute GET limits", &["os_compute_api:limits"]),
    ApiCall::new("compute GET os-availability-zone", &["os_compute_api:os-availability-zone:list"]).when(names_zones),
    ApiCall::new("compute GET os-server-groups", &["os_compute_api:os-server-groups:index"]),
    ApiCall::new("compute POST os-server-groups", &["os_compute_api:os-server-groups:create"]),
    ApiCall::new("compute DELETE os-server-groups/*", &["os_compute_api:os-server-groups:delete"]),
    ApiCall::new("compute GET servers/detail", &["os_compute_api:servers:detail"]),
    ApiCall::new("compute GET servers/*", &["os_compute_api:servers:show"]),
    ApiCall::new(
        "compute POST servers",
        &["os_compute_api:servers:create", "os_compute_api:servers:create:attach_network"],
    ),
    ApiCall::new("compute POST servers", &["os_compute_api:servers:create:attach_volume"]).when(boots_from_volumes),
    ApiCall::new("compute PUT servers/*", &["os_compute_api:servers:update"]),
    ApiCall::new("compute PUT servers/*/metadata", &["os_compute_api:server-metadata:update_all"]),
    ApiCall::new(
        "compute POST servers/*/action",
        &["os_compute_api:servers:start", "os_compute_api:os-deferred-delete:force"],
    ),
    ApiCall::new("compute DELETE servers/*", &["os_compute_api:servers:delete"]),
];

const NEUTRON: &[ApiCall] = &[
    ApiCall::new("network GET quotas/*/details", &[]),
    ApiCall::new("network GET networks", &["get_network"]),
    ApiCall::new("network POST networks", &["create_network"]).when(creates_network),
    ApiCall::new("network PUT networks/*", &["update_network"]).when(creates_network),
    ApiCall::new("network PUT networks/*/tags", &["update_network:tags"]).when(creates_network),
    ApiCall::new("network DELETE networks/*", &["delete_network"]).when(creates_network),
    ApiCall::new("network GET subnets", &["get_subnet"]),
    ApiCall::new("network POST subnets", &["create_subnet"]).when(creates_network),
    ApiCall::new("network PUT subnets/*", &["update_subnet"]).when(creates_network),
    ApiCall::new("network PUT subnets/*/tags", &["update_subnet:tags"]).when(creates_network),
    ApiCall::new("network DELETE subnets/*", &["delete_subnet"]).when(creates_network),
    ApiCall::new("network GET routers", &["get_router"]),
    ApiCall::new("network POST routers", &["create_router", "create_router:external_gateway_info"])
        .when(creates_network),
    ApiCall::new("network PUT routers/*", &["update_router", "update_router:external_gateway_info"])
        .when(creates_network),
    ApiCall::new("network PUT routers/*/tags", &["update_router:tags"]).when(creates_network),
    ApiCall::new("network PUT routers/*/add_router_interface", &["add_router_interface"]).when(creates_network),
    ApiCall::new("network PUT routers/*/remove_router_interface", &["remove_router_interface"]).when(creates_network),
    ApiCall::new("network DELETE routers/*", &["delete_router"]).when(creates_network),
    ApiCall::new("network GET security-groups", &["get_security_group"]),
    ApiCall::new("network POST security-groups", &["create_security_group"]).when(creates_groups),
    ApiCall::new("network PUT security-groups/*", &["update_security_group"]).when(creates_groups),
    ApiCall::new("network PUT security-groups/*/tags", &["update_security_group:tags"]).when(creates_groups),
    ApiCall::new("network DELETE security-groups/*", &["delete_security_group"]).when(creates_groups),
    ApiCall::new("network POST security-group-rules", &["create_security_group_rule"]).when(creates_groups),
    ApiCall::new("network DELETE security-group-rules/*", &["delete_security_group_rule"]).when(creates_groups),
    ApiCall::new("network GET ports", &["get_port"]),
    ApiCall::new("network GET ports/*", &["get_port"]),
    ApiCall::new("network POST ports", &["create_port", "create_port:fixed_ips", "create_port:fixed_ips:subnet_id"]),
    ApiCall::new("network POST ports", NETWORK_OWNER_RULES),
    ApiCall::new("network PUT ports/*", &["update_port"]),
    ApiCall::new("network PUT ports/*/tags", &["update_port:tags"]),
    ApiCall::new("network DELETE ports/*", &["delete_port"]),
    ApiCall::new("network GET floatingips", &["get_floatingip"]),
    ApiCall::new("network POST floatingips", &["create_floatingip"]).when(is_public),
    ApiCall::new("network PUT floatingips/*", &["update_floatingip"]).when(is_public),
    ApiCall::new("network PUT floatingips/*/tags", &["update_floatingip:tags"]).when(is_public),
    // The floating IPs of Services are deleted too, so every spec needs this.
    ApiCall::new("network DELETE floatingips/*", &["delete_floatingip"]),
];

/// keelyard sets these fields only on a network of its own project.
const NETWORK_OWNER_RULES: &[&str] = &[
    "create_port:fixed_ips:ip_address",
    "create_port:port_security_enabled",
    "create_port:allowed_address_pairs",
    "update_port:fixed_ips",
    "update_port:fixed_ips:ip_address",
    "update_port:port_security_enabled",
    "update_port:allowed_address_pairs",
];

/// The listings that find the load balancer or the DNS record of an earlier spec. They may be denied.
const OPTIONAL_LISTINGS: &[ApiCall] = &[
    ApiCall::new("load-balancer GET lbaas/loadbalancers", &[]),
    ApiCall::new("load-balancer GET lbaas/listeners", &[]),
    ApiCall::new("load-balancer GET lbaas/pools", &[]),
    ApiCall::new("load-balancer GET lbaas/healthmonitors", &[]),
    ApiCall::new("dns GET recordsets", &[]),
];

const OCTAVIA: &[ApiCall] = &[
    octavia("load-balancer GET lbaas/providers", &["os_load-balancer_api:provider:get_all"]),
    octavia("load-balancer GET lbaas/quotas/*", &["os_load-balancer_api:quota:get_one"]),
    ApiCall::new("load-balancer GET lbaas/flavors", &["os_load-balancer_api:flavor:get_all"])
        .when(|spec| settings_match(spec, |cloud| cloud.load_balancer.flavor.is_some())),
    ApiCall::new("load-balancer GET lbaas/availabilityzones", &["os_load-balancer_api:availability-zone:get_all"])
        .when(|spec| settings_match(spec, |cloud| cloud.load_balancer.zone.is_some())),
    octavia("load-balancer GET lbaas/loadbalancers", &["os_load-balancer_api:loadbalancer:get_all"]),
    octavia("load-balancer GET lbaas/loadbalancers/*", &["os_load-balancer_api:loadbalancer:get_one"]),
    octavia("load-balancer POST lbaas/loadbalancers", &["os_load-balancer_api:loadbalancer:post"]),
    octavia("load-balancer PUT lbaas/loadbalancers/*", &["os_load-balancer_api:loadbalancer:put"]),
    octavia("load-balancer DELETE lbaas/loadbalancers/*", &["os_load-balancer_api:loadbalancer:delete"]),
    octavia("load-balancer GET lbaas/listeners", &["os_load-balancer_api:listener:get_all"]),
    octavia("load-balancer GET lbaas/listeners/*", &["os_load-balancer_api:listener:get_one"]),
    octavia("load-balancer POST lbaas/listeners", &["os_load-balancer_api:listener:post"]),
    octavia("load-balancer PUT lbaas/listeners/*", &["os_load-balancer_api:listener:put"]),
    octavia("load-balancer DELETE lbaas/listeners/*", &["os_load-balancer_api:listener:delete"]),
    octavia("load-balancer GET lbaas/pools", &["os_load-balancer_api:pool:get_all"]),
    octavia("load-balancer GET lbaas/pools/*", &["os_load-balancer_api:pool:get_one"]),
    octavia("load-balancer POST lbaas/pools", &["os_load-balancer_api:pool:post"]),
    octavia("load-balancer PUT lbaas/pools/*", &["os_load-balancer_api:pool:put"]),
    octavia("load-balancer DELETE lbaas/pools/*", &["os_load-balancer_api:pool:delete"]),
    octavia("load-balancer GET lbaas/pools/*/members", &["os_load-balancer_api:member:get_all"]),
    octavia("load-balancer GET lbaas/pools/*/members/*", &["os_load-balancer_api:member:get_one"]),
    octavia("load-balancer POST lbaas/pools/*/members", &["os_load-balancer_api:member:post"]),
    octavia("load-balancer PUT lbaas/pools/*/members/*", &["os_load-balancer_api:member:put"]),
    octavia("load-balancer DELETE lbaas/pools/*/members/*", &["os_load-balancer_api:member:delete"]),
    octavia("load-balancer GET lbaas/healthmonitors", &["os_load-balancer_api:healthmonitor:get_all"]),
    octavia("load-balancer GET lbaas/healthmonitors/*", &["os_load-balancer_api:healthmonitor:get_one"]),
    octavia("load-balancer POST lbaas/healthmonitors", &["os_load-balancer_api:healthmonitor:post"]),
    octavia("load-balancer PUT lbaas/healthmonitors/*", &["os_load-balancer_api:healthmonitor:put"]),
    octavia("load-balancer DELETE lbaas/healthmonitors/*", &["os_load-balancer_api:healthmonitor:delete"]),
];

const CINDER: &[ApiCall] = &[
    ApiCall::new("block-storage GET volumes/detail", &["volume:get_all"]),
    ApiCall::new("block-storage POST volumes/*/metadata", &["volume:create_volume_metadata"]),
    ApiCall::new("block-storage GET os-availability-zone", &[]).when(names_zones),
    ApiCall::new("block-storage GET limits", &["limits_extension:used_limits"]).when(boots_from_volumes),
    ApiCall::new("block-storage GET types", &["volume_extension:type_get_all"]).when(boots_from_volumes),
];

const DESIGNATE: &[ApiCall] = &[
    ApiCall::new("dns GET zones", &["find_zones"]).when(creates_record),
    ApiCall::new("dns GET zones/*", &["get_zone"]).when(creates_record),
    ApiCall::new("dns GET recordsets", &["find_recordsets"]).when(creates_record),
    ApiCall::new("dns GET zones/*/recordsets", &["find_recordsets"]).when(creates_record),
    ApiCall::new("dns POST zones/*/recordsets", &["create_recordset"]).when(creates_record),
    ApiCall::new("dns PUT zones/*/recordsets/*", &["get_recordset", "update_recordset"]).when(creates_record),
    ApiCall::new("dns DELETE zones/*/recordsets/*", &["get_recordset", "delete_recordset"]).when(creates_record),
];

const fn octavia(name: &'static str, rules: &'static [&'static str]) -> ApiCall {
    ApiCall::new(name, rules).when(has_load_balancers)
}

fn settings_match(spec: &Spec, condition: impl Fn(&OpenstackProvider) -> bool) -> bool {
    settings(spec).is_ok_and(condition)
}

fn has_load_balancers(spec: &Spec) -> bool {
    settings_match(spec, |cloud| !cloud.load_balancer.is_disabled())
}

fn creates_network(spec: &Spec) -> bool {
    settings_match(spec, |cloud| cloud.network_id.is_none())
}

fn creates_groups(spec: &Spec) -> bool {
    settings_match(spec, |cloud| cloud.managed_security_groups)
}

fn is_public(spec: &Spec) -> bool {
    settings_match(spec, |cloud| !cloud.common.private_api)
}

fn creates_record(spec: &Spec) -> bool {
    spec.api_dns().is_some_and(|dns| dns.zone.is_some())
}

fn names_zones(spec: &Spec) -> bool {
    spec.pools.iter().any(|pool| !pool.zones.is_empty())
}

fn boots_from_volumes(spec: &Spec) -> bool {
    spec.pools.iter().any(|pool| pool.disk.is_some())
}

pub fn calls(spec: &Spec) -> CallTable {
    let tables = [KEYSTONE, GLANCE, NOVA, NEUTRON, OPTIONAL_LISTINGS, OCTAVIA, CINDER, DESIGNATE];
    CallTable::new(tables.into_iter().flatten(), spec)
}

/// OpenStack grants by role. So the policy is the commands that assign the roles, and below them the rules that those
/// roles must pass, for a cloud whose operator has changed the defaults.
pub fn operator_policy(spec: &Spec) -> OperatorPolicy {
    let calls = calls(spec);
    let mut rules_by_service: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for call in calls.needed().iter().filter(|call| !call.permissions().is_empty()) {
        let service = call.name().split_once(' ').map_or(call.name(), |(service, _)| service);
        rules_by_service.entry(service).or_default().extend(call.permissions());
    }

    let mut roles = vec![MEMBER];
    let mut notes = vec![
        "An admin runs these commands, with OPERATOR and PROJECT set to your user and your project.".to_owned(),
        format!(
            "An application credential must be unrestricted, so that it may make the one for the add-ons. Otherwise \
             make that yourself, and set {ID_VARIABLE} and {SECRET_VARIABLE}."
        ),
    ];
    if rules_by_service.contains_key("load-balancer") {
        roles.push(LOAD_BALANCER_MEMBER);
        notes.push(format!("On a cloud that has no role {LOAD_BALANCER_MEMBER}, {MEMBER} is enough for Octavia."));
    }

    let mut document = String::new();
    for role in &roles {
        document += &format!("openstack role add --user \"$OPERATOR\" --project \"$PROJECT\" {role}\n");
    }
    for (service, rules) in &rules_by_service {
        document += &format!("\n# The policy rules of the {service} service that these roles must pass:\n");
        document.extend(rules.iter().map(|rule| format!("#   {rule}\n")));
    }
    let names: BTreeSet<&str> = calls.needed().iter().map(ApiCall::name).collect();
    OperatorPolicy { document, json: json!({"roles": roles, "policyRules": rules_by_service, "calls": names}), notes }
}
