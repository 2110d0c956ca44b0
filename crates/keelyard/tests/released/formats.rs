//! Opens a sample of each stored format.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_bundle::{BundleRequest, Cache};
use keelyard_node::join::{self, InstanceIdentityProvider, JoinRequest, JoinResponse};
use keelyard_node::services::{api_proxy, backup};
use keelyard_pki::Kubeconfig;
use keelyard_spec::{Arch, BundleSource, Version};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::sandbox::{CommandOutput, Sandbox};
use crate::{ID, sample, sandbox_with};

fn text(name: &str) -> String {
    fs_err::read_to_string(sample(name)).unwrap()
}

fn json(name: &str) -> Value {
    serde_json::from_str(&text(name)).unwrap()
}

/// Later releases may add fields.
#[track_caller]
fn assert_includes(whole: &Value, part: &Value) {
    match (whole, part) {
        (_, Value::Object(fields)) => fields.iter().for_each(|(name, value)| assert_includes(&whole[name], value)),
        (Value::Array(all), Value::Array(items)) if all.len() == items.len() => {
            all.iter().zip(items).for_each(|(whole, part)| assert_includes(whole, part));
        }
        _ => assert_eq!(whole, part),
    }
}

#[test]
fn the_record_is_listed_as_it_was() {
    let sandbox = sandbox_with(&["state/sample", "data"]);
    let listed = sandbox.run("list -o json");
    assert_eq!(listed.stderr, "");
    assert_includes(&listed.json(), &json("list.json"));
}

#[test]
fn the_keys_issue_a_kubeconfig_and_the_key_of_backups_is_printed() {
    let sandbox = sandbox_with(&["state/sample"]);
    let printed = sandbox.run("kubeconfig --name sample").exits(0).prints(&["https://10.201.4.3:6443"]);
    let authority = &json("state/sample/keys.state.json")["data"]["cluster"]["signer"]["cert"];
    assert_eq!(Kubeconfig::parse(&printed.stdout).unwrap().embedded_ca(), authority.as_str());
    sandbox.run("backup --print-key --name sample").exits(0).prints(&[&backup_key()]);
}

/// This command reads every secret document, and needs no machine.
fn render_terraform(sandbox: &Sandbox) -> CommandOutput {
    let mut command = sandbox.command("render terraform --file gce.yaml --out terraform");
    CommandOutput::of(command.env("KEELYARD_PASSPHRASE", "throwaway"), b"")
}

#[test]
fn an_encrypted_cloud_cluster_is_exported_into_its_directory_with_the_same_user_data() {
    const USER_DATA: &str = "terraform/metadata/workers/user-data.txt";
    let sandbox = sandbox_with(&["state/sample-gce", "gce.yaml", "terraform"]);
    render_terraform(&sandbox).exits(0);
    // It holds the id, the SSH key and the join CA, and a change to it would replace every worker.
    assert_eq!(fs_err::read_to_string(sandbox.path(USER_DATA)).unwrap(), text(USER_DATA));

    let another_cluster = sandbox_with(&["gce.yaml", "terraform"]);
    render_terraform(&another_cluster)
        .exits(2)
        .says(&[json("terraform/.keelyard-export.json")["id"].as_str().unwrap()]);
}

#[test]
fn a_cluster_keeps_its_patch_although_its_spec_names_none_and_a_newer_one_is_known() {
    let sandbox = sandbox_with(&["state/sample-gce"]);
    for version in ["", "kubernetes: {version: 1.36}"] {
        sandbox.write("gce.yaml", text("gce.yaml") + version);
        sandbox.run("check --file gce.yaml").exits(0).prints(&["Kubernetes 1.36.3 "]);
    }
}

#[test]
fn the_copies_of_the_specs_files_are_read() {
    let sandbox = sandbox_with(&["state/sample-gce", "gce.yaml"]);
    let stored = sandbox.path("state/sample-gce/files.state.json");
    fs_err::copy(sample("state/sample/files.state.json"), &stored).unwrap();
    let content = &json("state/sample/files.state.json")["data"]["controlPlane"]["/etc/kubernetes/extra/note.txt"];
    sandbox.write("note.txt", BASE64_STANDARD.decode(content.as_str().unwrap()).unwrap());
    let extra_files = "kubernetes: {extraFiles: [{path: /etc/kubernetes/extra/note.txt, from: note.txt}]}";
    sandbox.write("gce.yaml", text("gce.yaml") + extra_files);

    // Only a document that is understood, and found equal to the spec's files, is not written anew.
    render_terraform(&sandbox).exits(0);
    assert_eq!(fs_err::read_to_string(stored).unwrap(), text("state/sample/files.state.json"));
}

fn backup_key() -> String {
    json("state/sample/backup-key.kept.json")["data"]["identity"].as_str().unwrap().to_owned()
}

#[test]
fn a_backup_opens_with_its_snapshot_and_keys() {
    let sandbox = Sandbox::empty();
    let snapshot = sandbox.path("snapshot.db");
    let opened = backup::open(&sample("sample.kybackup"), &backup_key().parse().unwrap(), Some(&snapshot)).unwrap();
    assert_eq!(opened.metadata.cluster.id, ID);
    assert!(fs_err::metadata(snapshot).unwrap().len() > 0);
    let keys: Value = serde_json::from_slice(&opened.keys).unwrap();
    assert_eq!(keys["keys"], json("state/sample/keys.state.json")["data"]);
}

#[test]
fn restore_reads_a_backup_as_far_as_its_version() {
    let sandbox = sandbox_with(&["sample.kybackup"]);
    sandbox.write("key", backup_key()).write("cluster.yaml", "{name: other, kubernetes: {version: 1.32.3}}");
    sandbox.run("restore sample.kybackup --key key --yes").exits(2).says(&["Kubernetes 1.34.3", "cannot read"]);
}

#[track_caller]
fn assert_has_the_bundle(sandbox: &Sandbox) {
    let request = BundleRequest::new(BundleSource::Upstream, Version::new(1, 36, 3), Arch::Amd64);
    let bundle = Cache::open(sandbox.path("cache")).unwrap().cached(&request).unwrap();
    assert_eq!(fs_err::read_to_string(&bundle.file("kubelet").unwrap().path).unwrap(), "kubelet for amd64");
    assert_eq!(bundle.images.len(), 8);
}

#[test]
fn a_cache_still_has_its_bundle() {
    let sandbox = Sandbox::empty();
    let mut unpack = Command::new("tar");
    unpack.args(["--no-same-owner", "-xzf"]).arg(sample("cache.tar.gz")).current_dir(sandbox.path(""));
    CommandOutput::of(&mut unpack, b"").exits(0);
    assert_has_the_bundle(&sandbox);
}

#[test]
fn an_exported_bundle_is_imported() {
    let sandbox = sandbox_with(&["bundle.tar"]);
    sandbox.run("bundle import bundle.tar").exits(0);
    assert_has_the_bundle(&sandbox);
}

#[test]
fn the_settings_of_a_nodes_services_are_read() {
    let proxy = api_proxy::Config::read(&sample("node/api-proxy.json")).unwrap();
    assert_eq!(proxy.listeners[0].address.to_string(), "127.0.0.1:6444");
    assert_eq!(backup::Config::read(&sample("node/backup.json")).unwrap().cluster.id, ID);
    let status = backup::NodeBackupStatus::read(&sample("node/backup-status.json")).unwrap();
    assert!(status.last_success.unwrap().location.ends_with(".kybackup"));
    assert_eq!(join::JoinServiceConfig::read(&sample("node/join-service.json")).unwrap().cluster_id, "0123456789ab");
    assert_eq!(
        join::JoinOffer::read(&sample("node/join-offer.json")).unwrap().pools["workers"].group,
        "sample-workers"
    );
}

/// The other end may be of the first release, so a message must keep its fields when it is written, too.
#[track_caller]
fn round_trip<T: Serialize + DeserializeOwned>(name: &str) -> T {
    let message: T = serde_json::from_str(&text(name)).unwrap();
    assert_includes(&json!(message), &json(name));
    message
}

#[test]
fn a_worker_and_a_join_service_of_different_releases_understand_each_other() {
    round_trip::<Vec<InstanceIdentityProvider>>("join/clouds.json");
    round_trip::<JoinResponse>("join/grant.json");
    let application = round_trip::<JoinRequest>("join/application.json");
    assert_eq!(application.claim.binding("0123456789ab", "workers"), text("join/binding.txt").trim());
}

#[test]
fn check_lets_no_extra_file_replace_a_credential_or_setting_of_a_real_node() {
    // The first is written only on some machines, and the others are notes that keelyard makes anew.
    let is_harmless = |path: &str| {
        path == "/etc/kubernetes/resolv.conf"
            || ["/started/", "/metrics/", "/firewall-as-loaded"].iter().any(|part| path.contains(part))
    };
    for path in text("node/paths.txt").lines().filter(|path| !is_harmless(path)) {
        let sandbox = Sandbox::with(&format!("kubernetes: {{extraFiles: [{{path: {path}, from: cluster.yaml}}]}}"));
        sandbox.refuses("check", &[path, "keelyard manages"]);
    }
}
