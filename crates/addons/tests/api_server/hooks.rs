use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_addons::{Addon, HookEvent, ObjectRef};
use keelyard_kube::{Kind, WriteMode};
use serde_json::{Value, json};

use crate::server::Server;
use crate::{LONG, addon, assert_fails, core, deployment, job, lines, object};

const NO_JOBS: [&str; 0] = [];

fn hook(mut object: Value, events: &str, weight: i32, policy: &str) -> Value {
    object["metadata"]["annotations"] = json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight.to_string(), "helm.sh/hook-delete-policy": policy});
    object
}

fn web(version: &str) -> Value {
    let mut web = deployment("default", "web");
    web["spec"]["template"]["spec"]["containers"][0]["image"] = json!(version);
    web
}

fn account() -> Value {
    hook(core("ServiceAccount", "default", "migrator"), "pre-install,pre-upgrade", -10, "hook-succeeded")
}

fn migration(version: &str) -> Value {
    hook(job("migrate", version), "pre-install,pre-upgrade", 0, "")
}

fn chart(version: &str) -> [Addon; 1] {
    let objects = vec![
        hook(job("announce", version), "post-install,post-upgrade", 0, "hook-succeeded,hook-failed"),
        migration(version),
        hook(job("snapshot", version), "pre-upgrade", -1, "hook-succeeded"),
        account(),
        hook(job("drain", version), "pre-delete", 0, "hook-succeeded"),
        hook(job("forget", version), "post-delete", 0, ""),
        core("ConfigMap", "default", &format!("settings-{version}")),
        web(version),
    ];
    [Addon::new("shop", objects)]
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn hooks_run_around_an_install_an_upgrade_and_a_delete() {
    let server = Server::start().await;
    let planned = server.plan_lines(&chart("v1")).await;
    assert_eq!(
        planned,
        [
            "RunHook(PreInstall) ServiceAccount default/migrator",
            "RunHook(PreInstall) Job default/migrate",
            "Create ConfigMap default/settings-v1",
            "Create Deployment default/web",
            "RunHook(PostInstall) Job default/announce",
        ]
    );
    let (changes, ran) = server.with_jobs(&[], server.converge(&chart("v1"))).await;
    assert_eq!(lines(&changes.unwrap()), planned);
    assert_eq!(ran, ["migrate []", "announce [v1]"]);
    assert!(server.read(&migration("v1")).await.is_some());
    assert_eq!((server.read(&account()).await, server.read(&job("announce", "")).await), (None, None));

    let resources = ["secrets", "jobs", "serviceaccounts", "deployments"];
    let before = server.writes(&resources).await;
    assert_eq!(server.converge_and_verify(&chart("v1")).await, NO_JOBS);
    assert_eq!(server.writes(&resources).await, before);
    server.api.delete(&Kind::DEPLOYMENT, "default", "web").await.unwrap();
    assert_eq!(server.converge_and_verify(&chart("v1")).await, NO_JOBS, "repairing drift is no upgrade");

    let planned = server.plan_lines(&chart("v2")).await;
    let (changes, ran) = server.with_jobs(&[], server.converge(&chart("v2"))).await;
    assert_eq!(lines(&changes.unwrap()), planned);
    assert_eq!(ran, ["snapshot [v1]", "migrate [v1]", "announce [v2]"]);
    assert_eq!(server.converge_and_verify(&chart("v2")).await, NO_JOBS);

    let mut planned = server.manager.plan(&[]).await.unwrap();
    assert_eq!(lines(&planned.changes).first().unwrap(), "RunHook(PreDelete) Job default/drain");
    assert_eq!(lines(&planned.changes).last().unwrap(), "RunHook(PostDelete) Job default/forget");
    planned.remove_pruning();
    assert_eq!(planned.changes, []);
    assert_eq!(server.converge_and_verify(&[]).await, ["drain [v2]", "forget []"]);
    assert_eq!((server.read(&migration("v2")).await, server.read(&job("drain", "")).await), (None, None));
    assert!(server.read(&job("forget", "")).await.is_some(), "no policy says to delete it");
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_failed_hook_stops_its_add_on_and_runs_again() {
    let server = Server::start().await;
    let with_webhook = |version: &str, seconds: u8| {
        let mut addons = chart(version);
        addons[0].objects.push(object(&format!(
            "{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {{name: gate}},
              webhooks: [{{name: gate.example.com, admissionReviewVersions: [v1], sideEffects: None,
                timeoutSeconds: {seconds}, clientConfig: {{service: {{namespace: default, name: gate}}}}}}]}}"
        )));
        addons
    };
    let one = with_webhook("v1", 1);
    let two = with_webhook("v2", 2);
    server.converge_and_verify(&one).await;
    let pending = server.plan_lines(&two).await;

    let (failed, ran) = server.with_jobs(&["migrate"], server.converge(&two)).await;
    assert_fails(failed, &["Job default/migrate: it failed", "pre-upgrade hook failed", "keeps running as it was"]);
    assert_eq!(ran, ["snapshot [v1]", "migrate [v1]"]);
    assert_eq!(server.plan_lines(&two).await, pending);
    assert_eq!(server.read(&account()).await, None, "the hooks before it have succeeded");
    assert!(server.read(&migration("v2")).await.is_some(), "it stays for its log");
    assert_eq!(server.plan_lines(&one).await, NO_JOBS);

    let (failed, ran) = server.with_jobs(&["announce"], server.converge(&two)).await;
    assert_fails(failed, &["post-upgrade hook failed"]);
    assert_eq!(ran, ["snapshot [v1]", "migrate [v1]", "announce [v2]"]);
    assert_eq!(server.read(&job("announce", "")).await, None);
    assert_eq!(server.manager.status().await.unwrap()[0].unfinished_hooks, Some(HookEvent::PostUpgrade));
    assert_eq!(server.plan_lines(&two).await, ["RunHook(PostUpgrade) Job default/announce"]);
    assert_eq!(server.converge_and_verify(&two).await, ["announce [v2]"]);

    let (failed, _) = server.with_jobs(&["drain"], server.converge(&[])).await;
    assert_fails(failed, &["is not removed", "annotate secret keelyard-addon-shop keelyard.io/skip-delete-hooks=true"]);
    assert!(server.read(&web("v2")).await.is_some());
    let skip = json!({"metadata": {"annotations": {"keelyard.io/skip-delete-hooks": "true"}}});
    server.api.merge_patch(&Kind::SECRET, "kube-system", "keelyard-addon-shop", &skip).await.unwrap();
    assert_eq!(server.converge_and_verify(&[]).await, NO_JOBS);
    assert_eq!((server.read(&web("v2")).await, server.read(&job("drain", "")).await), (None, None));
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn an_apply_that_is_killed_is_finished_by_the_next_and_no_job_runs_twice() {
    let server = Server::start().await;
    let steps: [(&[Addon], &[&str]); 3] = [
        (&chart("v1"), &["migrate []", "announce [v1]"]),
        (&chart("v2"), &["snapshot [v1]", "migrate [v1]", "announce [v2]"]),
        (&[], &["drain [v2]", "forget []"]),
    ];
    for (addons, expected) in steps {
        let (kills, ran) = server.with_jobs(&[], converge_despite_kills(&server, addons)).await;
        assert!(kills > 5, "{kills}");
        assert_eq!(ran, expected);
        assert!(server.manager.plan(addons).await.unwrap().is_up_to_date());
        assert_eq!(server.read(&account()).await, None);
    }
}

/// Drops each apply as soon as it has changed an object, until one ends. Returns how many were dropped.
async fn converge_despite_kills(server: &Server, addons: &[Addon]) -> usize {
    let kinds = [Kind::SECRET, Kind::JOB, Kind::SERVICE_ACCOUNT, Kind::CONFIG_MAP, Kind::DEPLOYMENT];
    let mut watches = kinds.map(|kind| server.api.watch(&kind, &keelyard_kube::ListScope::all()));
    for watch in &mut watches {
        watch.next().await.unwrap();
    }
    let mut kills = 0;
    loop {
        let changed = futures::future::select_all(watches.iter_mut().map(|watch| Box::pin(watch.next())));
        tokio::select! {
            ended = server.converge(addons) => return ended.map(|_| kills).unwrap(),
            _ = changed => kills += 1,
        }
    }
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_hook_waits_for_the_network_while_the_add_on_that_brings_it_is_applied() {
    let server = Server::start().await;
    let mut prepare = hook(job("prepare", "v1"), "pre-install", 0, "");
    prepare["spec"]["template"]["spec"]["hostNetwork"] = json!(true);
    let addons = [addon("shop", &[&migration("v1")]), addon("cni", &[&prepare, &web("cni")])];
    assert_eq!(server.manager.apply(&addons, LONG).await.unwrap(), []);

    let network = async {
        let exists = |found: &[Value]| found.first().map(drop).ok_or_else(String::new);
        server.api.wait_for(&Kind::DEPLOYMENT, &keelyard_kube::ListScope::all(), LONG, "the CNI", exists).await
    };
    let (applied, ran) = server.with_jobs(&[], server.manager.apply_in_order(&addons, true, LONG, network)).await;
    applied.unwrap();
    assert_eq!(ran, ["prepare []", "migrate [cni]"]);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_chart_stays_as_it_was_installed_until_it_changes() {
    let server = Server::start().await;
    let key = hook(core("Secret", "default", "key"), "pre-install", 0, "");
    let rendered = |version: &str| {
        let upgrade_objects = Some(vec![web(&format!("{version}-upgraded")), migration(version)]);
        [Addon { upgrade_objects, ..addon("shop", &[&key, &web(&format!("{version}-installed"))]) }]
    };
    let image =
        async || server.read(&web("")).await.unwrap()["spec"]["template"]["spec"]["containers"][0]["image"].take();
    assert_eq!(server.converge_and_verify(&rendered("v1")).await, NO_JOBS);
    assert_eq!(image().await, "v1-installed");
    assert_eq!(server.converge_and_verify(&rendered("v2")).await, ["migrate [v1-installed]"]);
    assert_eq!(image().await, "v2-upgraded");
    assert!(server.read(&key).await.is_some(), "what an install hook created stays while its add-on does");
}

/// Leaves what release cfd8323 did: install hooks applied like other objects, and an inventory of version 1.
async fn apply_as_the_first_release(server: &Server, addon: &Addon) {
    let mut ids = Vec::new();
    for object in addon.installed_objects() {
        let mut marked = object.clone();
        marked["metadata"]["labels"] = json!({"keelyard.io/managed-by": "addons"});
        server.api.apply(&marked, "keelyard", WriteMode::Persist).await.unwrap();
        if object["kind"] == "Job" {
            server.finish_job(object, true).await;
        }
        ids.push(ObjectRef::of(object));
    }
    let inventory = json!({"version": 1, "addon": addon.name, "objects": ids, "dropped": [], "generated": {}});
    let mut secret = core("Secret", "kube-system", &format!("keelyard-addon-{}", addon.name));
    secret["type"] = json!("keelyard.io/inventory");
    secret["metadata"]["labels"] = json!({"keelyard.io/inventory": "addon"});
    secret["data"] = json!({"inventory": BASE64_STANDARD.encode(inventory.to_string())});
    server.api.apply(&secret, "keelyard", WriteMode::Persist).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn what_the_first_release_applied_runs_hooks_only_once_it_changes() {
    let server = Server::start().await;
    apply_as_the_first_release(&server, &chart("v1")[0]).await;
    let with_upgrade = [Addon { upgrade_objects: Some(vec![web("upgraded")]), ..chart("v1")[0].clone() }];
    assert_eq!(server.plan_lines(&with_upgrade).await, NO_JOBS);
    assert!(server.plan_lines(&chart("v2")).await.contains(&"RunHook(PreUpgrade) Job default/migrate".to_owned()));

    let containers = json!([{"name": "app", "image": "by-hand"}]);
    let drift = json!({"spec": {"template": {"spec": {"containers": containers}}}});
    server.api.merge_patch(&Kind::DEPLOYMENT, "default", "web", &drift).await.unwrap();
    assert_eq!(server.plan_lines(&chart("v1")).await, ["Update Deployment default/web"]);
    let before = server.read(&migration("v1")).await;
    assert_eq!(server.converge_and_verify(&chart("v1")).await, NO_JOBS);
    assert_eq!(server.read(&migration("v1")).await, before);

    assert_eq!(server.converge_and_verify(&[]).await, ["drain [v1]", "forget []"]);
    assert_eq!((server.read(&migration("v1")).await, server.read(&account()).await), (None, None));
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_renamed_add_on_runs_no_delete_hook() {
    let server = Server::start().await;
    let named = |name| [Addon::new(name, vec![web("v1"), hook(job("drain", "v1"), "pre-delete", 0, "")])];
    assert_eq!(server.converge_and_verify(&named("shop")).await, NO_JOBS);
    assert_eq!(server.converge_and_verify(&named("store")).await, NO_JOBS);
    assert!(server.read(&web("v1")).await.is_some());
}
