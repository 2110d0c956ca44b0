use keelyard_testbed::charts::{ChartRegistry, ChartRepository};
use serde_json::json;

use crate::sandbox::Sandbox;

#[test]
#[ignore = "needs helm and docker-registry"]
fn charts_are_pinned_updated_and_used_with_both_servers_stopped() {
    let sandbox = Sandbox::with_helm();
    let mut repository = ChartRepository::start().unwrap();
    let mut registry = ChartRegistry::start().unwrap();
    let shop = sandbox.chart("shop", "shop");
    let queue = sandbox.chart("queue", "queue");
    let publish = |version: &str| {
        repository.publish(&shop, version).unwrap();
        registry.publish(&queue, version).unwrap();
    };
    let addons = |version: &str| {
        json!([
            {"name": "shop", "helm": {"repository": repository.url(), "chart": "shop", "version": version}},
            {"name": "queue", "helm": {"chart": format!("{}/queue", registry.url()), "version": version}},
        ])
    };
    publish("1.9.0");
    assert_eq!(sandbox.set_addons(addons("^1")).words(""), ["1.9.0 shop", "1.9.0 queue"]);

    publish("1.10.0+b1");
    publish("2.0.0");
    assert_eq!(sandbox.empty_the_cache().words(""), ["1.9.0 shop", "1.9.0 queue"]);
    sandbox.run("addons update queue").exits(0).prints(&["1.9.0 (", "-> 1.10.0+b1 ("]);
    assert_eq!(sandbox.words(""), ["1.9.0 shop", "1.10.0+b1 queue"]);

    let missing = ["no version that fits `3.0.0`", "the newest are 2.0.0, 1.10.0+b1, 1.9.0", "404"];
    sandbox.set_addons(addons("3.0.0")).run("check").exits(2).says(&missing);
    sandbox.set_addons(addons("2.0.0")).run("check").exits(0);
    assert!(!sandbox.lock_text().contains("1.9.0"));

    repository.stop();
    registry.stop();
    assert_eq!(sandbox.words(""), ["2.0.0 shop", "2.0.0 queue"]);
}

#[test]
#[ignore = "needs helm and docker-registry"]
fn a_version_that_was_published_again_is_refused() {
    let sandbox = Sandbox::with_helm();
    let repository = ChartRepository::start().unwrap();
    let registry = ChartRegistry::start().unwrap();
    let publish = |word: &str| {
        let chart = sandbox.chart("shop", word);
        repository.publish(&chart, "1.0.0").unwrap();
        registry.publish(&chart, "1.0.0").unwrap();
    };
    let addons = |version: &str| {
        json!([
            {"name": "a", "helm": {"repository": repository.url(), "chart": "shop", "version": version}},
            {"name": "b", "helm": {"repository": registry.url(), "chart": "shop", "version": version}},
            {"name": "c", "helm": {"chart": format!("{}/shop-1.0.0.tgz", repository.url())}},
        ])
    };
    publish("first");
    sandbox.set_addons(addons("1.0.0")).run("check").exits(0);
    let lock = sandbox.lock_text();

    publish("second");
    for version in ["1.0.0", "1.x"] {
        let output = sandbox.empty_the_cache().set_addons(addons(version)).run("check").exits(2).stderr;
        assert_eq!(output.matches("digest has changed").count(), 3, "{output}");
        assert_eq!(sandbox.lock_text(), lock);
    }
    sandbox.run("addons update").exits(0).says(&["1.0.0 was published again"]);
    assert_eq!(sandbox.words(""), ["1.0.0 second"; 3]);

    repository.put("shop-1.0.0.tgz", "swapped").unwrap();
    sandbox.run("addons update a").exits(2).says(&["its server lists it as"]);
}

#[test]
#[ignore = "needs helm and docker-registry"]
fn the_dependencies_that_a_charts_directory_lacks_are_pinned_too() {
    let sandbox = Sandbox::with_helm();
    let mut repository = ChartRepository::start().unwrap();
    let mut registry = ChartRegistry::start().unwrap();
    for version in ["1.0.0", "1.1.0"] {
        repository.publish(&sandbox.chart("db", "db"), version).unwrap();
    }
    registry.publish(&sandbox.chart("queue", "queue"), "2.0.0").unwrap();
    let declare = |name: &str, dependencies| {
        sandbox.chart(name, name);
        let chart = json!({"apiVersion": "v2", "name": name, "version": "0.0.0", "dependencies": dependencies});
        sandbox.write(&format!("{name}/Chart.yaml"), chart.to_string());
    };
    let db = |version| json!({"name": "db", "repository": repository.url(), "version": version});
    declare("common", json!([{"name": "queue", "repository": registry.url(), "version": "2.x"}]));
    declare("shop", json!([db("1.x"), {"name": "common", "repository": "file://../common", "version": "0.0.0"}]));
    sandbox.write("shop/Chart.lock", json!({"dependencies": [db("1.0.0")]}).to_string());
    sandbox.set_addons(json!([{"name": "shop", "helm": {"chart": "shop"}}])).run("check").exits(0);

    repository.stop();
    registry.stop();
    let mut words = sandbox.words("");
    words.sort();
    assert_eq!(words, ["0.0.0 common", "0.0.0 shop", "1.0.0 db", "2.0.0 queue"]);
    assert!(!sandbox.path("shop/charts").exists());

    declare("shop", json!([{"name": "db", "repository": "@mine", "version": "1.x"}]));
    sandbox.run("check").exits(2).says(&["missing in charts/", "helm dependency build"]);
}
