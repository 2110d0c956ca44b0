//! What a real project on Google Cloud refuses, or answers late.

use std::time::{Duration, Instant};

use keelyard_testbed::gce::{Gce, PROJECT, REGION, ZONES};
use keelyard_testbed::web::{HttpReply, HttpServer};
use serde_json::{Value, json};

use crate::cluster::{APPLY, DELETE};
use crate::gce::{assert_empty, find, with_cluster};

const PLAN: &str = "plan --only infrastructure";

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_waits_for_iam_to_know_a_new_account() {
    with_cluster(|gce, cluster| {
        gce.slow_down_iam();
        cluster.run(APPLY);
        assert_eq!(find(gce, "instances", "").len(), 2);
        cluster.assert_no_changes("after IAM was slow");
        cluster.run(DELETE);
        assert_empty(gce);
    });
}

/// The warning comes only after half a minute.
#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_says_why_a_group_stays_short_of_members() {
    with_cluster(|gce, cluster| {
        let origin = gce.origin().to_owned();
        let stderr = cluster.path("stderr");
        let started = Instant::now();
        let cause = "The resource 'a@b' of type 'serviceAccount' was not found";
        let late = HttpServer::start(move |request| {
            let has_warned = fs_err::read_to_string(&stderr).unwrap().contains("warning: still trying");
            let is_overdue = started.elapsed() > Duration::from_secs(180);
            if has_warned || is_overdue || !request.path().ends_with("/listManagedInstances") {
                return request.send(&origin).ok();
            }
            let attempt = json!({"errors": {"errors": [{"code": "EXTERNAL_RESOURCE_NOT_FOUND", "message": cause}]}});
            let member = json!({"currentAction": "CREATING", "lastAttempt": attempt});
            Some(HttpReply::new(200, json!({"managedInstances": [member]}).to_string()))
        });
        let late = late.unwrap();
        cluster.environment = Gce::env_at(late.origin());
        cluster.run(APPLY);
        let output = cluster.stderr();
        assert!(output.contains("still trying to fill the group us-central1-") && output.contains(cause), "{output}");
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_repairs_or_deletes_the_rest_when_an_account_is_gone() {
    with_cluster(|gce, cluster| {
        let paths = || Vec::from_iter(gce.all_resources().into_keys());
        cluster.run(APPLY);
        let before = paths();
        let (account, _) = find(gce, "serviceAccounts", "").remove(0);
        let account = format!("/iam/v1/{account}");
        gce.call_any("DELETE", &account, &Value::Null).unwrap();
        assert!(paths().iter().any(|path| path.contains("deleted:serviceAccount:")));
        cluster.run(APPLY);
        assert_eq!(paths(), before);

        gce.call_any("DELETE", &account, &Value::Null).unwrap();
        assert!(gce.call_any("GET", &account, &Value::Null).unwrap_err().to_string().contains("may not exist"));
        cluster.run(DELETE);
        assert_empty(gce);
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_names_the_way_out_of_an_organizations_policy() {
    with_cluster(|gce, cluster| {
        let constraints = ["compute.requireShieldedVm", "compute.vmExternalIpAccess"];
        gce.inject_faults(|faults| faults.constraints = constraints.map(str::to_owned).into());
        cluster.run(PLAN);
        for advice in ["shieldedVM: true", "privateAPI: true"] {
            assert!(cluster.stderr().contains(advice), "{}", cluster.stderr());
        }
        cluster.refuses(APPLY, &["requireShieldedVm violated for project 1234567890; set `provider.gce.shieldedVM"]);

        cluster.set_provider(&json!({"shieldedVM": true, "privateAPI": true}));
        cluster.spec["pools"][1]["image"] = json!("bios-v1");
        cluster.refuses(PLAN, &["bios-v1 has no UEFI"]);
        cluster.spec["pools"][1]["image"] = json!("gold-v1");
        cluster.run(APPLY);
        assert!(!cluster.stderr().contains("constraint"), "{}", cluster.stderr());
        assert_eq!(find(gce, "instances", "").len(), 2);
        cluster.assert_no_changes("with Shielded VMs");
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_makes_machines_with_gpus_and_with_only_hyperdisk() {
    with_cluster(|gce, cluster| {
        cluster.spec["pools"][0]["machineType"] = json!("n4-standard-4");
        cluster.spec["pools"][1]["machineType"] = json!("g2-standard-4");
        cluster.run(APPLY);
        assert_eq!(find(gce, "instances", "").len(), 2);
        cluster.assert_no_changes("with GPUs");
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_finds_a_lack_of_quota_at_plan() {
    with_cluster(|gce, cluster| {
        let set_quota = |metric: &str, limit, usage| {
            gce.inject_faults(|faults| faults.quotas = [(metric.to_owned(), (limit, usage))].into());
        };
        cluster.spec["pools"][0]["machineType"] = json!("n2-standard-4");
        cluster.spec["pools"][1]["machineType"] = json!("n2-standard-8");
        set_quota("N2_CPUS", 12, 1);
        cluster.refuses(APPLY, &["the quota N2_CPUS is 12, of which 1 are in use, and the plan needs 12 more"]);
        assert_empty(gce);
        set_quota("N2_CPUS", 12, 0);
        cluster.run(APPLY);

        set_quota("N2_CPUS", 12, 12);
        cluster.assert_no_changes("at its quota");
        cluster.spec["cloudLabels"]["team"] = json!("other");
        assert!(!cluster.plan().is_empty());
        *cluster.workers() = json!(3);
        cluster.refuses(PLAN, &["the plan needs 16 more"]);
        *cluster.workers() = json!(1);
        cluster.spec["pools"][0]["machineType"] = json!("n2-standard-16");
        cluster.refuses(PLAN, &["the plan needs 12 more"]);
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_finds_a_wrong_bucket_and_too_many_roles_at_plan() {
    with_cluster(|gce, cluster| {
        for (bucket, reason) in
            [("missing", "there is no bucket gs://missing"), ("fine-grained", "--uniform-bucket-level")]
        {
            cluster.spec["backups"]["to"] = json!(format!("gs://{bucket}/all"));
            cluster.refuses(APPLY, &[reason]);
        }
        cluster.spec["backups"]["to"] = json!("gs://backups/all");
        let roles = format!("/iam/v1/projects/{PROJECT}/roles");
        for number in 0..299 {
            gce.call_any("POST", &roles, &json!({"roleId": format!("old_{number}"), "role": {}})).unwrap();
            gce.call_any("DELETE", &format!("{roles}/old_{number}"), &Value::Null).unwrap();
        }
        cluster.refuses(APPLY, &["has 299 of at most 300 custom roles", "deleted roles count"]);
        assert_empty(gce);
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_keeps_an_unused_role_until_delete() {
    with_cluster(|gce, cluster| {
        let bindings = || {
            gce.all_resources()
                .into_keys()
                .filter(|path| path.starts_with("bindings/") && path.contains("autoscaler"))
                .count()
        };
        cluster.spec["addons"] = json!(["cluster-autoscaler"]);
        cluster.spec["pools"][1]["maxCount"] = json!(3);
        cluster.run(APPLY);
        assert_eq!(bindings(), 1);
        cluster.spec["addons"] = json!([]);
        cluster.run(APPLY);
        assert_eq!(bindings(), 0);
        assert_eq!(find(gce, "roles", "autoscaler").len(), 1);
        cluster.assert_no_changes("with an unused role");
        cluster.run(DELETE);
        assert_empty(gce);
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_waits_only_for_zones_that_the_cluster_uses() {
    with_cluster(|gce, cluster| {
        gce.inject_faults(|faults| faults.unreachable_zones = [format!("{REGION}-f")].into());
        cluster.run(APPLY);
        cluster.assert_no_changes("while another zone is down");

        // The spec drops a zone that still has a worker. A listing in which that zone is unreachable is incomplete.
        cluster.spec["pools"][1] = json!({"name": "workers", "count": 2});
        cluster.run(APPLY);
        cluster.spec["pools"][0]["zones"] = json!([ZONES[0]]);
        cluster.spec["pools"][1]["zones"] = json!([ZONES[0]]);
        let expected = cluster.plan();
        let origin = gce.origin().to_owned();
        let outages = std::sync::atomic::AtomicU32::new(0);
        let outage = HttpServer::start(move |request| {
            let is_groups = request.path().ends_with("/aggregated/instanceGroupManagers");
            if is_groups && outages.fetch_add(1, std::sync::atomic::Ordering::Relaxed) < 4 {
                let page = json!({"unreachables": [format!("projects/{PROJECT}/zones/{}", ZONES[1])]});
                return Some(HttpReply::new(200, page.to_string()));
            }
            request.send(&origin).ok()
        });
        let outage = outage.unwrap();
        cluster.environment = Gce::env_at(outage.origin());
        assert_eq!(cluster.plan(), expected);
        cluster.run(DELETE);
        assert_empty(gce);
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_notices_an_image_that_has_gone() {
    with_cluster(|gce, cluster| {
        let retire = |state| gce.inject_faults(|faults| faults.retired_images = [("gold-v1".to_owned(), state)].into());
        cluster.spec["pools"][1]["image"] = json!("gold-v1");
        cluster.run(APPLY);
        cluster.spec["pools"][1]["machineType"] = json!("n2-standard-4");
        retire(Some("DEPRECATED"));
        assert!(!cluster.plan().is_empty());
        let before = gce.all_resources();
        for state in [Some("OBSOLETE"), None] {
            retire(state);
            cluster.refuses(APPLY, &["gold-v1 is no longer available", "--update-image workers"]);
        }
        assert_eq!(gce.all_resources(), before);
    });
}

#[test]
#[ignore = "needs Google's discovery documents"]
fn gce_refuses_a_reply_that_lacks_a_field() {
    with_cluster(|gce, cluster| {
        cluster.run(APPLY);
        let origin = gce.origin().to_owned();
        let faulty = HttpServer::start(move |request| {
            let reply = request.send(&origin).ok()?;
            Some(HttpReply::new(reply.status, reply.text().replace("\"targetSize\"", "\"size\"")))
        });
        let faulty = faulty.unwrap();
        cluster.environment = Gce::env_at(faulty.origin());
        cluster.refuses(PLAN, &["aggregated/instanceGroupManagers", "missing field `targetSize`"]);
    });
}
