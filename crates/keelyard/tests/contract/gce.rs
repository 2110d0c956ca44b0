//! Google Cloud as the contract suite sees it, and the behaviour that the suite does not cover.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use keelyard_testbed::gce::{DNS_DOMAIN, DNS_ZONE, Gce, PROJECT, REGION, ZONES};
use keelyard_testbed::web::{HttpReply, HttpRequest, HttpServer};
use serde_json::{Value, json};

use crate::cloud::{Cloud, CloudResource};
use crate::cluster::{APPLY, Cluster, DELETE};
use crate::proxy::{Faults, Proxy, WireProtocol};

/// The path and content of each resource of this kind whose name contains `part`.
pub fn find(gce: &Gce, kind: &str, part: &str) -> Vec<(String, Value)> {
    let is_match = |path: &str| path.split_once(&format!("/{kind}/")).is_some_and(|(_, name)| name.contains(part));
    gce.all_resources().into_iter().filter(|(path, _)| is_match(path)).collect()
}

#[track_caller]
fn post(gce: &Gce, path: &str, body: Value) {
    let path = if path.starts_with("projects/") { path.to_owned() } else { format!("projects/{PROJECT}/{path}") };
    gce.call("POST", &path, &body).unwrap();
}

/// Runs a test on a project of its own, with a cluster that has not been applied.
pub fn with_cluster(test: impl FnOnce(&Gce, &mut Cluster)) {
    let gce = Gce::start().unwrap();
    let proxy = Proxy::start(gce.origins(), gce.wire_protocol(), Faults::None);
    test(&gce, &mut Cluster::new(&gce, &proxy));
}

#[track_caller]
pub fn assert_empty(gce: &Gce) {
    assert_eq!(Vec::from_iter(Gce::all_resources(gce).into_keys()), [""; 0]);
}

/// Each worker's zone and machine type, sorted, such as `a n2-standard-2` for one in the first zone.
pub fn workers_by_zone_and_type(gce: &Gce) -> Vec<String> {
    let describe = |(path, item): (String, Value)| {
        let machine_type = item["machineType"].as_str().unwrap().rsplit('/').next().unwrap();
        format!("{} {machine_type}", if path.contains(ZONES[0]) { "a" } else { "b" })
    };
    let mut all = Vec::from_iter(find(gce, "instances", "workers").into_iter().map(describe));
    all.sort();
    all
}

/// From now on, no zone has any machine of these types left.
pub fn set_out_of_stock(gce: &Gce, types: &[&str]) {
    gce.inject_faults(|faults| faults.out_of_stock = types.iter().map(ToString::to_string).collect());
}

/// Creates a service account as the user would, and returns its email address.
pub fn add_users_account(gce: &Gce, id: &str) -> String {
    let body = json!({"accountId": id, "serviceAccount": {}});
    let account = gce.call_any("POST", &format!("/iam/v1/projects/{PROJECT}/serviceAccounts"), &body).unwrap();
    account["email"].as_str().unwrap().to_owned()
}

impl Cloud for Gce {
    fn origins(&self) -> Vec<String> {
        vec![self.origin().to_owned()]
    }

    fn environment(&self, proxy: &Proxy, _: &Path) -> Vec<(String, String)> {
        Gce::env_at(&proxy.front(self.origin()))
    }

    fn credential(&self) -> &'static str {
        keelyard_testbed::gce::USERS_TOKEN
    }

    fn spec(&self) -> Value {
        json!({
            "provider": {"gce": {"project": PROJECT, "region": REGION, "zones": ZONES}},
            "cloudLabels": {"team": "a-b", "empty": ""},
            "backups": {"to": "gs://backups/all"},
            "firewall": {"sshAccess": ["203.0.113.0/24"], "apiAccess": ["203.0.113.0/24"]},
            "pools": [{"name": "control", "role": "control-plane"}, {"name": "workers", "count": 1}],
        })
    }

    fn all_resources(&self) -> BTreeSet<CloudResource> {
        Gce::all_resources(self).keys().map(|path| CloudResource::new(path.rsplit('/').nth(1).unwrap(), path)).collect()
    }

    fn drift(&self, _: &BTreeSet<CloudResource>) -> Vec<&'static str> {
        let one = |kind, part| find(self, kind, part).remove(0);
        self.call("PATCH", &one("firewalls", "tcp-22-ranges").0, &json!({"sourceRanges": ["0.0.0.0/0"]})).unwrap();
        self.call("DELETE", &one("firewalls", "tcp-2380").0, &Value::Null).unwrap();
        let (machine, found) = one("instances", "control-1");
        post(
            self,
            &format!("{machine}/setTags"),
            json!({"items": ["open"], "fingerprint": found["tags"]["fingerprint"]}),
        );
        post(self, &format!("{machine}/stop"), Value::Null);
        post(self, &format!("{}/resize?size=3", one("instanceGroupManagers", "workers").0), Value::Null);
        post(
            self,
            &format!("{}/removeInstances", one("instanceGroups", "api").0),
            json!({"instances": [{"instance": machine}]}),
        );
        vec!["firewall-rule", "instance", "managed-group", "instance-group"]
    }

    fn create_existing_network(&self) -> Value {
        post(self, "global/networks", json!({"name": "existing", "autoCreateSubnetworks": false}));
        let subnet = json!({"name": "existing", "network": "global/networks/existing", "ipCidrRange": "10.0.0.0/16"});
        post(self, &format!("regions/{REGION}/subnetworks"), subnet);
        // The first address that keelyard would choose.
        let subnet = format!("regions/{REGION}/subnetworks/existing");
        let taken =
            json!({"name": "taken", "addressType": "INTERNAL", "subnetwork": subnet, "address": "10.0.255.253"});
        post(self, &format!("regions/{REGION}/addresses"), taken);
        json!({"network": "existing", "subnet": "existing"})
    }

    fn wire_protocol(&self) -> Arc<dyn WireProtocol> {
        Arc::new(Rest)
    }
}

struct Rest;

impl WireProtocol for Rest {
    fn is_write(&self, request: &HttpRequest) -> bool {
        let reads = [
            "/wait",
            "/listInstances",
            "/listManagedInstances",
            ":getIamPolicy",
            ":testIamPermissions",
            ":getEffectiveOrgPolicy",
        ];
        request.method != "GET" && !reads.iter().any(|end| request.path().ends_with(end))
    }

    fn throttle(&self, _: &HttpRequest) -> HttpReply {
        HttpReply::new(
            403,
            json!({"error": {"errors": [{"reason": "rateLimitExceeded"}], "message": "Rate Limit Exceeded"}})
                .to_string(),
        )
    }

    fn page(&self, request: &HttpRequest, pass: &dyn Fn(&HttpRequest) -> HttpReply) -> Option<HttpReply> {
        let is_listing =
            request.parameter("filter").is_some() || request.path().ends_with("Instances") && !self.is_write(request);
        let separator = if request.target.contains('?') { '&' } else { '?' };
        is_listing.then(|| {
            pass(&HttpRequest { target: format!("{}{separator}maxResults=3", request.target), ..request.clone() })
        })
    }
}

/// A cluster with every system, both architectures, and a pool that conceals nothing.
pub fn every_setting(gce: &Gce) -> Value {
    let mut spec = gce.spec();
    spec["name"] = json!("1-name-that-is-too-long-for-a-service-account.and-for-a-group.example.org");
    spec["addons"] = json!(["cluster-autoscaler"]);
    spec["provider"]["gce"]["shieldedVM"] = json!(true);
    spec["provider"]["gce"]["apiDNS"] = json!({"name": format!("api.{DNS_DOMAIN}"), "zone": DNS_ZONE});
    spec["firewall"]["allowAllInClusterTraffic"] = json!(true);
    spec["pools"] = json!([
        {"name": "control", "role": "control-plane", "os": "ubuntu"},
        {"name": "web", "count": 2, "minCount": 1, "maxCount": 5, "os": "flatcar", "arch": "arm64", "labels": {"tier": "web"}},
        {"name": "batch", "count": 1, "spot": true, "zones": [ZONES[1]], "cloudLabels": {"team": "batch"},
         "metadataConcealment": false, "disk": {"type": "pd-ssd", "sizeGB": 50}, "extraMachineTypes": ["n2-standard-2"]},
        {"name": "gpu", "count": 0, "machineType": "g2-standard-4"},
    ]);
    spec
}

pub fn quirks_are_handled(gce: &Gce) {
    let proxy = Proxy::start(gce.origins(), gce.wire_protocol(), Faults::None);
    let mut cluster = Cluster::new(gce, &proxy);
    cluster.spec["pools"][0]["image"] = json!("gone");
    cluster.spec["pools"][1]["machineType"] = json!("n2-missing-4");
    cluster.refuses(APPLY, &["pool control: there is no image gone", "does not offer n2-missing-4"]);
    assert_eq!(Gce::all_resources(gce).len(), 0);

    cluster.spec = every_setting(gce);
    gce.set_shortage(Some("QUOTA_EXCEEDED"));
    cluster.refuses(APPLY, &["create instance", "Quota 'CPUS' exceeded", "ask for more quota"]);
    gce.set_shortage(None);
    cluster.run(APPLY);
    cluster.assert_no_changes("with every setting");
    for kind in ["instances", "disks"] {
        let mut teams =
            Vec::from_iter(find(gce, kind, "").into_iter().map(|(_, item)| item["labels"]["team"].to_string()));
        teams.sort();
        assert_eq!(teams.concat(), r#""a-b""a-b""a-b""batch""#, "{kind}");
    }
    let is_web =
        |(path, item): &(String, Value)| path.contains(ZONES[0]) && item["description"].to_string().contains("=web");
    let (scaled, _) = find(gce, "instanceGroupManagers", "").into_iter().find(is_web).unwrap();
    post(gce, &format!("{scaled}/resize?size=3"), Value::Null);
    cluster.assert_no_changes("after the autoscaler chose a size");

    // A pool that was made without concealment stays so until it is asked for, which takes a new template.
    cluster.spec["pools"][2].as_object_mut().unwrap().remove("metadataConcealment");
    cluster.assert_no_changes("with the setting left out");
    cluster.spec["pools"][2]["metadataConcealment"] = json!(true);
    let changes =
        Vec::from_iter(cluster.plan().iter().map(|change| format!("{} {}", change["action"], change["kind"])));
    // The pool has a template for each of its two machine types.
    let [create, delete] = ["create", "delete"].map(|action| format!(r#""{action}" "instance-template""#));
    assert_eq!(changes, [&create, &create, r#""update" "managed-group""#, &delete, &delete]);
    cluster.run(APPLY);

    let volume = add_controller_resources(gce);
    cluster.assert_no_changes("beside what its controllers made");
    cluster.run(DELETE);
    assert!(cluster.stderr().contains("the disk pvc-1"), "{}", cluster.stderr());
    assert_eq!(Vec::from_iter(Gce::all_resources(gce).into_keys()), [volume]);
}

/// The autoscaler grows the pool after keelyard has read its size, and before keelyard gives it a new template.
pub fn keeps_workers_added_during_an_apply(gce: Arc<Gce>) {
    let proxy = Proxy::start(gce.origins(), gce.wire_protocol(), Faults::None);
    let mut cluster = Cluster::new(&*gce, &proxy);
    cluster.spec["pools"][1] =
        json!({"name": "workers", "count": 2, "minCount": 1, "maxCount": 9, "zones": [ZONES[0]]});
    cluster.run(APPLY);
    let (group, before) = find(&gce, "instanceGroupManagers", "workers").remove(0);

    let cloud = gce.clone();
    let autoscaler = HttpServer::start(move |request| {
        if request.method == "POST" && request.path().ends_with("/instanceTemplates") {
            post(&cloud, &format!("{group}/resize?size=5"), Value::Null);
        }
        request.send(cloud.origin()).ok()
    });
    let autoscaler = autoscaler.unwrap();
    cluster.environment = Gce::env_at(autoscaler.origin());
    cluster.spec["pools"][1]["spot"] = json!(true);
    cluster.run(APPLY);

    let (_, after) = find(&gce, "instanceGroupManagers", "workers").remove(0);
    assert_ne!(after["versions"], before["versions"]);
    assert_eq!(after["targetSize"], 5);
    assert_eq!(find(&gce, "instances", "workers").len(), 5);
}

/// Returns the path of the volume.
pub fn add_controller_resources(gce: &Gce) -> String {
    let name = format!("a{}", "1".repeat(31));
    let (network, own) = find(gce, "networks", "").remove(0);
    // The controller's rules target the network tag that all machines have.
    let machines = find(gce, "instances", "");
    let mut tags = machines[0].1["tags"]["items"].as_array().unwrap().clone();
    tags.retain(|tag| machines.iter().all(|(_, machine)| machine["tags"]["items"].as_array().unwrap().contains(tag)));
    assert_eq!(tags.len(), 1);
    post(gce, "global/firewalls", json!({"name": format!("k8s-fw-{name}"), "network": network, "targetTags": tags}));
    post(gce, &format!("regions/{REGION}/targetPools"), json!({"name": name}));
    let target = format!("regions/{REGION}/targetPools/{name}");
    post(gce, &format!("regions/{REGION}/forwardingRules"), json!({"name": name, "target": target}));
    let id = own["description"].as_str().unwrap().rsplit('=').next();
    post(gce, &format!("zones/{}/disks", ZONES[0]), json!({"name": "pvc-1", "labels": {"keelyard-cluster": id}}));
    find(gce, "disks", "pvc-1").remove(0).0
}
