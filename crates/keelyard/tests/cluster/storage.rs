//! Local volumes.

use serde_json::json;

use crate::harness::Cluster;
use crate::harness::volumes::{FS_GROUP, stateful_set};

pub fn claims_get_volumes_and_their_reclaim_policy_is_carried_out(cluster: &Cluster) {
    let retaining = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "kept"},
        "provisioner": "keelyard.io/local",
        "volumeBindingMode": "WaitForFirstConsumer",
        "reclaimPolicy": "Retain",
    });
    cluster.create(&[retaining, stateful_set("db", &[("data", None), ("archive", Some("kept"))])]);
    let group = cluster.in_pod_once_running("db-0", "echo one | tee /data/row > /archive/row; stat -c %g /data/row");
    assert_eq!(group.trim(), FS_GROUP.to_string());

    let node = cluster.kubectl("get pod db-0 -o jsonpath={.spec.nodeName}");
    let [deleted, retained] = ["data-db-0", "archive-db-0"].map(|claim| cluster.volume_of(claim));
    cluster.kubectl("delete statefulset/db pvc/data-db-0 pvc/archive-db-0");
    cluster.kubectl(&format!("wait --for delete pv/{deleted} --timeout 2m"));
    cluster.kubectl(&format!("delete pv {retained} --timeout 2m"));
    let left = cluster.on(&node, "cd /var/lib/keelyard-volumes; ls; cat */row");
    assert_eq!(left, format!("{retained}\none\n"));
    cluster.keelyard("plan").ok().says("holds data that no PersistentVolume names");

    cluster.kubectl("annotate storageclass kept storageclass.kubernetes.io/is-default-class=true");
    let changes = cluster.plan();
    assert_eq!((changes.len(), &changes[0]["kind"], &changes[0]["name"]), (1, &json!("StorageClass"), &json!("local")));
    cluster.kubectl("delete storageclass kept");
}
