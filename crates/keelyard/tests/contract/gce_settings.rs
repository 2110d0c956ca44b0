//! The settings that only Google Cloud has, and the permissions that they need.

use std::collections::BTreeSet;

use keelyard_testbed::gce::{DNS_DOMAIN, DNS_ZONE, Gce, PROJECT};
use serde_json::{Value, json};

use crate::cloud::Cloud;
use crate::cluster::{APPLY, Cluster, DELETE};
use crate::gce::{
    add_controller_resources, add_users_account, assert_empty, every_setting, find, set_out_of_stock, with_cluster,
    workers_by_zone_and_type,
};

const READER: &str = "roles/artifactregistry.reader";

/// The bindings that grant this role to a member whose address contains `member`.
fn bindings(gce: &Gce, role: &str, member: &str) -> Vec<Value> {
    let mut all = gce.all_resources();
    all.retain(|path, binding| path.starts_with("bindings/") && path.contains(member) && binding["role"] == role);
    all.into_values().collect()
}

fn grant_on_project(gce: &Gce, role: &str, email: &str) {
    let project = format!("/resources/v1/projects/{PROJECT}");
    let mut policy = gce.call_any("POST", &format!("{project}:getIamPolicy"), &json!({})).unwrap();
    let mut entries = policy["bindings"].as_array().cloned().unwrap_or_default();
    entries.push(json!({"role": role, "members": [format!("serviceAccount:{email}")]}));
    policy["bindings"] = entries.into();
    gce.call_any("POST", &format!("{project}:setIamPolicy"), &json!({"policy": policy})).unwrap();
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_lets_nodes_pull_and_takes_back_only_its_own_grant() {
    with_cluster(|gce, cluster| {
        cluster.run(APPLY);
        let pull_bindings = || {
            let mut all = gce.all_resources();
            all.retain(|path, _| path.starts_with("bindings/") && path.contains("image_pulls"));
            Vec::from_iter(all.into_values())
        };
        assert_eq!(pull_bindings().len(), 2);
        // A condition in the project's policy would make `gcloud` ask about conditions in everybody's scripts.
        assert!(pull_bindings().iter().all(|binding| binding["condition"].is_null()));
        let (_, worker) = find(gce, "instances", "workers").remove(0);
        let email = worker["serviceAccounts"][0]["email"].as_str().unwrap();
        grant_on_project(gce, READER, email);
        cluster.assert_no_changes("beside a grant of the user's");

        cluster.set_provider(&json!({"artifactRegistry": false}));
        cluster.run(APPLY);
        let users_grant = json!({"role": READER, "members": [format!("serviceAccount:{email}")]});
        assert_eq!(bindings(gce, READER, "serviceAccount:"), [users_grant]);
        assert!(pull_bindings().is_empty());
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_uses_the_users_accounts_and_leaves_them_as_they_were() {
    with_cluster(|gce, cluster| {
        let [control, first, second] = ["control", "first-nodes", "second-nodes"].map(|id| add_users_account(gce, id));
        grant_on_project(gce, READER, &first);
        let before = gce.all_resources();
        let unknown = format!("unknown@{PROJECT}.iam.gserviceaccount.com");
        cluster.set_provider(&json!({"serviceAccounts": {"workers": unknown}}));
        cluster.refuses(APPLY, &["there is no service account unknown@"]);

        cluster.set_provider(&json!({"serviceAccounts": {"controlPlane": control, "workers": first}}));
        cluster.run(APPLY);
        cluster.assert_no_changes("with the user's accounts");
        assert_eq!(find(gce, "serviceAccounts", "").len(), 3);
        for (pool, email) in [("control", &control), ("workers", &first)] {
            assert_eq!(find(gce, "instances", pool)[0].1["serviceAccounts"][0]["email"], **email);
        }
        assert_eq!(bindings(gce, "roles/iam.serviceAccountUser", &first).len(), 1);

        cluster.set_provider(&json!({"serviceAccounts": {"controlPlane": control, "workers": second}}));
        cluster.run(APPLY);
        assert_eq!(bindings(gce, "roles/iam.serviceAccountUser", &first).len(), 0);
        cluster.assert_no_changes("with another account");
        cluster.run(DELETE);
        assert_eq!(gce.all_resources(), before);
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_keeps_the_apis_record_and_spares_a_strangers() {
    with_cluster(|gce, cluster| {
        let record = |host: &str| gce.all_resources().remove(&format!("rrsets/A {host}.{DNS_DOMAIN}."));
        let name = |host: &str| json!({"apiDNS": {"name": format!("{host}.{DNS_DOMAIN}"), "zone": DNS_ZONE}});
        let changes = format!("/dns/v1/projects/{PROJECT}/managedZones/{DNS_ZONE}/changes");
        let strangers = json!({"name": format!("www.{DNS_DOMAIN}."), "type": "A", "ttl": 5, "rrdatas": ["192.0.2.1"]});
        gce.call_any("POST", &changes, &json!({"additions": [strangers]})).unwrap();
        let before = gce.all_resources();
        for (fields, reason) in [
            (name("www"), "does not belong to this cluster"),
            (json!({"apiDNS": {"name": "api.other.test", "zone": DNS_ZONE}}), "cannot hold api.other.test"),
            (json!({"apiDNS": {"name": "api.other.test", "zone": "other"}}), "there is no managed zone other"),
        ] {
            cluster.set_provider(&fields);
            cluster.refuses(APPLY, &[reason]);
        }

        cluster.set_provider(&name("api"));
        cluster.run(APPLY);
        let (_, rule) =
            find(gce, "forwardingRules", "").into_iter().find(|(_, rule)| rule["subnetwork"].is_null()).unwrap();
        let made = record("api").unwrap();
        assert_eq!(made["rrdatas"], json!([rule["IPAddress"]]));

        let mut edited = made.clone();
        edited["rrdatas"] = json!(["192.0.2.2"]);
        gce.call_any("POST", &changes, &json!({"deletions": [made], "additions": [edited]})).unwrap();
        cluster.run(APPLY);
        assert_eq!(record("api"), Some(made));

        cluster.set_provider(&name("k8s"));
        cluster.run(APPLY);
        assert!(record("api").is_none() && record("k8s").is_some());
        cluster.assert_no_changes("with another name");
        cluster.run(DELETE);
        assert_eq!(gce.all_resources(), before);
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_falls_back_on_a_spot_pools_other_machine_types() {
    with_cluster(|gce, cluster| {
        let workers = || workers_by_zone_and_type(gce);
        cluster.spec["pools"][1] = json!({"name": "workers", "count": 4, "spot": true, "machineType": "n2-standard-2", "extraMachineTypes": ["n2d-standard-2"]});
        cluster.run(APPLY);
        assert_eq!(workers(), ["a n2-standard-2", "a n2d-standard-2", "b n2-standard-2", "b n2d-standard-2"]);
        cluster.assert_no_changes("with two machine types");

        set_out_of_stock(gce, &["n2-standard-2"]);
        *cluster.workers() = json!(5);
        cluster.run(APPLY);
        assert_eq!(workers()[..3], ["a n2-standard-2", "a n2d-standard-2", "a n2d-standard-2"]);
        cluster.assert_no_changes("after a type ran out");

        set_out_of_stock(gce, &["n2-standard-2", "n2d-standard-2"]);
        *cluster.workers() = json!(6);
        cluster.refuses(APPLY, &["does not have enough resources", "choose another `machineType`"]);
        cluster.run(DELETE);
        assert_empty(gce);
    });
}

/// Leaves the user exactly the role that `explain permissions` prints.
fn limit_to_explained_role(gce: &Gce, cluster: &Cluster) {
    let role = cluster.run("explain permissions");
    let permissions = BTreeSet::from_iter(role.lines().filter_map(|line| line.strip_prefix("- ")).map(str::to_owned));
    gce.limit_user_to(permissions);
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_needs_only_the_explained_permissions() {
    let plain = |gce: &Gce| {
        let mut spec = gce.spec();
        spec["name"] = json!("plain");
        spec
    };
    for spec_for in [plain, every_setting] {
        with_cluster(|gce, cluster| {
            cluster.spec = spec_for(gce);
            limit_to_explained_role(gce, cluster);
            cluster.run(APPLY);
            assert!(!cluster.stderr().contains("credentials lack"), "{}", cluster.stderr());
            cluster.spec["cloudLabels"]["team"] = json!("other");
            cluster.run(APPLY);
            add_controller_resources(gce);
            cluster.run(DELETE);
            assert_eq!(gce.missing_permissions(), BTreeSet::new());
        });
    }
    with_cluster(|gce, cluster| {
        cluster.set_provider(&gce.create_existing_network());
        limit_to_explained_role(gce, cluster);
        cluster.run(APPLY);
        gce.drift(&BTreeSet::new());
        cluster.run(APPLY);
        cluster.run(DELETE);
        assert_eq!(gce.missing_permissions(), BTreeSet::new());
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_warns_at_plan_of_a_missing_permission() {
    with_cluster(|gce, cluster| {
        let role = cluster.run("explain permissions");
        let permissions = role.lines().filter_map(|line| line.strip_prefix("- "));
        gce.limit_user_to(permissions.filter(|name| *name != "iam.roles.create").map(str::to_owned).collect());
        cluster.run("plan --only infrastructure");
        assert!(cluster.stderr().contains("your credentials lack iam.roles.create on project"), "{}", cluster.stderr());
        cluster.refuses(APPLY, &["Required 'iam.roles.create' permission; `keelyard explain permissions`"]);
    });
}
