use keelyard_kube::object::{full_name, is_being_deleted, name};
use keelyard_kube::{Kind, KubeletState, ListScope, Node, WriteMode, is_transient, node};
use serde_json::{Value, json};

use crate::server::Server;
use crate::{LONG, SHORT, assert_fails, budget, core, pod};

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn lists_are_paged_and_text_arrives_as_it_was() {
    let server = Server::start().await;
    let maps: Vec<_> = (0..520).map(|n| core("ConfigMap", "default", &format!("map-{n}"))).collect();
    futures::future::try_join_all(maps.iter().map(|map| server.api.create(map))).await.unwrap();
    assert_eq!(server.api.list(&Kind::CONFIG_MAP, &ListScope::namespace("default")).await.unwrap().len(), 520);

    let mut odd = core("ConfigMap", "default", "odd");
    odd["data"] = json!({"text": "a\u{85}b \u{2028} c\u{7f}\u{feff}🦀\t\\/ #: no"});
    assert_eq!(server.api.apply(&odd, "test", WriteMode::Persist).await.unwrap()["data"], odd["data"]);
    server.api.delete(&Kind::CONFIG_MAP, "default", "never-made").await.unwrap();

    let error = server.connect_as_to("another").get_raw("/version").await.unwrap_err();
    assert!(!is_transient(&error) && format!("{error:#}").contains("certificate"), "{error:#}");
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_watch_outlives_the_server() {
    let mut server = Server::start().await;
    let scope = ListScope::namespace("default");
    server.api.create(&core("ConfigMap", "default", "a")).await.unwrap();
    let mut watch = server.api.watch(&Kind::CONFIG_MAP, &scope);
    let names = |set: &[Value]| set.iter().map(name).collect::<Vec<_>>().join(" ");
    assert_eq!(names(watch.next().await.unwrap()), "a");
    server.api.create(&core("ConfigMap", "default", "b")).await.unwrap();
    assert_eq!(names(watch.next().await.unwrap()), "a b");

    server.restart().await;
    server.api.delete(&Kind::CONFIG_MAP, "default", "a").await.unwrap();
    let recovered = async { while !watch.next().await.is_ok_and(|set| names(set) == "b") {} };
    tokio::time::timeout(LONG, recovered).await.unwrap();

    let never = server.api.wait_for(&Kind::CONFIG_MAP, &scope, SHORT, "map c", |set| Err::<(), _>(names(set))).await;
    assert_fails(never, &["gave up after 2s waiting for map c: b"]);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn typed_objects_are_sorted_and_events_that_arrive_together_are_handed_over_together() {
    let server = Server::start().await;
    let names = |nodes: &[Node]| nodes.iter().map(node::name).collect::<Vec<_>>().join(" ");
    let mut watch = server.api.watch_typed::<Node>(&ListScope::all());
    assert_eq!(names(watch.next().await.unwrap()), "");
    for name in ["d", "b", "c", "a"] {
        server.api.create(&core("Node", "", name)).await.unwrap();
    }
    let mut updates = 1;
    while names(watch.next().await.unwrap()) != "a b c d" {
        updates += 1;
    }
    assert!(updates < 4, "{updates} updates");
    assert_eq!(names(&server.api.list_typed(&ListScope::all().named("b")).await.unwrap()), "b");
    assert_eq!(server.api.get_typed::<Node>("", "absent").await.unwrap(), None);

    let (api, reasons) = server.reporting();
    let all = ListScope::all();
    let never = api.wait_for_typed(&all, SHORT, "node e", |nodes| Err::<(), _>(names(nodes))).await;
    assert_fails(never, &["waiting for node e: a b c d"]);
    assert_eq!(*reasons.lock().unwrap(), ["a b c d", ""]);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_wait_and_a_request_last_through_a_restart_of_the_server() {
    let mut server = Server::start().await;
    let (api, reasons) = server.reporting();
    let all = ListScope::all();
    let registered =
        api.wait_for_typed(&all, LONG * 2, "a node", |nodes: &[Node]| nodes.first().cloned().ok_or("none".to_owned()));
    let node = core("Node", "", "n");
    let retrying = api.with_retry_timeout(LONG * 2);
    let ((), created, seen) = tokio::join!(server.restart(), retrying.create(&node), registered);
    created.unwrap();
    assert_eq!(node::name(&seen.unwrap()), "n");
    assert!(reasons.lock().unwrap().iter().any(|reason| reason.contains("no answer from the API server")));
}

async fn run_on_node(server: &Server, mut pod: Value, ready: &str) -> Value {
    pod["spec"]["nodeName"] = json!("n");
    let pod = server.api.create(&pod).await.unwrap();
    server.set_status(&pod, json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]})).await;
    pod
}

async fn allow_disruptions(server: &Server, allowed: u8) {
    let status = json!({
        "observedGeneration": 1, "disruptionsAllowed": allowed, "currentHealthy": allowed, "desiredHealthy": 1,
    });
    server.set_status(&budget("web"), status).await;
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_budget_blocks_a_drain_until_it_allows_it() {
    let server = Server::start().await;
    let api = &server.api;
    let node = core("Node", "", "n");
    api.create(&node).await.unwrap();
    api.create(&budget("web")).await.unwrap();
    allow_disruptions(&server, 0).await;
    // The finalizer simulates a slow kubelet.
    let mut web = pod("web-1", "web");
    web["metadata"]["finalizers"] = json!(["a.io/b"]);
    web["spec"]["terminationGracePeriodSeconds"] = json!(0);
    run_on_node(&server, web, "True").await;
    let mut daemon = pod("daemon", "daemon");
    let mut mirror = pod("mirror", "mirror");
    daemon["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true}]);
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "1"});
    run_on_node(&server, daemon, "True").await;
    run_on_node(&server, mirror, "True").await;

    let (reporting, reasons) = server.reporting();
    assert_fails(
        reporting.drain("n", SHORT, KubeletState::Alive).await,
        &["node n", "pod default/web-1", "web-budget"],
    );
    assert!(reasons.lock().unwrap()[0].contains("web-budget"), "{reasons:?}");
    assert!(node::is_cordoned_by_keelyard(&api.get_typed("", "n").await.unwrap().unwrap()));
    assert_eq!(server.read(&node).await.unwrap()["spec"]["unschedulable"], true);

    allow_disruptions(&server, 1).await;
    assert_fails(api.drain("n", SHORT, KubeletState::Alive).await, &["still terminating: default/web-1"]);
    let stopped = json!({"metadata": {"finalizers": null}});
    let kubelet = api.merge_patch(&Kind::POD, "default", "web-1", &stopped);
    let (drained, _) = tokio::join!(api.drain("n", LONG, KubeletState::Alive), kubelet);
    drained.unwrap();
    let left = api.list(&Kind::POD, &ListScope::all()).await.unwrap();
    assert_eq!(left.iter().map(full_name).collect::<Vec<_>>(), ["default/daemon", "default/mirror"]);
    assert!(!left.iter().any(is_being_deleted));

    api.uncordon("n").await.unwrap();
    assert!(server.read(&node).await.unwrap()["spec"]["unschedulable"].is_null());
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_dead_node_is_not_awaited_and_an_operators_cordon_stays() {
    let server = Server::start().await;
    let mut node = core("Node", "", "n");
    node["spec"] = json!({"unschedulable": true});
    server.api.create(&node).await.unwrap();
    server.api.create(&budget("web")).await.unwrap();
    allow_disruptions(&server, 0).await;
    let web = run_on_node(&server, pod("web-1", "web"), "False").await;

    server.api.drain("n", LONG, KubeletState::Dead).await.unwrap();
    assert!(is_being_deleted(&server.read(&web).await.unwrap()));
    server.api.uncordon("n").await.unwrap();
    assert_eq!(server.read(&node).await.unwrap()["spec"]["unschedulable"], true);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_node_leaves_the_load_balancers_and_an_operators_label_stays() {
    let server = Server::start().await;
    let api = &server.api;
    let mut theirs = core("Node", "", "theirs");
    theirs["metadata"]["labels"] = json!({node::EXCLUSION_LABEL: ""});
    api.create(&theirs).await.unwrap();
    api.create(&core("Node", "", "ours")).await.unwrap();
    let read = async |name| api.get_typed::<Node>("", name).await.unwrap().unwrap();
    let at = |second| keelyard_kube::k8s_openapi::jiff::Timestamp::from_second(second).unwrap();

    for (name, second) in [("ours", 1), ("ours", 2), ("theirs", 3), ("gone", 4)] {
        api.exclude_from_load_balancers(name, at(second)).await.unwrap();
    }
    assert!(node::is_excluded_from_load_balancers(&read("ours").await));
    assert_eq!(node::excluded_since(&read("ours").await), Some(at(1)));
    for name in ["ours", "theirs"] {
        api.include_in_load_balancers(name).await.unwrap();
        assert_eq!(node::is_excluded_from_load_balancers(&read(name).await), name == "theirs");
        assert!(!node::is_cordoned_or_excluded_by_keelyard(&read(name).await));
    }

    assert!(!api.has_node_ports().await.unwrap());
    let mut service = core("Service", "default", "front");
    service["spec"] = json!({"type": "LoadBalancer", "ports": [{"port": 80}]});
    api.create(&service).await.unwrap();
    assert!(api.has_node_ports().await.unwrap());
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_drained_nodes_volumes_are_awaited_but_not_those_of_a_pod_that_stays() {
    let server = Server::start().await;
    let api = &server.api;
    let attachment = |volume: &str| {
        let spec = json!({"attacher": "csi", "nodeName": "n", "source": {"persistentVolumeName": volume}});
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": volume}, "spec": spec})
    };
    let database = api.create(&attachment("database")).await.unwrap();
    api.create(&attachment("logs")).await.unwrap();
    let mut claim = core("PersistentVolumeClaim", "default", "logs");
    claim["spec"] =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": "logs"});
    api.create(&claim).await.unwrap();
    let mut daemon = pod("daemon", "daemon");
    daemon["spec"]["volumes"] = json!([{"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}}]);
    run_on_node(&server, daemon, "True").await;

    assert_fails(api.wait_for_detach("n", SHORT).await, &["node n", "still attached: database"]);
    let (detached, deleted) = tokio::join!(api.wait_for_detach("n", LONG), api.delete_if_same_uid(&database));
    deleted.unwrap();
    detached.unwrap();
}
