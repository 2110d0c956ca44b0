//! One roll of a scaling group, on the smallest cluster that has one.

use keelyard_kube::object::items;
use keelyard_testbed::cloud::Region;
use serde_json::{Value, json};

use crate::harness::steps::StepMatch;
use crate::harness::{VERSION, eventually};
use crate::{BUCKET, ECR, Fixture, WORKERS, ZONES};

#[test]
#[ignore = "needs root, runc and moto"]
fn a_worker_moves_to_the_newest_image_once_it_has_no_traffic_pod_or_volume() {
    Region::run(&[VERSION], |region| {
        let fixture = Fixture::start(region);
        let cluster = &fixture.cluster;
        let pools = json!([{"name": "control", "role": "control-plane"}, {"name": "workers", "count": 1}]);
        fixture.apply_spec(VERSION, &ZONES[..1], &pools, &json!([]));
        cluster.fetch_kubeconfig();
        let backups = fixture.aws.objects(BUCKET).unwrap();
        assert!(backups.iter().any(|key| key.ends_with(".kybackup")), "{backups:?}");

        cluster.start_private_shop(ECR);
        // moto's password for every caller whose role may ask for one.
        assert_eq!(region.registry_logins(), ["AWS:123456789012-auth-token"]);
        cluster.kubectl("expose deployment shop --type LoadBalancer --port 80 --target-port 8080");
        let front = cluster.load_balancer_address("shop");
        let has_only_target = |node: &str| {
            let view = region.view();
            let balancer = view.balancers.iter().find(|balancer| *balancer.address.ip() == front);
            let targets = Vec::from_iter(balancer.iter().flat_map(|one| &one.targets).map(|target| *target.ip()));
            if targets == [fixture.instance(node).address] { Ok(()) } else { Err(format!("it has {targets:?}")) }
        };
        let old = fixture.ready(WORKERS).remove(0);
        eventually("the load balancer sends to the worker", || has_only_target(&old));
        cluster.attach_volume("database", &old);

        fixture.aws.publish_images().unwrap();
        assert_eq!(cluster.plan(), [] as [Value; 0]);
        let command = "apply --update-image workers --yes --timeout 4m";
        let (mut roll, output) = cluster.start_until(command, StepMatch::wait_for("volumes-detached").on(&old));
        eprint!("{output}");
        let new = fixture.ready(WORKERS).into_iter().find(|node| *node != old).unwrap();
        eventually("the load balancer sends only to the new worker", || has_only_target(&new));
        assert!(items(&cluster.get(&format!("pods --field-selector spec.nodeName={old}"))["items"]).is_empty());
        assert!(region.machine(&old).is_ok(), "the machine was terminated with its volume attached");
        assert!(roll.try_wait().unwrap().is_none(), "the roll did not wait for the volume");

        // With no Service left that uses a NodePort, the roll need not wait for a load balancer to follow.
        cluster.kubectl("delete service/shop volumeattachment/database");
        assert!(roll.wait().unwrap().success());
        assert_eq!(fixture.ready(WORKERS), [new]);
        region.sync().unwrap();
        assert!(region.machine(&old).is_err());
        cluster.kubectl("rollout status deployment/shop --timeout 2m");
        assert_eq!(cluster.plan(), [] as [Value; 0]);
    });
}
