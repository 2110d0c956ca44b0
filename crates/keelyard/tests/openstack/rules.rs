//! What Neutron lets in, as the official client reads it, against what `explain firewall` says.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use crate::services::*;
use crate::user::{DELETE, User};

const POOLS: [(&str, &str); 3] = [("control", "control-plane"), ("workers", "worker"), ("db", "worker")];

/// A row of `explain firewall` or a rule, with pools instead of roles and groups.
struct Opening {
    from_pools: BTreeSet<&'static str>,
    from_range: Option<Ipv4Net>,
    to_pools: BTreeSet<&'static str>,
    protocol: Option<String>,
    ports: (u16, u16),
}

fn ports(text: &str) -> (u16, u16) {
    let (first, last) = text.split_once([':', '-']).unwrap_or((text, text));
    (first.parse().unwrap_or(0), last.parse().unwrap_or(u16::MAX))
}

fn explained(user: &User) -> Vec<Opening> {
    let pools = |name: String| {
        POOLS.iter().filter(|(pool, role)| ["all nodes", pool, role].contains(&&*name)).map(|one| one.0).collect()
    };
    let row = |row: &Value| Opening {
        from_pools: pools(text(&row["from"])),
        from_range: text(&row["from"]).parse().ok(),
        to_pools: pools(text(&row["to"])),
        protocol: Some(text(&row["protocol"])).filter(|name| name != "all"),
        ports: ports(&text(&row["ports"])),
    };
    items(&user.keelyard("explain firewall -o json").json()).iter().map(row).collect()
}

/// `groups` has each pool's, as its first port has them.
fn enforced(rules: &Value, groups: &BTreeMap<&'static str, Value>) -> Vec<Opening> {
    let pools = |id: &Value| groups.iter().filter(|(_, ids)| items(ids).contains(id)).map(|(pool, _)| *pool).collect();
    let rule = |rule: &Value| Opening {
        from_pools: pools(&rule["Remote Security Group"]),
        from_range: rule["Remote Security Group"]
            .is_null()
            .then(|| text(&rule["IP Range"]).parse().unwrap_or_default()),
        to_pools: pools(&rule["Security Group"]),
        protocol: rule["IP Protocol"].as_str().map(|name| String::from(if name == "4" { "ipip" } else { name })),
        ports: ports(&text(&rule["Port Range"])),
    };
    items(rules).iter().filter(|rule| rule["Direction"] == "ingress").map(rule).collect()
}

/// Tries every sender, protocol and port at an edge of either list.
fn assert_same(explained: &[Opening], enforced: &[Opening], pools: &[&str], case: &str) {
    let both = || explained.iter().chain(enforced);
    let edges =
        both().flat_map(|one| [one.ports.0.saturating_sub(1), one.ports.0, one.ports.1, one.ports.1.saturating_add(1)]);
    let edges: BTreeSet<u16> = edges.filter(|port| *port > 0).collect();
    let around = |range: Ipv4Net| {
        let first = u32::from(range.network());
        let last = u32::from(range.broadcast());
        [first.saturating_sub(1), first, last, last.saturating_add(1)]
            .map(|address| Ipv4Addr::from(address).to_string())
    };
    let outsiders = both().filter_map(|one| one.from_range).flat_map(around);
    let senders: BTreeSet<String> = outsiders.chain(pools.iter().map(|pool| (*pool).to_owned())).collect();
    let mut verdicts = BTreeSet::new();
    for (from, to) in senders.iter().flat_map(|from| pools.iter().map(move |to| (from, to))) {
        for (protocol, port) in ["tcp", "udp", "sctp", "icmp", "ipip", "gre"]
            .iter()
            .flat_map(|one| edges.iter().map(move |port| (one, port)))
        {
            let lets_in = |one: &Opening| {
                let is_in_range =
                    one.from_range.zip(from.parse::<Ipv4Addr>().ok()).is_some_and(|(range, at)| range.contains(&at));
                (is_in_range || one.from_pools.contains(from.as_str()))
                    && one.to_pools.contains(to)
                    && one.protocol.as_ref().is_none_or(|own| own == protocol)
                    && (one.ports.0..=one.ports.1).contains(port)
            };
            let is_open = explained.iter().any(lets_in);
            assert_eq!(enforced.iter().any(lets_in), is_open, "{case}: {port}/{protocol} from {from} to {to}");
            verdicts.insert(is_open);
        }
    }
    assert_eq!(verdicts.len(), 2, "{case}: all is open, or all is closed");
}

fn check(services: &Services, users: &[User]) {
    std::thread::scope(|scope| {
        for user in users {
            scope.spawn(|| user.apply());
        }
    });
    let rules = services.openstack("security group rule list");
    let all_ports = services.member.list(NEUTRON, "ports");
    for user in users {
        let name = text(&user.spec["name"]);
        let pools = POOLS.iter().map(|(pool, _)| *pool).take(items(&user.spec["pools"]).len());
        let port = |pool| named(all_ports.clone(), &format!("{name}-{pool}-1"));
        let groups: BTreeMap<_, _> = pools.map(|pool| (pool, port(pool)["security_groups"].clone())).collect();
        let pools: Vec<&str> = groups.keys().copied().collect();
        assert_same(
            &explained(user),
            &enforced(&rules, &groups),
            &pools,
            &format!("{name} with {}", user.spec["firewall"]),
        );
    }
}

pub fn match_what_is_explained(services: &Services) {
    let mut users = ["builtin", "flannel", "cilium", "calico"].map(|cni| {
        let mut user = User::new(services, cni);
        user.spec["network"] = json!({"cni": cni});
        user.spec["pools"][1]["count"] = json!(1);
        user
    });
    let own = &mut users[0].spec;
    let db = json!({"name": "db", "count": 1, "machineType": "small", "image": "debian"});
    own["pools"].as_array_mut().unwrap().push(db);
    own["firewall"]["nodePortAccess"] = json!(["203.0.113.0/24"]);
    own["firewall"]["rules"] = json!([
        {"from": "workers", "to": "db", "ports": 5432},
        {"from": "192.0.2.0/25", "to": "worker", "protocol": "sctp", "ports": "1-65535"},
        {"from": "db", "to": "control-plane", "protocol": "ipip"},
    ]);
    check(services, &users);

    let mut repeated = items(&users[0].spec["firewall"]["rules"]).to_vec();
    repeated.extend([
        json!({"from": "control", "to": "db", "protocol": "TCP", "ports": "10250-10250"}),
        json!({"from": "worker", "to": "control-plane", "protocol": "udp", "ports": 8472}),
        json!({"from": "203.0.113.7/32", "to": "workers", "ports": "30000-30010"}),
    ]);
    users[0].spec["firewall"]["rules"] = json!(repeated);
    assert_eq!(users[0].plan(), [""; 0], "rules that repeat managed ones");

    let log = || fs_err::read_to_string(services.directory.path().join("neutron.calls")).unwrap();
    let seen = log().len();
    users.iter_mut().for_each(|user| user.spec["firewall"]["allowAllInClusterTraffic"] = json!(true));
    users[0].apply();
    let calls = log().split_off(seen);
    let on_rules =
        calls.lines().filter(|line| line.contains("/security-group-rules")).filter_map(|line| line.split(' ').nth(1));
    let mut methods = Vec::from_iter(on_rules.filter(|method| *method != "GET"));
    methods.dedup();
    assert_eq!(methods, ["POST", "DELETE"], "a rule went too early:\n{calls}");
    check(services, &users);

    std::thread::scope(|scope| {
        for user in &users {
            scope.spawn(|| user.keelyard(DELETE).ok());
        }
    });
}
