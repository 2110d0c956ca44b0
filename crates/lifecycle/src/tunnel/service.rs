//! Chooses the Service, port and pod that `open` forwards to. Nothing in here does I/O.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use keelyard_kube::object::{full_name, items, namespace, text};
use serde_json::Value;

/// `[NAMESPACE/]NAME[:PORT]`, where the port is a number or a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceName {
    pub namespace: Option<String>,
    pub name: String,
    pub port: Option<String>,
}

impl FromStr for ServiceName {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let (namespace, rest) = given.split_once('/').map_or((None, given), |(first, rest)| (Some(first), rest));
        let (name, port) = rest.split_once(':').map_or((rest, None), |(name, port)| (name, Some(port)));
        let is_label = |part: &str| {
            let is_allowed = |one: char| one.is_ascii_lowercase() || one.is_ascii_digit() || one == '-';
            (1..=63).contains(&part.len()) && part.chars().all(is_allowed)
        };
        if ![namespace, Some(name), port].into_iter().flatten().all(is_label) {
            return Err("write [NAMESPACE/]NAME[:PORT] in lower case, such as `web` or `shop/web:80`".to_owned());
        }
        Ok(Self { namespace: namespace.map(str::to_owned), name: name.to_owned(), port: port.map(str::to_owned) })
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{namespace}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// One port of a Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServicePort {
    /// Empty if the Service has only this one.
    pub name: String,
    pub number: u16,
    pub is_https: bool,
}

/// Without a namespace, it chooses the Service in `default`, or else the only one with that name.
/// `None` if there is none.
pub fn choose_service<'a>(wanted: &ServiceName, services: &'a [Value]) -> Result<Option<&'a Value>, String> {
    let same_name: Vec<_> = services.iter().filter(|service| service["metadata"]["name"] == wanted.name).collect();
    let preferred = wanted.namespace.as_deref().unwrap_or("default");
    let exact = same_name.iter().copied().find(|service| namespace(service) == preferred);
    if exact.is_some() || wanted.namespace.is_some() {
        return Ok(exact);
    }
    match same_name[..] {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        _ => {
            let names: Vec<_> = same_name.into_iter().map(full_name).collect();
            Err(format!("several Services are named {wanted}; choose one of {}", names.join(", ")))
        }
    }
}

/// Without a wanted port, it chooses the only TCP port, or else the one for plain HTTP.
pub fn choose_port(service: &Value, wanted: Option<&str>) -> Result<ServicePort, String> {
    let shown = full_name(service);
    if service["spec"]["type"] == "ExternalName" {
        return Err(format!("{shown} is only another name for {}; open that", text(&service["spec"]["externalName"])));
    }
    let is_tcp = |port: &&Value| matches!(text(&port["protocol"]), "TCP" | "");
    let ports: Vec<_> = items(&service["spec"]["ports"]).iter().filter(is_tcp).filter_map(parse_port).collect();
    let find = |wanted: &str| ports.iter().find(|port| port.name == wanted || port.number.to_string() == wanted);
    let chosen = match (wanted, &ports[..]) {
        (_, []) => return Err(format!("{shown} has no TCP port, and `open` carries only TCP")),
        (Some(wanted), _) => find(wanted),
        (None, [only]) => Some(only),
        (None, _) => ["http", "web", "80"].into_iter().find_map(find),
    };
    chosen.cloned().ok_or_else(|| {
        let choices: Vec<_> = ports.iter().map(|port| format!("{shown}:{}", port.number)).collect();
        let cause = wanted.map_or("has several ports".to_owned(), |port| format!("has no TCP port {port}"));
        format!("{shown} {cause}; choose one of {}", choices.join(", "))
    })
}

fn parse_port(port: &Value) -> Option<ServicePort> {
    let name = text(&port["name"]).to_owned();
    let number = u16::try_from(port["port"].as_u64()?).ok()?;
    let is_https = number == 443 || name == "https" || port["appProtocol"] == "https";
    Some(ServicePort { name, number, is_https })
}

/// The ready endpoints of a port in the Service's EndpointSlices, each with its node, which may be empty.
pub fn ready_endpoints<'a>(slices: &'a [Value], port: &ServicePort) -> Vec<(&'a str, SocketAddr)> {
    let mut found = Vec::new();
    for slice in slices {
        let target = items(&slice["ports"]).iter().filter_map(parse_port).find(|target| target.name == port.name);
        let Some(target) = target else { continue };
        // A condition that is left out means ready.
        let ready = items(&slice["endpoints"]).iter().filter(|endpoint| endpoint["conditions"]["ready"] != false);
        found.extend(ready.filter_map(|endpoint| {
            let address: IpAddr = text(&endpoint["addresses"][0]).parse().ok()?;
            Some((text(&endpoint["nodeName"]), SocketAddr::new(address, target.number)))
        }));
    }
    // Sort the endpoints, so that one client's connections keep going to the same pod.
    found.sort();
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn service(namespace: &str, name: &str, ports: Value) -> Value {
        json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"ports": ports}})
    }

    #[test]
    fn a_name_has_at_most_a_namespace_and_a_port() {
        let full = ServiceName { namespace: Some("shop".into()), name: "web".into(), port: Some("http".into()) };
        assert_eq!("shop/web:http".parse(), Ok(full));
        for text in ["", "/web", "shop/", "web:", "a/b/c", "web:80:81", "Web", "web,x=y"] {
            assert!(text.parse::<ServiceName>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_name_is_the_default_namespaces_or_the_only_one() {
        let places = [("default", "web"), ("shop", "web"), ("shop", "db"), ("a", "twin"), ("b", "twin")];
        let services = places.map(|(namespace, name)| service(namespace, name, json!([])));
        let chosen = |text: &str| choose_service(&text.parse().unwrap(), &services).map(|found| found.map(full_name));
        for (text, expected) in [("web", "default/web"), ("shop/web", "shop/web"), ("db", "shop/db")] {
            assert_eq!(chosen(text), Ok(Some(expected.to_owned())));
        }
        assert_eq!([chosen("default/db"), chosen("absent")], [Ok(None), Ok(None)]);
        assert!(chosen("twin").unwrap_err().ends_with("a/twin, b/twin"));
    }

    #[test]
    fn a_port_is_chosen_by_name_by_number_or_for_being_plain_http() {
        let chosen = |ports: &Value, wanted| choose_port(&service("shop", "web", ports.clone()), wanted);
        let web = json!([{"name": "tls", "port": 443}, {"name": "plain", "port": 80}]);
        for (wanted, number) in [(None, 80), (Some("tls"), 443), (Some("443"), 443)] {
            assert_eq!(chosen(&web, wanted).map(|port| (port.number, port.is_https)), Ok((number, number == 443)));
        }
        assert!(chosen(&web, Some("81")).unwrap_err().ends_with("port 81; choose one of shop/web:443, shop/web:80"));
        let others = json!([{"name": "a", "port": 1}, {"name": "b", "port": 2}]);
        assert!(chosen(&others, None).unwrap_err().contains("several ports"));
        assert!(chosen(&json!([{"port": 53, "protocol": "UDP"}]), None).unwrap_err().contains("only TCP"));
    }

    #[test]
    fn only_ready_endpoints_count_and_each_has_its_slices_port() {
        let endpoint = |address: &str, ready: Value| json!({"addresses": [address], "nodeName": "one", "conditions": {"ready": ready}});
        let slices = [json!({
            "ports": [{"name": "other", "port": 9}, {"name": "http", "port": 8080}],
            "endpoints": [endpoint("10.0.0.1", false.into()), endpoint("10.0.0.2", Value::Null)],
        })];
        let port = ServicePort { name: "http".into(), number: 80, is_https: false };
        assert_eq!(ready_endpoints(&slices, &port), [("one", "10.0.0.2:8080".parse().unwrap())]);
    }
}
