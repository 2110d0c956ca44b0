use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;

use keelyard_testbed::charts::{ChartRegistry, ChartRepository, LOGIN, helm};
use keelyard_testbed::web::{HttpReply, HttpServer};
use serde_json::json;

use super::config_map;
use crate::sandbox::Sandbox;

const USER: &str = LOGIN.0;
const PASSWORD: &str = LOGIN.1;

#[test]
fn a_credentials_file_opens_a_private_manifest_and_is_written_nowhere() {
    let sandbox = Sandbox::empty();
    let server = ChartRepository::start_private().unwrap();
    let url = server.put("app.yaml", config_map("app", "private")).unwrap();
    sandbox.set_addons(json!([{"name": "app", "manifest": url}]));
    sandbox.run("check").exits(2).says(&["401", "`credentialsFile`"]);

    sandbox.set_addons(json!([{"name": "app", "manifest": url, "credentialsFile": "login"}]));
    sandbox.write("login", format!("{USER}:wrong")).run("check").exits(2).says(&["that the login is right"]);
    let output = sandbox.write("login", format!("{USER}:{PASSWORD}\r\n")).run("render spec -vv").exits(0);
    assert!(![output.stdout, output.stderr, sandbox.lock_text()].concat().contains(PASSWORD));
    assert_eq!(sandbox.words(""), ["private"]);
}

#[test]
fn a_repositorys_login_does_not_go_to_the_server_of_its_archives() {
    let (sender, had_login) = mpsc::channel();
    let archives = HttpServer::start(move |request| {
        sender.send(request.header("authorization").is_some()).ok()?;
        Some(HttpReply::new(404, ""))
    });
    let archives = archives.unwrap();
    let repository = ChartRepository::start_private().unwrap();
    let entry = json!({"version": "1.0.0", "urls": [format!("{}/shop.tgz", archives.origin())]});
    repository.put("index.yaml", json!({"entries": {"shop": [entry]}}).to_string()).unwrap();
    let sandbox = Sandbox::empty();
    let chart = json!({"repository": repository.url(), "chart": "shop"});
    sandbox.set_addons(json!([{"name": "shop", "helm": chart, "credentialsFile": "login"}]));
    sandbox.write("login", format!("{USER}:{PASSWORD}")).run("check").exits(2).says(&["an archive that is not there"]);
    assert_eq!(had_login.try_iter().collect::<Vec<_>>(), [false]);
}

#[test]
#[ignore = "needs helm and docker-registry"]
fn the_logins_that_helm_and_docker_have_saved_are_used() {
    let sandbox = Sandbox::with_helm();
    let repository = ChartRepository::start_private().unwrap();
    let registry = ChartRegistry::start_private().unwrap();
    let chart = sandbox.chart("shop", "private");
    repository.publish(&chart, "1.0.0").unwrap();
    registry.publish(&chart, "1.0.0").unwrap();
    sandbox.set_addons(json!([
        {"name": "a", "helm": {"repository": repository.url(), "chart": "shop"}},
        {"name": "b", "helm": {"repository": registry.url(), "chart": "shop"}},
    ]));
    assert_eq!(sandbox.run("check").exits(2).stderr.matches("401 Unauthorized").count(), 2);

    for args in [["repo", "add", "team", repository.url()], ["registry", "login", "--plain-http", registry.host()]] {
        let done = helm(&sandbox.path("home")).args(args).args(["--username", USER, "--password", PASSWORD]).output();
        assert!(done.as_ref().unwrap().status.success(), "{done:?}");
    }
    assert_eq!(sandbox.words(""), ["1.0.0 private"; 2]);

    fs_err::remove_file(sandbox.path("home/.config/helm/registry/config.json")).unwrap();
    sandbox.write("home/.docker/config.json", json!({"credHelpers": {registry.host(): "vault"}}).to_string());
    let answer = json!({"Username": USER, "Secret": PASSWORD});
    let script = format!("#!/bin/sh\nread -r host\n[ \"$1 $host\" = 'get {}' ] && echo '{answer}'\n", registry.host());
    let helper = sandbox.write("bin/docker-credential-vault", script).path("bin/docker-credential-vault");
    fs_err::set_permissions(helper, PermissionsExt::from_mode(0o755)).unwrap();
    sandbox.empty_the_cache().run("check").exits(0);
}
