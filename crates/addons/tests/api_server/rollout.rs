use serde_json::json;

use crate::server::Server;
use crate::{LONG, SHORT, addon, assert_fails, budget, deployment, pod};

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_stuck_rollout_names_its_pod_and_a_late_one_is_awaited() {
    let server = Server::start().await;
    let (web, budget) = (deployment("default", "web"), budget("web"));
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
            "PodDisruptionBudget default/web-budget: 0 of 1 pods that it needs are healthy",
            "Deployment default/web: 0 of 1 replicas are available",
        ]
    );

    let controllers = async {
        server.set_status(&web, json!({"readyReplicas": 1, "availableReplicas": 1})).await;
        server.set_status(&budget, json!({"currentHealthy": 1})).await;
    };
    // Callers run the manager in tasks of its own.
    let (manager, all) = (server.manager.clone(), addons.clone());
    let converging = tokio::spawn(async move {
        manager.dry_run(&all[0]).await?;
        manager.plan(&all).await?;
        manager.apply(&all, LONG).await?;
        manager.prune(&all, LONG).await?;
        manager.wait(&all, LONG).await?;
        manager.status().await
    });
    assert!(tokio::join!(converging, controllers).0.unwrap().unwrap()[0].is_ready());
}
