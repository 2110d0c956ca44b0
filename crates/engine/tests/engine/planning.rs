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
    let fake = Fake::with(&[Thing { login: [("password", "old")].into(), ..thing("vm", &[]) }]).await;
    let desired = [Thing { image: 1, login: [("password", "new")].into(), ..thing("vm", &[]) }];
    let fields = json!([
        {"path": "image", "from": 0, "to": 1},
        {"path": "login.password", "from": "(secret)", "to": "(secret)"},
    ]);
    assert_eq!(
        json!(Plan { changes: fake.plan(&desired).await.unwrap() }),
        json!({"changes": [{"action": "replace", "kind": "vm", "name": "vm", "fields": fields, "disturbs": ["vm"]}]})
    );
    assert!(!format!("{:?}", Fake::default().plan(&desired).await).contains("new"));
}

#[tokio::test(start_paused = true)]
async fn a_replacement_reaches_its_dependants_and_an_update_does_not() {
    let (fake, mut desired) = (Fake::with(&cluster()).await, cluster());
    desired[0].size = 1;
    assert_eq!(names(&fake.plan(&desired).await.unwrap()), ["update net"]);
    desired[0].image = 1;
    let expected = ["replace net", "replace vm-1", "replace vm-2", "update balancer"];
    assert_eq!(names(&fake.plan(&desired).await.unwrap()), expected);
    assert_eq!(names(&fake.plan(&[]).await.unwrap()), ["delete balancer", "delete vm-2", "delete vm-1", "delete net"]);
}

#[tokio::test(start_paused = true)]
async fn what_is_lent_or_anothers_is_left_alone() {
    let fake = Fake::default();
    fake.state().items.insert(101, (thing("lent", &[]), OWNER.into()));
    fake.state().items.insert(102, (thing("net", &[]), "theirs".into()));
    assert_eq!(fake.plan(&cluster()).await, Err(Refusal::NotOurs(key("net"))));
    let report = fake.run(&[Thing { image: 7, ..thing("lent", &[]) }, thing("vm", &["lent"])]).await;
    assert_eq!(names(&report.done), ["create vm"]);
    assert_eq!(names(&fake.run(&[]).await.done), ["delete vm"]);
    assert_eq!(fake.state().items.len(), 2);
}

#[tokio::test]
async fn a_bad_graph_is_refused() {
    let refusal = async |desired: &[Thing]| Fake::default().plan(desired).await.unwrap_err();
    let cycle = [thing("a", &["b"]), thing("b", &["a"]), thing("c", &["a"])];
    assert_eq!(refusal(&cycle).await, Refusal::Cycle(vec![key("a"), key("b")]));
    assert_eq!(refusal(&[thing("a", &["a"])]).await, Refusal::Cycle(vec![key("a")]));
    assert_eq!(refusal(&cycle[..1]).await, Refusal::UnknownDependency { resource: key("a"), dependency: key("b") });
    assert_eq!(refusal(&[thing("a", &[]), thing("a", &[])]).await, Refusal::WantedTwice(key("a")));
    assert_eq!(refusal(&[thing("lent", &[])]).await, Refusal::LentMissing(key("lent")));
}

#[tokio::test(start_paused = true)]
async fn doubles_and_cycles_that_exist_can_still_be_deleted() {
    let fake = Fake::default();
    for (id, name, used) in [(1, "a", "b"), (2, "b", "a"), (3, "b", "a")] {
        fake.state().items.insert(id, (Thing { uses: vec![used], ..thing(name, &[]) }, OWNER.into()));
    }
    assert_eq!(fake.plan(&[thing("b", &[])]).await, Err(Refusal::FoundTwice(key("b"))));
    assert_eq!(fake.run(&[]).await.done.len(), 3);
    assert!(fake.state().items.is_empty());
}
