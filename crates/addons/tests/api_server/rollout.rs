use std::time::{Duration, Instant};

use keelyard_addons::AddonManager;
use serde_json::{Value, json};

use crate::server::Server;
use crate::{LONG, SHORT, addon, assert_fails, budget, core, deployment, pod};

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_stuck_rollout_names_its_pod_and_a_late_one_is_awaited() {
    let server = Server::start().await;
    let web = deployment("default", "web");
    let budget = budget("web");
    let addons = [addon("mine", &[&web, &budget])];
    server.manager.apply(&addons, LONG).await.unwrap();
    server.set_status(&web, json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1})).await;
    server.set_status(&budget, json!({"observedGeneration": 1, "desiredHealthy": 1})).await;
    let stuck = server.api.create(&pod("web-1", "web")).await.unwrap();
    let condition =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no ports"});
    server.set_status(&stuck, json!({"conditions": [condition]})).await;

    assert_fails(
        server.manager.wait(&addons, SHORT).await,
        &["Deployment default/web: 0 of 1 replicas are available\n  pod default/web-1: Unschedulable: no ports"],
    );
    assert_eq!(
        server.manager.status().await.unwrap()[0].pending,
        [
            "PodDisruptionBudget default/web-budget: 0 of 1 pods that it needs are healthy; \
             pod default/web-1: Unschedulable: no ports",
            "Deployment default/web: 0 of 1 replicas are available; pod default/web-1: Unschedulable: no ports",
        ]
    );

    let controllers = async {
        server.set_status(&web, json!({"readyReplicas": 1, "availableReplicas": 1})).await;
        server.set_status(&budget, json!({"currentHealthy": 1})).await;
    };
    // Callers run the manager in tasks of its own.
    let manager = server.manager.clone();
    let all = addons.clone();
    let converging = tokio::spawn(async move {
        manager.dry_run(&all[0]).await?;
        manager.plan(&all).await?;
        manager.update_webhooks(&all, true).await?;
        manager.apply(&all, LONG).await?;
        manager.prune(&all, LONG).await?;
        manager.wait(&all, LONG).await?;
        manager.status().await
    });
    let (converged, ()) = tokio::join!(converging, controllers);
    assert!(converged.unwrap().unwrap()[0].is_ready());
}

fn container_status(restarts: u8, waiting: &str) -> Value {
    let mut container = json!({
        "name": "app", "image": "app:1", "imageID": "", "ready": false, "restartCount": restarts,
        "state": {"waiting": {"reason": waiting}},
    });
    if restarts > 0 {
        container["lastState"] = json!({"terminated": {"exitCode": 3, "reason": "Error"}});
    }
    json!({"containerStatuses": [container]})
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_wait_reports_the_pending_claim_and_the_image_that_cannot_be_pulled() {
    let server = Server::start().await;
    let mut claim = core("PersistentVolumeClaim", "default", "disk");
    claim["spec"] = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let addons = [addon("mine", &[&claim, &deployment("default", "db"), &deployment("default", "web")])];
    server.manager.apply(&addons, LONG).await.unwrap();
    let mut db = pod("db-1", "db");
    db["spec"]["volumes"] = json!([{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]);
    server.api.create(&db).await.unwrap();
    let web = server.api.create(&pod("web-1", "web")).await.unwrap();
    server.set_status(&web, container_status(0, "ImagePullBackOff")).await;

    let (api, reasons) = server.reporting();
    assert_fails(AddonManager::new(api).wait(&addons, Duration::from_secs(8)).await, &["gave up"]);
    assert_eq!(
        *reasons.lock().unwrap(),
        [
            "Deployment default/web: pod default/web-1: container app is in ImagePullBackOff; \
             Deployment default/db: pod default/db-1: PersistentVolumeClaim default/disk is Pending; not scheduled yet",
            "",
        ]
    );
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_container_that_keeps_exiting_ends_the_wait() {
    let server = Server::start().await;
    let addons = [addon("mine", &[&deployment("default", "web")])];
    server.manager.apply(&addons, LONG).await.unwrap();
    let web = server.api.create(&pod("web-1", "web")).await.unwrap();
    server.set_status(&web, container_status(1, "CrashLoopBackOff")).await;
    let kubelet = async {
        tokio::time::sleep(Duration::from_secs(12)).await;
        server.set_status(&web, container_status(2, "CrashLoopBackOff")).await;
    };

    let started = Instant::now();
    let (waited, ()) = tokio::join!(server.manager.wait(&addons, LONG), kubelet);
    assert_fails(waited, &["Deployment default/web: a container keeps exiting", "pod default/web-1", "code 3"]);
    assert!(started.elapsed() < Duration::from_secs(30));
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_load_balancer_that_keelyard_serves_is_awaited_with_its_reason() {
    let server = Server::start().await;
    let service = |name, class: Option<&str>| {
        let mut service = core("Service", "default", name);
        service["spec"] = json!({"type": "LoadBalancer", "loadBalancerClass": class, "ports": [{"port": 80}]});
        service
    };
    let ours = service("ours", None);
    let addons = [addon("mine", &[&ours, &service("foreign", Some("example.com/other"))])];
    server.manager.apply(&addons, LONG).await.unwrap();
    server.manager.wait(&addons, LONG).await.unwrap();
    assert!(server.manager.status().await.unwrap()[0].is_ready());

    let mut event = core("Event", "default", "why");
    let uid = server.read(&ours).await.unwrap()["metadata"]["uid"].take();
    event["involvedObject"] = json!({"namespace": "default", "uid": uid});
    event["type"] = json!("Warning");
    event["message"] = json!("no address is free");
    server.api.create(&event).await.unwrap();
    let manager = server.manager.clone().with_load_balancers(true);
    let reason = "Service default/ours: its load balancer has no address";
    assert_fails(manager.wait(&addons, SHORT).await, &[reason, "\n  no address is free"]);
    assert_eq!(manager.status().await.unwrap()[0].pending, [reason]);

    server.set_status(&ours, json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.200"}]}})).await;
    manager.wait(&addons, LONG).await.unwrap();
}
