//! A cluster whose state is lost.

use serde_json::json;

use crate::harness::{Cluster, NO_UPLINK, leftovers, pools};

/// Removes the cluster if the test fails after its state is gone.
struct DeleteById<'a>(&'a Cluster, String);

impl Drop for DeleteById<'_> {
    fn drop(&mut self) {
        self.0.keelyard(&format!("delete --yes --id {}", self.1));
    }
}

#[test]
#[ignore = "needs root"]
fn a_running_cluster_without_state_is_listed_warned_of_and_deleted_by_its_id() {
    // The node runs, and Kubernetes would add nothing but time.
    let cluster = Cluster::new("orphan", &(NO_UPLINK.to_owned() + &pools(1, 0)));
    cluster.keelyard("apply --yes --only infrastructure").ok();
    let id = cluster.id();
    let _cleanup = DeleteById(&cluster, id.clone());
    let delete = format!("delete --yes --id {id}");
    cluster.keelyard(&delete).exits(2).says("still records");

    let from_elsewhere = Cluster::new("elsewhere", "");
    assert!(!from_elsewhere.keelyard("list").ok().out.contains(&id));
    from_elsewhere.keelyard(&delete).exits(2).says("KEELYARD_STATE");

    std::fs::remove_dir_all(cluster.path("state")).unwrap();
    assert!(cluster.keelyard("list").ok().out.contains(&id));
    let orphans = cluster.keelyard("list --orphans -o json").json();
    let expected = json!({"name": cluster.name, "id": id, "running": true, "lastState": cluster.path("state")});
    assert!(orphans.as_array().unwrap().contains(&expected), "{orphans:#}");
    cluster.keelyard("delete --yes").ok().says("is still running").says(&format!("keelyard delete --id {id}"));
    cluster.keelyard("plan").ok().says("runs already").says(&id);

    assert_ne!(leftovers(&id), "");
    cluster.keelyard(&delete).ok().says("is deleted");
    assert_eq!(leftovers(&id), "");
    cluster.keelyard(&delete).ok().says("nothing was deleted");
}
