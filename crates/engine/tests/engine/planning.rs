use keelyard_engine::*;
use serde_json::json;

use crate::fake::*;

#[test]
fn a_diff_names_each_field() {
    let from = json!({"disk": {"size": 1, "type": "a"}, "labels": {"gone": "x"}, "ports": [1], "taints": []});
    let to = json!({"disk": {"size": 2, "type": "a"}, "labels": {}, "ports": [1, 2], "none": null});
    let expected = [
        FieldChange::new("disk.size", 1, 2),
        FieldChange::new("labels.gone", "x", ()),
        FieldChange::new("ports", [1], [1, 2]),
    ];
    assert_eq!(diff(&from, &to), expected);
}

#[tokio::test(start_paused = true)]
async fn a_plan_shows_fields_and_hides_secrets() {
    let fake = FakeProvider::with(&[FakeResource { login: [("password", "old")].into(), ..resource("vm", &[]) }]).await;
    let desired = [FakeResource { image: 1, login: [("password", "new")].into(), ..resource("vm", &[]) }];
    let fields = json!([
        {"path": "image", "from": 0, "to": 1},
        {"path": "login.password", "from": "(secret)", "to": "(secret)"},
    ]);
    assert_eq!(
        json!(Plan { changes: fake.plan(&desired).await.unwrap() }),
        json!({"changes": [{"action": "replace", "kind": "vm", "name": "vm", "fields": fields, "disturbs": ["vm"]}]})
    );
    assert!(!format!("{:?}", FakeProvider::default().plan(&desired).await).contains("new"));
}

#[tokio::test(start_paused = true)]
async fn a_replacement_reaches_its_dependants_and_an_update_does_not() {
    let fake = FakeProvider::with(&cluster()).await;
    let mut desired = cluster();
    desired[0].size = 1;
    assert_eq!(names(&fake.plan(&desired).await.unwrap()), ["update net"]);
    desired[0].image = 1;
    let expected = ["replace net", "replace vm-1", "replace vm-2", "update balancer"];
    assert_eq!(names(&fake.plan(&desired).await.unwrap()), expected);
    assert_eq!(names(&fake.plan(&[]).await.unwrap()), ["delete balancer", "delete vm-2", "delete vm-1", "delete net"]);
}

#[tokio::test(start_paused = true)]
async fn pre_existing_and_foreign_resources_are_left_alone() {
    let fake = FakeProvider::default();
    fake.state().items.insert(101, (resource("external", &[]), OWNER.into()));
    fake.state().items.insert(102, (resource("net", &[]), "theirs".into()));
    assert_eq!(fake.plan(&cluster()).await, Err(PlanError::NotOwned(key("net"))));
    let report =
        fake.run(&[FakeResource { image: 7, ..resource("external", &[]) }, resource("vm", &["external"])]).await;
    assert_eq!(names(&report.done), ["create vm"]);
    assert_eq!(names(&fake.run(&[]).await.done), ["delete vm"]);
    assert_eq!(fake.state().items.len(), 2);
}

#[tokio::test]
async fn a_bad_graph_is_refused() {
    let error = async |desired: &[FakeResource]| FakeProvider::default().plan(desired).await.unwrap_err();
    let cycle = [resource("a", &["b"]), resource("b", &["a"]), resource("c", &["a"])];
    assert_eq!(error(&cycle).await, PlanError::Cycle(vec![key("a"), key("b")]));
    assert_eq!(error(&[resource("a", &["a"])]).await, PlanError::Cycle(vec![key("a")]));
    assert_eq!(error(&cycle[..1]).await, PlanError::UnknownDependency { resource: key("a"), dependency: key("b") });
    assert_eq!(error(&[resource("a", &[]), resource("a", &[])]).await, PlanError::DuplicateKey(key("a")));
    assert_eq!(error(&[resource("external", &[])]).await, PlanError::PreExistingMissing(key("external")));
}

#[tokio::test(start_paused = true)]
async fn existing_duplicates_and_cycles_can_still_be_deleted() {
    let fake = FakeProvider::default();
    for (id, name, used) in [(1, "a", "b"), (2, "b", "a"), (3, "b", "a")] {
        fake.state().items.insert(id, (FakeResource { uses: vec![used], ..resource(name, &[]) }, OWNER.into()));
    }
    assert_eq!(fake.plan(&[resource("b", &[])]).await, Err(PlanError::Ambiguous(key("b"))));
    assert_eq!(fake.run(&[]).await.done.len(), 3);
    assert!(fake.state().items.is_empty());
}
