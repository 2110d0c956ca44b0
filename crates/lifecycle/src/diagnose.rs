//! `diagnose`: a support archive with logs and health data, and without credentials.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::write::GzEncoder;
use futures::future::join_all;
use jiff::Timestamp;
use keelyard_addons::secrets::redact;
use keelyard_addons::{AddonManager, sources};
use keelyard_kube::{Kind, ListScope};
use keelyard_protocol::request;
use keelyard_spec::{Spec, yaml};
use serde_json::{Value, json};

use crate::{Cluster, refuse};

const HIDDEN: &str = "(hidden)";
const SECRET_WORDS: [&str; 5] = ["secret", "password", "token", "credential", "passwd"];

impl Cluster {
    /// Writes a `.tar.gz`, by default into the current directory, and returns its path.
    /// A node or an API that fails contributes its error.
    pub async fn diagnose(&self, out: Option<&Path>) -> Result<PathBuf> {
        let stem = format!("{}-diagnosis-{}", self.spec().name, Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
        let path = out.map_or_else(|| PathBuf::from(format!("{stem}.tar.gz")), Path::to_owned);
        let directory = path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let unfinished = match tempfile::NamedTempFile::new_in(directory) {
            Ok(file) => file,
            Err(error) => refuse!("cannot write to {}: {}", directory.display(), error.kind()),
        };

        let remotes = self.remotes()?;
        let from_nodes = remotes.iter().map(|(_, remote)| remote.call(request::Diagnose));
        let (status, objects, from_nodes) = tokio::join!(self.status(), self.objects(), join_all(from_nodes));
        let failed = |error: anyhow::Error| BTreeMap::from([("error.txt".to_owned(), format!("{error:#}\n"))]);
        let (spec, secrets) = without_secrets(self.spec());
        let mut files = BTreeMap::from([
            ("keelyard.txt".to_owned(), format!("{}\n", env!("CARGO_PKG_VERSION"))),
            ("spec.yaml".to_owned(), yaml::to_string(&spec)?),
            (
                "status.yaml".to_owned(),
                status.map_or_else(|error| Ok(format!("{error:#}\n")), |status| yaml::to_string(&status))?,
            ),
        ]);
        files.extend(objects.unwrap_or_else(failed).into_iter().map(|(name, text)| (format!("api/{name}"), text)));
        for ((node, _), reply) in remotes.iter().zip(from_nodes) {
            for (name, text) in reply.unwrap_or_else(failed) {
                files.insert(format!("nodes/{}/{name}", node.name()), text);
            }
        }

        sources::learn_secret_values(self.spec());
        let mut archive = tar::Builder::new(GzEncoder::new(unfinished, flate2::Compression::default()));
        for (name, text) in files {
            // Components log their own flags, which may hold secrets.
            let text = secrets.iter().fold(redact(&text), |text, secret| text.replace(secret, HIDDEN));
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(Timestamp::now().as_second().unsigned_abs());
            archive.append_data(&mut header, format!("{stem}/{name}"), text.as_bytes())?;
        }
        archive.into_inner()?.finish()?.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    async fn objects(&self) -> Result<BTreeMap<String, String>> {
        let api = self.connect(&self.keys().await?).await?;
        AddonManager::new(api.clone()).learn_secret_values().await;
        let mut files = BTreeMap::from([("readyz.txt".to_owned(), api.get_raw("/readyz?verbose").await?)]);
        for kind in
            [Kind::NODE, Kind::POD, Kind::DEPLOYMENT, Kind::DAEMON_SET, Kind::POD_DISRUPTION_BUDGET, Kind::EVENT]
        {
            let objects: Vec<_> = api.list(&kind, &ListScope::all()).await?.iter().map(health_of).collect();
            files.insert(format!("{}.yaml", kind.plural), yaml::to_string(&objects)?);
        }
        Ok(files)
    }
}

/// Copies only an allowlist of fields, because a pod's environment, arguments and annotations may all hold secrets.
fn health_of(object: &Value) -> Value {
    let metadata = &object["metadata"];
    let spec = &object["spec"];
    let mut health = json!({
        "name": metadata["name"], "namespace": metadata["namespace"], "labels": metadata["labels"],
        "node": spec["nodeName"], "taints": spec["taints"], "status": object["status"],
        "about": object["involvedObject"], "reason": object["reason"], "message": object["message"],
        "at": object["lastTimestamp"],
    });
    if let Some(fields) = health.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    health
}

/// Returns the spec with its Helm values hidden, and the flag values and URL parts that must be redacted.
fn without_secrets(spec: &Spec) -> (Spec, Vec<String>) {
    let mut spec = spec.clone();
    for helm in spec.addons.iter_mut().filter_map(|addon| addon.helm.as_mut()) {
        helm.values.values_mut().for_each(|value| *value = json!(HIDDEN));
    }
    let extra = &spec.kubernetes.extra_args;
    let flags = [&extra.api_server, &extra.controller_manager, &extra.scheduler, &extra.kubelet, &extra.etcd];
    let flags = flags.into_iter().flat_map(|flags| flags.iter());
    let secret_flags = flags.filter(|(name, _)| SECRET_WORDS.iter().any(|word| name.contains(word)));
    let flag_values = secret_flags.flat_map(|(_, values)| values).map(String::as_str);
    let downloads = spec.addons.iter().flat_map(|addon| &addon.pins);
    let queries = downloads.filter_map(|pin| Some(pin.source.split_once('?')?.1));
    // Redacting a very short value would garble unrelated text.
    let mut secrets: Vec<String> =
        flag_values.chain(queries).filter(|value| value.len() > 5).map(str::to_owned).collect();

    let mirrors = &spec.kubernetes.mirrors;
    let registry_mirrors = spec.kubernetes.registries.values().map(|registry| &registry.mirror);
    for url in registry_mirrors.chain([&mirrors.files, &mirrors.images]).flatten() {
        if let Some((login, _)) = url.rsplit_once('@') {
            secrets.push(login.rsplit("://").next().unwrap_or(login).to_owned());
        }
    }
    (spec, secrets)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::tests::spec;

    #[test]
    fn helm_values_secret_flags_and_a_pods_environment_are_left_out() {
        let (spec, secrets) = without_secrets(&spec(
            "{name: a, addons: [{name: b, helm: {chart: c, values: {db: {password: hunter2}}}}],\
             kubernetes: {extraArgs: {apiServer: {some-secret: swordfish, v: '4'}}}}",
        ));
        assert!(!yaml::to_string(&spec).unwrap().contains("hunter2"));
        assert_eq!(secrets, ["swordfish"]);
        let pod = json!({"metadata": {"name": "p"}, "spec": {"nodeName": "n", "containers": [{"env": "hunter2"}]}});
        assert_eq!(health_of(&pod), json!({"name": "p", "node": "n"}));
    }
}
