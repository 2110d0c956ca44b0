//! Add-ons that are downloaded, from real servers on loopback.

mod air_gap;
mod charts;
mod kustomize;
mod limits;
mod logins;
mod manifests;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

fn config_map(name: &str, word: &str) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"word": word}}).to_string()
}

fn real_helm() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&path)
        .map(|directory| directory.join("helm"))
        .find(|path| path.is_file())
        .expect("helm is on PATH")
}

impl Sandbox {
    fn with_helm() -> Self {
        let sandbox = Self::empty();
        fs_err::create_dir(sandbox.path("bin")).unwrap();
        std::os::unix::fs::symlink(real_helm(), sandbox.path("bin/helm")).unwrap();
        sandbox
    }

    fn set_addons(&self, addons: Value) -> &Self {
        self.write("cluster.yaml", json!({"name": "demo", "addons": addons}).to_string())
    }

    /// Writes a chart with one ConfigMap, named as the chart is, whose word is the chart's version and `word`.
    fn chart(&self, name: &str, word: &str) -> PathBuf {
        self.write(&format!("{name}/Chart.yaml"), format!("{{apiVersion: v2, name: {name}, version: 0.0.0}}"));
        let template = config_map(name, &format!("{{{{ .Chart.Version }}}} {word}"));
        self.write(&format!("{name}/templates/map.yaml"), template).path(name)
    }

    /// The `word` of each of the add-ons' ConfigMaps, from `render manifests` with these arguments.
    #[track_caller]
    fn words(&self, arguments: &str) -> Vec<String> {
        words_in(&self.run(&format!("render manifests -o json {arguments}")).json())
    }

    fn lock_text(&self) -> String {
        fs_err::read_to_string(self.path("keelyard.lock")).unwrap()
    }

    fn empty_the_cache(&self) -> &Self {
        fs_err::remove_dir_all(self.path("cache")).unwrap();
        self
    }
}

fn words_in(list: &Value) -> Vec<String> {
    let objects = list["items"].as_array().unwrap().iter();
    objects.filter_map(|object| object["data"]["word"].as_str()).map(str::to_owned).collect()
}
