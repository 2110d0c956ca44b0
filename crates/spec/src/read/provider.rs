//! Reads the `provider` section.

use super::field::{Field, Fields};
use super::{cloud_identity, grammar, load_balancer};
use crate::syntax::{self, InvalidValue};
use crate::types::*;
use crate::yaml;

/// The limit is low because each mount is compared with every other.
const MAX_MOUNTS: usize = 100;

pub fn read(field: &Field, previous: Option<&Spec>) -> ProviderSpec {
    let uses_registry = previous.is_none_or(Spec::pulls_from_cloud_registry);
    // `provider: hosts` stands for `provider: {hosts: {}}`.
    let is_scalar = field.node().is_some_and(|node| node.as_str().is_some());
    let shorthand: Option<ProviderKind> = if is_scalar { field.parse() } else { None };
    let mapping = if is_scalar { &field.as_absent() } else { field };
    let mut given = mapping.object(|fields| {
        let mut providers = Vec::new();
        for &kind in ProviderKind::ALL {
            let settings = fields.get(kind.as_str());
            if shorthand == Some(kind) || settings.node().is_some() || settings.is_blank() {
                providers.push(read_settings(kind, &settings, uses_registry));
            }
        }
        providers
    });
    if given.len() > 1 {
        let names: Vec<&str> = given.iter().map(|provider| provider.kind().as_str()).collect();
        field.refuse::<()>(format_args!("a cluster has one provider, not {}", names.join(" and ")), "keep one");
    } else if given.is_empty() && field.node().and_then(|node| node.as_mapping()).is_some_and(|keys| !keys.is_empty()) {
        field.mark_invalid();
    }
    given.pop().unwrap_or_else(|| ProviderSpec::Local(LocalProvider::default()))
}

/// `uses_registry` is the default for pulls from the cloud's own registry.
fn read_settings(kind: ProviderKind, settings: &Field, uses_registry: bool) -> ProviderSpec {
    settings.object(|fields| match kind {
        ProviderKind::Local => ProviderSpec::Local(LocalProvider {
            ports: load_balancer::local_ports(&fields.get("ports")),
            uplink: fields.get("uplink").boolean().unwrap_or(LocalProvider::default().uplink),
            mtu: fields.get("mtu").number(1280, 9216).unwrap_or(LocalProvider::default().mtu),
            mounts: fields.get("mounts").list_up_to(MAX_MOUNTS, |item| Some(mount(&item))).unwrap_or_default(),
        }),
        ProviderKind::Hosts => ProviderSpec::Hosts(HostsProvider {
            user: fields.get("user").parse_with(grammar::ssh_user),
            port: fields.get("port").port(),
            key_file: fields.get("keyFile").path(),
            known_hosts_file: fields.get("knownHostsFile").path(),
            ssh_config: fields.get("sshConfig").path(),
            jump: fields.get("jump").parse_with(grammar::ssh_jump),
            api_endpoint: fields.get("apiEndpoint").parse_with(grammar::endpoint),
            api_vip: fields.get("apiVIP").parse_with(syntax::ipv4),
        }),
        ProviderKind::Aws => ProviderSpec::Aws(AwsProvider {
            region: fields.required("region", "eu-west-1").parse_with(grammar::identifier).unwrap_or_default(),
            zones: zones(&fields.required("zones", "[eu-west-1a]")),
            vpc_id: fields.get("vpcId").parse_with(grammar::identifier),
            subnet_ids: identifiers(&fields.get("subnetIds")),
            irsa: fields.get("irsa").boolean().unwrap_or(false),
            service_account_roles: cloud_identity::service_account_roles(&fields.get("serviceAccountRoles")),
            ecr: fields.get("ecr").boolean().unwrap_or(uses_registry),
            extra_policies: cloud_identity::extra_policies(&fields.get("extraPolicies")),
            permissions_boundary: fields.get("permissionsBoundary").parse_with(cloud_identity::policy_arn),
            security_groups: fields.get("securityGroups").object(|fields| SecurityGroups {
                control_plane: identifiers(&fields.get("controlPlane")),
                workers: identifiers(&fields.get("workers")),
            }),
            common: cloud(fields),
        }),
        ProviderKind::Gce => ProviderSpec::Gce(GceProvider {
            project: fields.required("project", "my-project").parse_with(grammar::identifier).unwrap_or_default(),
            region: fields.required("region", "us-central1").parse_with(grammar::identifier).unwrap_or_default(),
            zones: zones(&fields.required("zones", "[us-central1-a]")),
            network: fields.get("network").parse_with(grammar::identifier),
            subnet: fields.get("subnet").parse_with(grammar::identifier),
            metadata_address: fields
                .get("metadataAddress")
                .parse_with(syntax::ipv4)
                .unwrap_or([169, 254, 169, 254].into()),
            artifact_registry: fields.get("artifactRegistry").boolean().unwrap_or(uses_registry),
            service_accounts: cloud_identity::service_accounts(&fields.get("serviceAccounts")),
            shielded_vm: fields.get("shieldedVM").boolean().unwrap_or(false),
            common: cloud(fields),
        }),
        ProviderKind::Openstack => ProviderSpec::Openstack(openstack(fields)),
    })
}

fn mount(field: &Field) -> LocalMount {
    field.object(|fields| LocalMount {
        from: fields.required("from", "./src").path().unwrap_or_default(),
        path: fields.required("path", "/src").parse_with(grammar::node_path).unwrap_or_default(),
        read_only: fields.get("readOnly").boolean().unwrap_or(false),
    })
}

fn openstack(fields: &mut Fields) -> OpenstackProvider {
    let managed_security_groups = fields.get("managedSecurityGroups").boolean().unwrap_or(true);
    let default = if managed_security_groups { Vec::new() } else { vec!["default".to_owned()] };
    let groups = |field: Field| field.list(|item| item.text()).unwrap_or_else(|| default.clone());
    OpenstackProvider {
        cloud: fields.get("cloud").text(),
        external_network: fields.get("externalNetwork").text(),
        network_id: fields.get("networkId").parse_with(grammar::identifier),
        subnet_id: fields.get("subnetId").parse_with(grammar::identifier),
        dns_servers: fields.get("dnsServers").list(|item| item.parse_with(syntax::ipv4)).unwrap_or_default(),
        managed_security_groups,
        security_groups: fields.get("securityGroups").object(|fields| SecurityGroups {
            control_plane: groups(fields.get("controlPlane")),
            workers: groups(fields.get("workers")),
        }),
        load_balancer: fields.get("loadBalancer").object_or_scalar(Some("provider"), |fields| OctaviaSettings {
            provider: fields.get("provider").parse_with(octavia_provider),
            flavor: fields.get("flavor").text(),
            zone: fields.get("zone").text(),
        }),
        config_drive: fields.get("configDrive").boolean(),
        volume_topology: fields.get("volumeTopology").boolean(),
        common: cloud(fields),
    }
}

fn octavia_provider(text: &str) -> Result<String, InvalidValue> {
    let lower_case = text.to_ascii_lowercase();
    if yaml::boolean(&lower_case).is_some() {
        let fix = "write `none` for no load balancers, or a provider such as `amphora` or `ovn`";
        return Err(InvalidValue::new(text, "is not one of Octavia's providers", fix));
    }
    if [OctaviaSettings::NONE, "amphora", "ovn"].contains(&lower_case.as_str()) {
        return Ok(lower_case);
    }
    grammar::identifier(text)
}

fn api_dns(field: &Field) -> Option<ApiDns> {
    field.node()?;
    Some(field.object_or_scalar(Some("name"), |fields| ApiDns {
        name: fields.required("name", "api.example.com").parse_with(grammar::full_dns_name).unwrap_or_default(),
        zone: fields.get("zone").parse_with(dns_zone),
    }))
}

/// Route 53 prints an id as `/hostedzone/Z123`, and Designate ends a zone's name in a dot.
fn dns_zone(text: &str) -> Result<String, InvalidValue> {
    let zone = text.strip_prefix("/hostedzone/").unwrap_or(text);
    let valid = syntax::is_alphanumeric_with(zone.strip_suffix('.').unwrap_or(zone), "-._");
    syntax::require(valid, text, "a DNS zone's name or id", "use letters, digits, `-`, `.` and `_`")?;
    Ok(zone.to_owned())
}

/// The list is limited because each pool gets a copy of it. No region has nearly this many zones.
fn zones(field: &Field) -> Vec<String> {
    field.list_up_to(64, |item| item.parse_with(grammar::identifier)).unwrap_or_default()
}

fn identifiers(field: &Field) -> Vec<String> {
    field.list(|item| item.parse_with(grammar::identifier)).unwrap_or_default()
}

fn cloud(fields: &mut Fields) -> CloudSettings {
    CloudSettings {
        private_api: fields.get("privateAPI").boolean().unwrap_or(false),
        api_dns: api_dns(&fields.get("apiDNS")),
        managed_by: fields.get("managedBy").parse().unwrap_or(ManagedBy::Keelyard),
        ssh: fields.get("ssh").object(|fields| CloudSsh {
            authorized_keys: fields
                .get("authorizedKeys")
                .list(|key| key.parse_with(grammar::public_key))
                .unwrap_or_default(),
            jump: fields.get("jump").parse_with(grammar::ssh_jump),
        }),
    }
}
