//! Each cloud's resources and Terraform files, compared with golden files. No cloud is asked.
//!
//! `UPDATE_GOLDEN=1 cargo test --workspace --test golden` rewrites the files in each case's `expected` directory.
//!
//! The cases in `examples` are new clusters from the repository's examples. Those in `released` are clusters that the
//! first release made, with the spec and the choices that it stored. A difference there is a change that a newer
//! keelyard makes to a running cluster, so it must never be a replacement, new user data or a new Terraform address.
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use keelyard_aws::Aws;
use keelyard_cloud::{Cloud, CloudChoices, CloudDesign, GroupSize, PinnedImage};
use keelyard_engine::{ChangeEffect, Resource, diff};
use keelyard_gce::Gce;
use keelyard_model::{Blueprint, BlueprintOptions, UserObjects};
use keelyard_openstack::Openstack;
use keelyard_spec::{Pool, Role, SourceFile, Spec, SpecContext};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const CLUSTER_ID: &str = "0123456789ab";
const JOIN_CA: &str = "-----BEGIN CERTIFICATE-----\nZ29sZGVu\n-----END CERTIFICATE-----\n";
const SSH_KEY: &str = "ecdsa-sha2-nistp256 Z29sZGVu keelyard";

/// Contents by relative path.
type Files = BTreeMap<String, String>;

#[test]
fn aws_example() {
    check_example::<Aws>("aws");
}

#[test]
fn gce_example() {
    check_example::<Gce>("gce");
}

#[test]
fn openstack_example() {
    check_example::<Openstack>("openstack");
}

#[test]
fn aws_released() {
    check_released::<Aws>("aws");
}

#[test]
fn gce_released() {
    check_released::<Gce>("gce");
}

#[test]
fn openstack_released() {
    check_released::<Openstack>("openstack");
}

fn check_example<C: Cloud>(cloud: &str) {
    let case = golden_directory().join("examples").join(cloud);
    let blueprint = read_spec(&golden_directory().join(format!("../../../../examples/{cloud}.yaml")), None);
    let offline = resolve_offline::<C>(blueprint.spec(), CloudChoices::default());
    let resolved = resolve_offline::<C>(blueprint.spec(), looked_up(&case, blueprint.spec()));
    // Terraform looks up for itself what keelyard has not asked the cloud.
    let files = render::<C>(&design::<C>(&blueprint, resolved), design::<C>(&blueprint, offline));
    assert_golden(&case.join("expected"), &files);
}

fn check_released<C: Cloud>(cloud: &str) {
    let case = golden_directory().join("released").join(cloud);
    let stored_spec: Spec = read_json(&case.join("stored-spec.json"));
    let blueprint = read_spec(&case.join("cluster.yaml"), Some(&stored_spec));
    let choices = resolve_offline::<C>(blueprint.spec(), read_json(&case.join("stored-choices.json")));
    let design = design::<C>(&blueprint, choices);
    assert_golden(&case.join("expected"), &render::<C>(&design, design.clone()));
}

fn golden_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden")
}

fn read_json<T: DeserializeOwned>(path: &Path) -> T {
    serde_json::from_slice(&fs_err::read(path).unwrap()).unwrap()
}

fn read_spec(path: &Path, previous: Option<&Spec>) -> Blueprint {
    let file = SourceFile::new("cluster.yaml", fs_err::read_to_string(path).unwrap());
    let parsed = keelyard_spec::parse(&file, &SpecContext::new("/", "/"), previous).unwrap();
    let options = BlueprintOptions { cluster_exists: previous.is_some(), ..BlueprintOptions::default() };
    Blueprint::with_options(&parsed.spec, &parsed.spans, UserObjects::new(), options).unwrap()
}

/// What the cloud would have answered: the case's `lookups.json`, and an image for each pool.
fn looked_up(case: &Path, spec: &Spec) -> CloudChoices {
    let lookups: Value = read_json(&case.join("lookups.json"));
    let image = |pool: &Pool| {
        let id = lookups["images"][pool.arch.to_string()].as_str().unwrap().to_owned();
        (pool.name.clone(), PinnedImage { requested: PinnedImage::requested_by(pool), id })
    };
    let images = BTreeMap::from_iter(spec.pools.iter().map(image));
    serde_json::from_value(json!({"slots": [], "images": images, "notes": lookups["notes"]})).unwrap()
}

fn resolve_offline<C: Cloud>(spec: &Spec, mut choices: CloudChoices) -> CloudChoices {
    assert!(C::new(spec, CLUSTER_ID).unwrap().resolve_choices_offline(&mut choices).unwrap());
    choices
}

fn design<C: Cloud>(blueprint: &Blueprint, choices: CloudChoices) -> CloudDesign {
    let spec = blueprint.spec();
    let size = |pool: &Pool| {
        let (min, max) = pool.size_range().into_inner();
        (pool.name.clone(), GroupSize { min, max, desired: pool.desired_size(None) })
    };
    let groups = spec.pools.iter().filter(|pool| C::HAS_SCALING_GROUPS && pool.role == Role::Worker);
    let mut authorized_keys = vec![SSH_KEY.to_owned()];
    authorized_keys.extend(spec.provider.cloud().unwrap().ssh.authorized_keys.clone());
    CloudDesign {
        id: CLUSTER_ID.to_owned(),
        blueprint: blueprint.clone(),
        choices,
        authorized_keys,
        join_ca: JOIN_CA.to_owned(),
        service_account_key: include_str!("service-account.pub").to_owned(),
        sizes: groups.map(size).collect(),
    }
}

fn render<C: Cloud>(for_apply: &CloudDesign, for_terraform: CloudDesign) -> Files {
    let mut resources = C::resources(for_apply).unwrap();
    resources.sort_by_key(Resource::key);
    let descriptions = Vec::from_iter(resources.iter().map(describe));
    let mut files = Files::from([("resources.txt".to_owned(), descriptions.join("\n"))]);
    for (path, content) in C::terraform(for_terraform, &[]).unwrap().into_files().unwrap() {
        files.insert(format!("terraform/{path}"), content);
    }
    files
}

/// A resource's dependencies and fields, each with what a change of it does to the resource.
fn describe(resource: &impl Resource) -> String {
    if resource.is_pre_existing() {
        return format!("{} (pre-existing)\n", resource.key());
    }
    let word = |effect| match effect {
        ChangeEffect::Nothing => "ignore ",
        ChangeEffect::Update => "update ",
        ChangeEffect::Replace => "replace",
    };
    let note = if resource.is_replaced_by_lifecycle() { " (a node)" } else { "" };
    let mut text = format!("{}{note}\n", resource.key());
    for dependency in BTreeSet::from_iter(resource.depends_on()) {
        text += &format!("  {} depends on {dependency}\n", word(resource.on_replaced(&dependency)));
    }
    for field in diff(&Value::Null, &json!(resource)) {
        text += &format!("  {} {} = {}\n", word(resource.on_change(&field.path)), field.path, field.to);
    }
    text
}

fn assert_golden(directory: &Path, actual: &Files) {
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        write_files(directory, actual);
    }
    let expected = read_files(directory, directory);
    let advice = "if the change is meant, run this test with UPDATE_GOLDEN=1 and review `git diff`";
    assert_eq!(Vec::from_iter(actual.keys()), Vec::from_iter(expected.keys()), "the files differ; {advice}");
    for (path, content) in actual {
        let path_in_full = directory.join(path);
        for (index, (line, golden)) in content.lines().zip(expected[path].lines()).enumerate() {
            assert_eq!(line, golden, "{}:{} differs; {advice}", path_in_full.display(), index + 1);
        }
        assert!(*content == expected[path], "{} ends differently; {advice}", path_in_full.display());
    }
}

fn write_files(directory: &Path, files: &Files) {
    if directory.exists() {
        fs_err::remove_dir_all(directory).unwrap();
    }
    for (path, content) in files {
        let path = directory.join(path);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, content).unwrap();
    }
}

fn read_files(root: &Path, directory: &Path) -> Files {
    let mut files = Files::new();
    for entry in fs_err::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(read_files(root, &path));
        } else {
            let name = path.strip_prefix(root).unwrap().display().to_string();
            files.insert(name, fs_err::read_to_string(&path).unwrap());
        }
    }
    files
}
