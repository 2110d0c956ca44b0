//! Cinder's zones, and the volumes of a cluster that was restored.

use keelyard_cloud::Cloud;
use keelyard_model::cloud::{CloudNames, fact};
use serde_json::json;

use crate::cluster::{CLUSTER_ID, Cluster, assert_mentions};

const CLUSTER_KEY: &str = "cinder.csi.openstack.org/cluster";

fn in_two_zones() -> Cluster {
    let mut cluster = Cluster::new();
    cluster.spec["pools"][0]["zones"] = json!(["a"]);
    cluster.spec["pools"][1]["zones"] = json!(["a", "b"]);
    cluster
}

async fn has_topology(cluster: &Cluster) -> bool {
    cluster.inventory().await.facts.contains_key(fact::VOLUME_TOPOLOGY)
}

#[tokio::test]
async fn a_new_cluster_in_cinders_zones_gets_volume_topology() {
    let mut cluster = in_two_zones();
    cluster.cloud.state().volume_zones = vec!["a"];
    assert!(!has_topology(&cluster).await);
    cluster.cloud.state().volume_zones = vec!["a", "b"];
    cluster.apply().await;
    assert!(has_topology(&cluster).await);

    cluster.spec["pools"][1]["zones"] = json!(["a", "b", "c"]);
    assert_mentions(&cluster.inventory().await.warnings, "Cinder had no zone c");
}

#[tokio::test]
async fn a_running_cluster_gets_no_volume_topology_by_surprise() {
    let mut cluster = in_two_zones();
    cluster.apply().await;
    cluster.cloud.state().volume_zones = vec!["a", "b"];
    assert!(!has_topology(&cluster).await);
}

#[tokio::test]
async fn volumes_are_taken_over_once_the_former_cluster_has_no_server() {
    let cluster = Cluster::new();
    let former = || CloudNames { cluster: "a", id: "ffffffffffff" };
    let volume =
        json!({"id": "data", "name": "pvc-1", "metadata": {CLUSTER_KEY: former().cluster_name_for_controllers()}});
    cluster.cloud.add("block-storage/volumes", volume);
    let server = json!({
        "name": "former",
        "status": "ACTIVE",
        "metadata": {"keelyard-cluster": former().id},
        "flavor": {"id": "small-id"},
        "image": "",
        "addresses": {},
    });
    cluster.cloud.add("compute/servers", server);
    let provider = cluster.provider();
    assert_mentions(&provider.adopt_volumes(former()).await.unwrap(), "for each of: data");
    assert_eq!(provider.sweep().await.unwrap(), [""; 0]);

    cluster.cloud.state().items("compute/servers").clear();
    assert_eq!(provider.adopt_volumes(former()).await.unwrap(), [""; 0]);
    assert_eq!(cluster.cloud.only("block-storage/volumes")["metadata"][CLUSTER_KEY], format!("a-{CLUSTER_ID}"));
    assert_mentions(&provider.sweep().await.unwrap(), "the volume pvc-1 (data) holds data, and is kept");
}
