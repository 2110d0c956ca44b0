//! The cloud controller manager for OpenStack.

use keelyard_spec::{OpenstackProvider, ProviderSpec, Version};
use serde_json::Value;

use super::{Controller, component};
use crate::catalog::cloud_common::{CLOUD_CONFIG_DIR, CLOUD_CONFIG_FILE, CloudConfig, ini_section};
use crate::catalog::{BuiltinAddon, k8s};
use crate::cloud::{CloudFacts, fact, secret};
use crate::{Blueprint, ClusterFacts};

const NAME: &str = "openstack-cloud-controller-manager";
const CA_FILE: &str = "ca.crt";
const CLIENT_CERT_FILE: &str = "client.crt";
const CLIENT_KEY_FILE: &str = "client.key";

/// The controller has the permissions of the application credential, so it needs no grant.
pub const ADDON: BuiltinAddon =
    BuiltinAddon { cloud_permissions: Some(|_, _| Vec::new()), ..BuiltinAddon::new(NAME, &[component(NAME)], objects) };

/// A `cloud.conf` with the credentials for Keystone, followed by the sections in `extra`.
pub fn settings(cloud: &CloudFacts, extra: &str) -> CloudConfig {
    let mut global = vec![
        ("auth-url", cloud.fact(fact::AUTH_URL)),
        ("application-credential-id", cloud.secret(secret::CREDENTIAL_ID)),
        ("application-credential-secret", cloud.secret(secret::CREDENTIAL_SECRET)),
    ];
    global.extend(known(cloud, [("region", fact::REGION), ("os-endpoint-type", fact::INTERFACE)]));
    let mut files = Vec::new();
    if let Some(ca) = cloud.values.get(fact::CA) {
        global.push(("ca-file", format!("{CLOUD_CONFIG_DIR}/{CA_FILE}")));
        files.push((CA_FILE, ca.clone()));
    }
    if cloud.fact(fact::TLS_INSECURE) == "true" {
        global.push(("tls-insecure", true.to_string()));
    }
    if let (Some(cert), Some(key)) = (cloud.secrets.get(secret::CLIENT_CERT), cloud.secrets.get(secret::CLIENT_KEY)) {
        global.push(("cert-file", format!("{CLOUD_CONFIG_DIR}/{CLIENT_CERT_FILE}")));
        global.push(("key-file", format!("{CLOUD_CONFIG_DIR}/{CLIENT_KEY_FILE}")));
        files.extend([(CLIENT_CERT_FILE, cert.clone()), (CLIENT_KEY_FILE, key.clone())]);
    }
    files.push((CLOUD_CONFIG_FILE, ini_section("Global", &global) + extra));
    CloudConfig { files, are_secret: true }
}

/// Pairs each setting with the value of its fact, and leaves out those whose fact this cloud lacks.
fn known<const N: usize>(cloud: &CloudFacts, settings: [(&'static str, &str); N]) -> Vec<(&'static str, String)> {
    settings.into_iter().filter_map(|(name, key)| Some((name, cloud.values.get(key)?.clone()))).collect()
}

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let spec = blueprint.spec();
    let cloud = &facts.cloud;
    let ProviderSpec::Openstack(openstack) = &spec.provider else { return Vec::new() };
    let controller = Controller {
        name: NAME,
        provider: "openstack",
        image: format!("registry.k8s.io/provider-os/{NAME}:v{}", version(spec.kubernetes.version)),
        command: Some("/bin/openstack-cloud-controller-manager"),
        settings: settings(cloud, &ini_section("LoadBalancer", &load_balancer_settings(openstack, cloud))),
        namespaced_rules: vec![k8s::rule("", &["configmaps"], k8s::READ)],
    };
    controller.objects(blueprint, facts)
}

fn load_balancer_settings(openstack: &OpenstackProvider, cloud: &CloudFacts) -> Vec<(&'static str, String)> {
    let chosen = &openstack.load_balancer;
    let is_enabled = cloud.fact(fact::LOAD_BALANCERS) == "true" && !chosen.is_disabled();
    let mut settings = vec![
        ("enabled", is_enabled.to_string()),
        ("subnet-id", cloud.fact(fact::SUBNET)),
        ("manage-security-groups", openstack.managed_security_groups.to_string()),
        // Without a health monitor, `externalTrafficPolicy: Local` sends traffic to nodes that have no pod.
        ("create-monitor", true.to_string()),
    ];
    settings.extend(known(cloud, [("floating-network-id", fact::EXTERNAL_NETWORK)]));
    if chosen.is_disabled() {
        return settings;
    }
    // The controller always names a provider to Octavia, and its default is `amphora`.
    if let Some(provider) = chosen.provider.as_ref().or(cloud.values.get(fact::LOAD_BALANCER_PROVIDER)) {
        settings.push(("lb-provider", provider.clone()));
        if provider == "ovn" {
            // OVN refuses the default, ROUND_ROBIN.
            settings.push(("lb-method", "SOURCE_IP_PORT".to_owned()));
        }
    }
    settings.extend(known(cloud, [("flavor-id", fact::LOAD_BALANCER_FLAVOR)]));
    if let Some(zone) = &chosen.zone {
        settings.push(("availability-zone", zone.clone()));
    }
    settings
}

/// The controller has one minor version for each of Kubernetes.
fn version(kubernetes: Version) -> Version {
    let patch = if kubernetes.minor == 37 { 1 } else { 0 };
    Version::new(1, kubernetes.minor, patch)
}
