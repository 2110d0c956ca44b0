//! A fake CSI provisioner. A volume is a directory on the machine that the scheduler has chosen.

use anyhow::{Context, Result};
use keelyard_kube::object::text;
use keelyard_kube::{Api, Kind, ListScope};
use serde_json::{Value, json};

use super::shared::Shared;
use crate::mutex::lock;

const LABEL: &str = "testbed.keelyard.io/stand-in";
const DIRECTORY: &str = "/srv/stand-in-volumes";

pub async fn reconcile(shared: &Shared, api: &Api) -> Result<()> {
    let volumes = api.list(&Kind::PERSISTENT_VOLUME, &ListScope::all().labels(LABEL)).await?;
    for volume in volumes.iter().filter(|volume| volume["status"]["phase"] == "Released") {
        api.delete(&Kind::PERSISTENT_VOLUME, "", text(&volume["metadata"]["name"])).await?;
    }
    for claim in api.list(&Kind::PERSISTENT_VOLUME_CLAIM, &ListScope::all()).await? {
        let name = format!("pvc-{}", text(&claim["metadata"]["uid"]));
        let exists = volumes.iter().any(|volume| volume["metadata"]["name"] == name);
        let Some(node) = claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].as_str() else {
            continue;
        };
        if !exists && claim["status"]["phase"] == "Pending" {
            provision(shared, api, &claim, &name, node).await?;
        }
    }
    Ok(())
}

async fn provision(shared: &Shared, api: &Api, claim: &Value, name: &str, node: &str) -> Result<()> {
    let view = shared.view();
    let instance = view.instances.iter().find(|instance| instance.node_names.iter().any(|known| known == node));
    let machine = instance.and_then(|instance| lock(&shared.machines).get(&instance.id).cloned());
    let path = format!("{DIRECTORY}/{name}");
    fs_err::create_dir_all(machine.context("the node has no machine")?.path(&path))?;

    let object = api.get(&Kind::NODE, "", node).await?.context("the Node is gone")?;
    let hostname = &object["metadata"]["labels"]["kubernetes.io/hostname"];
    let on_node =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [hostname]}]});
    let metadata = &claim["metadata"];
    let provisioner = &metadata["annotations"]["volume.kubernetes.io/storage-provisioner"];
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "labels": {LABEL: "true"}, "annotations": {"pv.kubernetes.io/provisioned-by": provisioner}},
        "spec": {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": claim["spec"]["resources"]["requests"],
            "storageClassName": claim["spec"]["storageClassName"],
            "claimRef": {"namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]},
            "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
        },
    });
    api.create(&volume).await.map(drop)
}
