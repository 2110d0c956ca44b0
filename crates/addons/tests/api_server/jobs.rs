use keelyard_kube::Kind;
use serde_json::{Value, json};

use crate::server::Server;
use crate::{LONG, addon, assert_fails, job, lines};

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_job_runs_again_when_its_spec_changes_and_not_when_its_ttl_removes_it() {
    let server = Server::start().await;
    let setup = |image: &str, retries: u8| {
        let mut setup = job("setup", image);
        setup["spec"]["ttlSecondsAfterFinished"] = json!(0);
        setup["spec"]["backoffLimit"] = json!(retries);
        [addon("mine", &[&setup])]
    };
    let ttl = async || server.read(&job("setup", "")).await.unwrap()["spec"]["ttlSecondsAfterFinished"].take();

    server.converge(&setup("one", 0)).await.unwrap();
    server.finish_job(&server.running_job("setup").await, false).await;
    assert_fails(server.manager.wait(&setup("one", 0), LONG).await, &["change it or delete it to run it again"]);
    assert_eq!(ttl().await, Value::Null, "a failed Job stays");

    // The server would take the first of these changes in place, and refuses the second.
    for changed in [setup("one", 1), setup("two", 1)] {
        assert_eq!(server.plan_lines(&changed).await, ["Replace Job default/setup"]);
        assert_eq!(lines(&server.converge(&changed).await.unwrap()), ["Replace Job default/setup"]);
        assert_eq!(ttl().await, Value::Null, "it could be gone before its end is seen");
        server.finish_job(&server.running_job("setup").await, true).await;
        server.manager.wait(&changed, LONG).await.unwrap();
        assert_eq!(ttl().await, 0);
        assert!(server.manager.plan(&changed).await.unwrap().is_up_to_date());
    }

    server.api.delete(&Kind::JOB, "default", "setup").await.unwrap();
    assert_eq!(server.converge(&setup("two", 1)).await.unwrap(), []);
    server.manager.wait(&setup("two", 1), LONG).await.unwrap();
    assert!(server.manager.status().await.unwrap()[0].is_ready());
    assert_eq!(lines(&server.converge(&setup("three", 1)).await.unwrap()), ["Create Job default/setup"]);
}
