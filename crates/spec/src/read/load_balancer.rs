//! Reads `network.loadBalancer` and `provider.local.ports`.

use super::field::Field;
use crate::syntax::{self, InvalidValue};
use crate::types::*;

pub fn read(field: &Field, provider_kind: ProviderKind, previous: Option<&Network>) -> LoadBalancer {
    field.object(|fields| {
        let addresses = fields.get("addresses").list_up_to(64, |item| item.parse()).unwrap_or_default();
        let was_enabled = previous.is_none_or(|network| network.load_balancer.enabled);
        let default = !addresses.is_empty() || (provider_kind == ProviderKind::Local && was_enabled);
        LoadBalancer { enabled: fields.get("enabled").boolean().unwrap_or(default), addresses }
    })
}

pub fn local_ports(field: &Field) -> Vec<LocalPort> {
    field.list_up_to(256, |item| local_port(&item)).unwrap_or_default()
}

fn local_port(field: &Field) -> Option<LocalPort> {
    field.object(|fields| {
        let host = fields.required("host", "8080").port();
        let to = fields.required("to", "80").port();
        let service = fields.get("service").parse_with(service_name);
        Some(LocalPort { host: host?, to: to?, service })
    })
}

fn service_name(text: &str) -> Result<String, InvalidValue> {
    let (namespace, name) = text.split_once('/').unwrap_or(("default", text));
    let is_valid = [namespace, name].into_iter().all(syntax::is_dns_name);
    syntax::require(is_valid, text, "a Service's name", "write namespace/name, such as shop/web")?;
    Ok(format!("{namespace}/{name}"))
}
