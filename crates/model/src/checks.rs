//! The checks of a spec that need the catalog. Host ports are checked by the ledger.

use std::collections::HashMap;

use keelyard_spec::{Cni, FirewallPeer, PortRange, Report, Role, Spans, Spec, suggest};

use crate::addon::default_namespace;
use crate::object_index::BuiltInObjects;
use crate::{Blueprint, catalog, ports};

pub(crate) fn run(blueprint: &Blueprint, spans: &Spans, report: &mut Report) {
    addon_names(blueprint, spans, report);
    scrape_job_names_are_unique(blueprint, spans, report);
    addons_are_supported(blueprint, spans, report);
    custom_cni_has_a_rule(blueprint.spec(), spans, report);
    etcd_stays_closed(blueprint.spec(), spans, report);
    ingress_gets_an_address(blueprint.spec(), spans, report);
}

/// The NodePort range, which an argument of the API server can move.
pub(crate) fn node_ports(spec: &Spec, spans: &Spans, report: &mut Report) -> PortRange {
    const FLAG: &str = "service-node-port-range";
    let Some(text) = spec.kubernetes.extra_args.api_server.get(FLAG).and_then(|values| values.last()) else {
        return ports::NODE_PORTS;
    };
    text.parse().unwrap_or_else(|_| {
        report
            .error(format!("{FLAG} is {text:?}, which is not a range of ports"))
            .field(spans, &format!("kubernetes.extraArgs.apiServer.{FLAG}"), "")
            .fix(format!("write the first and the last port, as in {}", ports::NODE_PORTS));
        ports::NODE_PORTS
    })
}

fn scrape_job_names_are_unique(blueprint: &Blueprint, spans: &Spans, report: &mut Report) {
    for (index, addon) in blueprint.spec().addons.iter().enumerate() {
        let Some(options) = &addon.options else { continue };
        let mut taken = catalog::monitoring::job_names(blueprint);
        for (position, name) in options.scrape_jobs.iter().filter_map(|job| job.get("job_name")).enumerate() {
            if taken.contains(name) {
                report
                    .error(format!("there is a scrape job named {name} already"))
                    .field(spans, &format!("addons[{index}].options.scrapeJobs[{position}].job_name"), "")
                    .fix("give this one another name");
            }
            taken.push(name.clone());
        }
    }
}

fn addon_names(blueprint: &Blueprint, spans: &Spans, report: &mut Report) {
    let optional: Vec<&str> = catalog::OPTIONAL.iter().map(|builtin| builtin.name).collect();
    let mut implied = vec![catalog::KUBE_PROXY.name, catalog::agent::ADDON.name, catalog::DNS.name];
    for network in [blueprint.network(), blueprint.running_network()].into_iter().flatten() {
        implied.push(network.addon.name);
    }
    implied.extend(catalog::of_provider(blueprint.spec().provider.kind()).iter().map(|builtin| builtin.name));
    if !blueprint.spec().service_account_roles().is_empty() {
        implied.push(catalog::POD_IDENTITY_WEBHOOK.name);
    }
    for (index, addon) in blueprint.spec().addons.iter().enumerate() {
        let name = addon.name.as_str();
        let (message, fix) = if implied.contains(&name) {
            let fix = if addon.is_builtin() { "remove this entry" } else { "give your add-on another name" };
            (format!("the add-on {name} is part of this cluster already"), fix.to_owned())
        } else if !addon.is_builtin() || optional.contains(&name) {
            continue;
        } else {
            let fix = match suggest(name, optional.iter().copied()) {
                _ if name.parse::<Cni>().is_ok() => format!("a pod network is chosen by `network.cni: {name}`"),
                Some(near) => format!("did you mean {near}?"),
                None => format!("give it a `manifest`, `kustomize` or `helm`, or name one of: {}", optional.join(", ")),
            };
            (format!("there is no built-in add-on named {name}"), fix)
        };
        report.error(message).field(spans, &format!("addons[{index}].name"), "").fix(fix);
    }
}

fn addons_are_supported(blueprint: &Blueprint, spans: &Spans, report: &mut Report) {
    for builtin in blueprint.builtin_addons(blueprint.network()) {
        if let Some(unsupported) = (builtin.unsupported)(blueprint.spec()) {
            let message = format!("this cluster cannot have {}: {}", builtin.name, unsupported.cause);
            report.error(message).field(spans, unsupported.field, "").fix(unsupported.fix);
        }
    }
}

/// This is only a warning, since the cluster may have a load balancer controller of the user's own.
fn ingress_gets_an_address(spec: &Spec, spans: &Spans, report: &mut Report) {
    let has_load_balancers = spec.network.load_balancer.enabled || spec.provider.kind().is_cloud();
    let position = spec.addons.iter().position(|addon| addon.is_builtin() && addon.name == catalog::ingress::NAME);
    if !has_load_balancers && let Some(index) = position {
        report
            .warning("the ingress gets no address, since this cluster serves no Service of type LoadBalancer")
            .field(spans, &format!("addons[{index}].name"), "")
            .fix("set `enabled` and, on hosts, `addresses` under network.loadBalancer, unless you run a controller for them");
    }
}

fn custom_cni_has_a_rule(spec: &Spec, spans: &Spans, report: &mut Report) {
    let firewall = &spec.firewall;
    let is_closed = firewall.enabled && !firewall.allow_all_in_cluster_traffic && firewall.rules.is_empty();
    if spec.network.cni == Cni::None && is_closed {
        report
            .warning("with cni: none, the firewall lets no pod network's traffic pass between nodes")
            .field(spans, "network.cni", "")
            .fix("open your CNI's ports in firewall.rules, or set firewall.allowAllInClusterTraffic");
    }
}

fn etcd_stays_closed(spec: &Spec, spans: &Spans, report: &mut Report) {
    let is_control_plane = |peer: &FirewallPeer| match peer {
        FirewallPeer::Pool(name) => spec.pool(name).is_some_and(|pool| pool.role == Role::ControlPlane),
        FirewallPeer::Role(role) => *role == Role::ControlPlane,
        FirewallPeer::Cidr(_) => false,
    };
    for (index, rule) in spec.firewall.rules.iter().enumerate() {
        let covers = |etcd: crate::Listener| {
            rule.protocol == etcd.protocol && rule.ports.is_some_and(|ports| ports.contains(etcd.port))
        };
        let covers_etcd = covers(ports::ETCD_CLIENT) || covers(ports::ETCD_PEER);
        if covers_etcd && is_control_plane(&rule.to) && !is_control_plane(&rule.from) {
            report
                .warning(format!("the rule {} lets {} reach etcd", rule.name, rule.from))
                .field(spans, &format!("firewall.rules[{index}].ports"), "")
                .fix(format!(
                    "unless you mean that, leave out {} and {}",
                    ports::ETCD_CLIENT.port,
                    ports::ETCD_PEER.port
                ));
        }
    }
}

/// Two add-ons that define one object would undo each other's changes at every `apply`.
pub(crate) fn objects_are_unique(blueprint: &Blueprint, built_in: &BuiltInObjects, report: &mut Report) {
    let built_in = built_in.iter().map(|(name, objects)| (*name, "default", objects.as_slice()));
    let from_user =
        blueprint.user_addons().map(|(addon, objects)| (addon.name.as_str(), default_namespace(addon), objects));
    let mut seen = HashMap::new();
    for (addon, namespace, objects) in built_in.chain(from_user) {
        for object in objects {
            // Helm lets hooks for different events share a name, with each other and with an ordinary object.
            let namespace = object.namespace().unwrap_or(namespace);
            let identity = (object.group(), object.kind(), namespace, object.name(), object.hook_events());
            let Some((first_addon, first)) = seen.insert(identity, (addon, object)) else { continue };
            if first.value == object.value {
                continue;
            }
            let finding = if first_addon == addon {
                report.error(format!("the add-on {addon} has {object} twice, with different contents"))
            } else {
                report
                    .error(format!("the add-ons {first_addon} and {addon} both have {object}, with different contents"))
            };
            object.mark(finding, "again here");
            first.mark(finding, "first here");
            finding.fix("remove or rename one");
        }
    }
}
