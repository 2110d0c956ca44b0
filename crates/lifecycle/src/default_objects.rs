//! The RBAC objects and ServiceAccounts that every new cluster of one Kubernetes version creates for itself.
//!
//! The API server and the controller-manager create them one by one, and the start waits for that. So keelyard keeps a
//! copy from the first local cluster of each version, and writes it into the empty etcd of later ones. The copy holds
//! no key, token or UID, and both components still reconcile what they find.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use keelyard_bundle::Sha256;
use keelyard_kube::Kind;
use keelyard_kube::object::{items, name, namespace, text};
use keelyard_pki::random;
use keelyard_protocol::files::parse_versioned;
use keelyard_spec::Version;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const FORMAT_VERSION: u32 = 1;
pub const RBAC_KINDS: [Kind; 4] = [Kind::CLUSTER_ROLE, Kind::CLUSTER_ROLE_BINDING, Kind::ROLE, Kind::ROLE_BINDING];
const BOOTSTRAPPING_LABEL: &str = "kubernetes.io/bootstrapping";
const CONTROLLER_PREFIX: &str = "system:controller:";

pub struct DefaultObjects {
    /// The objects by their key in etcd.
    objects: BTreeMap<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct CacheFile {
    version: u32,
    /// Covers the objects and their Kubernetes version, since etcd accepts whatever is written into it.
    sha256: Sha256,
    objects: BTreeMap<String, Value>,
}

impl DefaultObjects {
    /// Picks the defaults from a new cluster's RBAC objects, and from the ServiceAccounts of `kube-system`.
    pub fn select(rbac: &[(Kind, Vec<Value>)], service_accounts: &[Value]) -> Self {
        let mut objects = BTreeMap::new();
        let mut controllers = BTreeSet::new();
        for (kind, listed) in rbac {
            for object in listed.iter().filter(|object| is_untouched_default(object)) {
                objects.insert(etcd_key(kind, object), without_identity(kind, object));
                if name(object).starts_with(CONTROLLER_PREFIX) {
                    controllers.extend(items(&object["subjects"]).iter().map(|subject| text(&subject["name"])));
                }
            }
        }
        for account in service_accounts.iter().filter(|account| controllers.contains(name(account))) {
            let metadata = json!({"name": name(account), "namespace": namespace(account)});
            let blank = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
            objects.insert(etcd_key(&Kind::SERVICE_ACCOUNT, account), blank);
        }
        Self { objects }
    }

    pub fn into_cache_file(self, kubernetes: Version) -> Result<Vec<u8>> {
        let sha256 = checksum(kubernetes, &self.objects)?;
        Ok(serde_json::to_vec(&CacheFile { version: FORMAT_VERSION, sha256, objects: self.objects })?)
    }

    /// Fails if the file was changed, or was written for another Kubernetes version.
    pub fn from_cache_file(json: &[u8], kubernetes: Version) -> Result<Self> {
        let CacheFile { sha256, objects, .. } = parse_versioned(json, FORMAT_VERSION)?;
        ensure!(sha256 == checksum(kubernetes, &objects)?, "the cached objects do not match their checksum");
        ensure!(objects.values().all(|object| object["metadata"].is_object()), "a cached object has no metadata");
        Ok(Self { objects })
    }

    /// The keys and values for one new cluster's etcd. The API server reads JSON there as well as protobuf.
    pub fn into_entries(self, now: Timestamp) -> Result<BTreeMap<String, String>> {
        let created = now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let mut entries = BTreeMap::new();
        for (key, mut object) in self.objects {
            object["metadata"]["uid"] = json!(random_uid()?);
            object["metadata"]["creationTimestamp"] = json!(created);
            entries.insert(key, object.to_string());
        }
        Ok(entries)
    }
}

fn checksum(kubernetes: Version, objects: &BTreeMap<String, Value>) -> Result<Sha256> {
    Ok(Sha256::of(serde_json::to_vec(&(kubernetes, objects))?))
}

/// An object that anyone but the API server has written, such as a user's add-on, must not reach another cluster.
fn is_untouched_default(object: &Value) -> bool {
    let metadata = &object["metadata"];
    let writers = items(&metadata["managedFields"]);
    metadata["labels"][BOOTSTRAPPING_LABEL] == "rbac-defaults"
        && !writers.is_empty()
        && writers.iter().all(|writer| writer["manager"] == "kube-apiserver")
}

fn without_identity(kind: &Kind, object: &Value) -> Value {
    let mut copy = object.clone();
    copy["apiVersion"] = json!(kind.api_version);
    copy["kind"] = json!(kind.kind);
    if let Some(metadata) = copy["metadata"].as_object_mut() {
        metadata.retain(|field, _| ["name", "namespace", "labels", "annotations"].contains(&field.as_str()));
    }
    copy
}

fn etcd_key(kind: &Kind, object: &Value) -> String {
    match namespace(object) {
        "" => format!("/registry/{}/{}", kind.plural, name(object)),
        namespace => format!("/registry/{}/{namespace}/{}", kind.plural, name(object)),
    }
}

/// A random UUID of version 4, as the API server gives every object.
fn random_uid() -> Result<String> {
    let hex = random::hex_id(30)?;
    Ok(format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binding(name: &str, managers: &[&str]) -> Value {
        let writers: Vec<_> = managers.iter().map(|manager| json!({"manager": manager})).collect();
        json!({
            "metadata": {
                "name": format!("{CONTROLLER_PREFIX}{name}"),
                "labels": {BOOTSTRAPPING_LABEL: "rbac-defaults"},
                "uid": "of-the-first-cluster",
                "resourceVersion": "77",
                "managedFields": writers,
            },
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "kube-system"}],
        })
    }

    fn defaults() -> DefaultObjects {
        let mut users_own = binding("own", &["kube-apiserver"]);
        users_own["metadata"]["labels"] = json!({});
        let bindings = vec![
            binding("job", &["kube-apiserver"]),
            binding("edited", &["kube-apiserver", "kubectl"]),
            binding("unknown", &[]),
            users_own,
        ];
        let account =
            |name| json!({"metadata": {"name": name, "namespace": "kube-system"}, "secrets": [{"name": "s"}]});
        DefaultObjects::select(&[(Kind::CLUSTER_ROLE_BINDING, bindings)], &["job", "edited", "coredns"].map(account))
    }

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn a_cache_file_is_used_only_unchanged_and_for_its_own_version() {
        let file = String::from_utf8(defaults().into_cache_file(version("1.34.3")).unwrap()).unwrap();
        let read = |file: &str, kubernetes| DefaultObjects::from_cache_file(file.as_bytes(), version(kubernetes));
        assert_eq!(read(&file, "1.34.3").unwrap().objects, defaults().objects);
        assert!(read(&file, "1.33.4").is_err());
        assert!(read(&file.replace("kube-system", "kube-public"), "1.34.3").is_err());
        assert!(read(&file[..file.len() / 2], "1.34.3").is_err());

        let malformed = DefaultObjects { objects: [("/registry/roles/a".to_owned(), json!(7))].into() };
        let file = malformed.into_cache_file(version("1.34.3")).unwrap();
        assert!(DefaultObjects::from_cache_file(&file, version("1.34.3")).is_err());
    }

    #[test]
    fn only_what_the_components_wrote_is_kept_and_without_its_identity() {
        let defaults = defaults();
        let keys = ["/registry/clusterrolebindings/system:controller:job", "/registry/serviceaccounts/kube-system/job"];
        assert_eq!(Vec::from_iter(defaults.objects.keys()), keys);
        let stored = String::from_utf8(defaults.into_cache_file(version("1.34.3")).unwrap()).unwrap();
        for private in ["of-the-first-cluster", "resourceVersion", "secrets"] {
            assert!(!stored.contains(private), "{stored}");
        }
    }

    #[test]
    fn each_object_of_each_cluster_gets_its_own_uid() {
        let clusters = [defaults(), defaults()].map(|defaults| defaults.into_entries(Timestamp::UNIX_EPOCH).unwrap());
        let mut uids = BTreeSet::new();
        for value in clusters.iter().flat_map(BTreeMap::values) {
            let metadata = &serde_json::from_str::<Value>(value).unwrap()["metadata"];
            assert_eq!(metadata["creationTimestamp"], "1970-01-01T00:00:00Z");
            assert_eq!(text(&metadata["uid"]).len(), 36);
            uids.insert(metadata["uid"].to_string());
        }
        assert_eq!(uids.len(), 4);
    }
}
