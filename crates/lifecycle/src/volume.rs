//! A PersistentVolume whose data is a directory on one node.

use keelyard_kube::object::{items, name, text};
use keelyard_model::storage::{HOSTNAME_LABEL, VolumeDirectoryName};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub name: String,
    pub node: String,
    pub directory: VolumeDirectoryName,
    /// The claim that is bound to it, as `namespace/name`.
    pub claim: Option<String>,
}

impl Volume {
    /// A volume is recognized by its path and not by its provisioner, so one that was written by hand for old data
    /// counts too.
    pub fn of(object: &Value) -> Option<Self> {
        let spec = &object["spec"];
        let directory = VolumeDirectoryName::at(text(&spec["local"]["path"]))?;
        let [term] = items(&spec["nodeAffinity"]["required"]["nodeSelectorTerms"]) else { return None };
        let selects_host = |expression: &&Value| expression["key"] == HOSTNAME_LABEL && expression["operator"] == "In";
        let [node] = items(&items(&term["matchExpressions"]).iter().find(selects_host)?["values"]) else { return None };

        let reference = &spec["claimRef"];
        let has_claim = reference["uid"].is_string() && object["status"]["phase"] != "Released";
        let claim = has_claim.then(|| format!("{}/{}", text(&reference["namespace"]), text(&reference["name"])));
        Some(Self { name: name(object).to_owned(), node: text(node).to_owned(), directory, claim })
    }
}

impl std::fmt::Display for Volume {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.claim {
            Some(claim) => write!(f, "{} (claim {claim})", self.name),
            None => f.write_str(&self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(path: &str, nodes: &[&str], phase: &str) -> Option<String> {
        let term = json!({"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": nodes}]});
        let spec = json!({
            "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
            "claimRef": {"namespace": "shop", "name": "db", "uid": "1"},
        });
        let volume = Volume::of(&json!({"metadata": {"name": "old"}, "spec": spec, "status": {"phase": phase}}))?;
        Some(format!("{volume} in {} on {}", volume.directory.name(), volume.node))
    }

    #[test]
    fn a_volume_is_local_by_its_path_and_its_one_node() {
        let path = "/var/lib/keelyard-volumes/pvc-1";
        assert_eq!(read(path, &["a"], "Bound").unwrap(), "old (claim shop/db) in pvc-1 on a");
        assert_eq!(read(path, &["a"], "Released").unwrap(), "old in pvc-1 on a");
        assert_eq!(read(path, &["a", "b"], "Bound"), None);
        assert_eq!(read("/mnt/disks/ssd1", &["a"], "Bound"), None);
    }
}
