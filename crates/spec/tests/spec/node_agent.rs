use keelyard_spec::{NodeAgent, Spec, parse};
use serde_json::json;

use crate::{AWS, assert_one_error, context, file, spec};

fn reapply(previous: &Spec, body: &str) -> Result<Spec, keelyard_spec::Report> {
    parse(&file(body), &context(), Some(previous)).map(|parsed| parsed.spec)
}

#[test]
fn only_a_new_local_cluster_gets_the_service() {
    assert_eq!(spec("").node_agent, NodeAgent::Service);
    assert_eq!(spec(AWS).node_agent, NodeAgent::DaemonSet);
    assert_one_error(
        parse(&file(&format!("{AWS}nodeAgent: service")), &context(), None),
        "cannot be a service on `aws`",
    );
}

#[test]
fn a_stored_spec_without_the_field_keeps_its_daemon_set() {
    let mut stored = json!(spec("nodeAgent: daemonSet"));
    assert_eq!(stored.as_object_mut().unwrap().remove("nodeAgent"), Some(json!("daemonSet")));
    let previous: Spec = serde_json::from_value(stored).unwrap();
    assert_eq!(reapply(&previous, "").unwrap().node_agent, NodeAgent::DaemonSet);
    assert_one_error(reapply(&previous, "nodeAgent: service"), "nodeAgent cannot change from daemonSet to service");
    assert_one_error(reapply(&spec(""), "nodeAgent: daemonSet"), "nodeAgent cannot change from service to daemonSet");
}
