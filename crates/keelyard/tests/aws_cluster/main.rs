//! A real cluster on the machines that the AWS provider creates. docs/support.md says which parts are emulated.
#![allow(clippy::unwrap_used)]

mod at_rest;
mod changes;
#[path = "../harness/mod.rs"]
mod harness;
mod join_service;
mod roll;

use harness::cloud::registries_with;
use harness::{Cluster, VERSION};
use keelyard_kube::object::{is_condition_true, items, name};
use keelyard_spec::Version;
use keelyard_testbed::aws::Aws;
use keelyard_testbed::cloud::{Instance, Region, USER};
use serde_json::{Value, json};

const FORMER: Version = Version::new(1, 33, 4);
const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
const BUCKET: &str = "state";
const ECR: &str = "123456789012.dkr.ecr.us-east-1.amazonaws.com";
const WORKERS: &str = "!node-role.kubernetes.io/control-plane";
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// A cluster in an emulated AWS account. The fields drop in this order.
struct Fixture<'r> {
    cluster: Cluster,
    aws: Aws,
    region: &'r Region,
}

#[test]
#[ignore = "needs root, runc and moto"]
fn a_cluster_on_aws_lives_through_a_lost_worker_an_upgrade_and_a_new_control_plane_machine() {
    Region::run(&[FORMER, VERSION], |region| {
        let fixture = Fixture::start(region);
        let cluster = &fixture.cluster;
        let before = changes::all_resources(&fixture);
        fixture.apply(FORMER);

        cluster.chapter("nodes", || at_rest::nodes_are_spread_and_known_to_the_cloud(&fixture));
        cluster.chapter("controllers", || at_rest::controllers_run_on_the_control_plane(&fixture));
        cluster.chapter("empty plan", || assert_eq!(cluster.plan(), [] as [Value; 0]));
        cluster.chapter("pod network", || at_rest::pods_talk_across_nodes(&fixture));
        cluster.chapter("instance metadata", || at_rest::pods_cannot_get_a_nodes_credentials(&fixture));
        cluster.chapter("security groups", || at_rest::only_the_flows_are_open(&fixture));
        cluster.chapter("verify", || cluster.assert_verified(&[]));
        cluster.chapter("join service", || join_service::refuses_other_machines(&fixture));

        cluster.chapter("lost worker", || changes::a_terminated_worker_is_replaced(&fixture));
        cluster.chapter("upgrade", || changes::an_upgrade_rolls_the_pool(&fixture));
        cluster.chapter("replace", || changes::a_control_plane_machine_is_replaced(&fixture));
        cluster.chapter("nodes after the changes", || {
            at_rest::nodes_are_spread_and_known_to_the_cloud(&fixture);
            assert_eq!(cluster.plan(), [] as [Value; 0]);
        });

        cluster.keelyard("delete --yes").ok();
        assert_eq!(changes::all_resources(&fixture), before);
        region.sync().unwrap();
        assert_eq!(*region.view(), Default::default());
    });
}

#[test]
#[ignore = "needs root, runc and moto"]
fn a_renamed_pool_is_drained_only_once_its_successor_is_ready() {
    Region::run(&[VERSION], |region| {
        let fixture = Fixture::start(region);
        let pools = |workers| json!([{"name": "control", "role": "control-plane"}, {"name": workers, "count": 1}]);
        fixture.apply_pools(VERSION, &pools("old"));
        fixture.cluster.fetch_kubeconfig();
        let takes_pods = |node: &Value| is_condition_true(node, "Ready") && node["spec"]["unschedulable"] != true;
        std::thread::scope(|scope| {
            let renaming = scope.spawn(|| fixture.apply_pools(VERSION, &pools("new")));
            while !renaming.is_finished() {
                assert!(fixture.nodes(WORKERS).iter().any(takes_pods), "no worker takes pods");
                std::thread::sleep(std::time::Duration::from_millis(500));
            }
        });
        assert_eq!((fixture.nodes(WORKERS).len(), fixture.ready("keelyard.io/pool=new").len()), (1, 1));
        assert_eq!(fixture.cluster.plan(), [] as [Value; 0]);
    });
}

impl<'r> Fixture<'r> {
    fn start(region: &'r Region) -> Self {
        let aws = Aws::start(region).unwrap();
        let mut cluster = Cluster::new("aws", "");
        aws.create_bucket(BUCKET).unwrap();
        cluster.env = aws.env();
        let variables = [("KEELYARD_STATE", format!("s3://{BUCKET}/clusters")), ("NO_PROXY", "*".into())];
        cluster.env.extend(variables.map(|(name, value)| (name.to_owned(), value)));
        Self { cluster, aws, region }
    }

    fn apply(&self, version: Version) {
        let control = json!({"name": "control", "role": "control-plane", "count": 3});
        self.apply_pools(version, &json!([control, {"name": "workers", "count": 2, "minCount": 2, "maxCount": 4}]));
        self.cluster.fetch_kubeconfig();
    }

    fn apply_pools(&self, version: Version, pools: &Value) {
        self.apply_spec(version, &ZONES, pools, &json!(["cluster-autoscaler", "node-termination-handler"]));
    }

    fn apply_spec(&self, version: Version, zones: &[&str], pools: &Value, addons: &Value) {
        let registries = registries_with(self.region, ECR);
        let spec = json!({
            "name": self.cluster.name,
            "provider": {"aws": {"region": "us-east-1", "zones": zones}},
            "kubernetes": {"source": "packages", "version": version.to_string(), "registries": registries},
            "firewall": {"apiAccess": [format!("{USER}/32")], "sshAccess": [format!("{USER}/32")]},
            "pools": pools,
            "addons": addons,
        });
        self.cluster.write("cluster.yaml", &spec.to_string());
        eprint!("{}", self.cluster.keelyard("apply --yes --timeout 4m").ok().err);
    }

    fn nodes(&self, selector: &str) -> Vec<Value> {
        items(&self.cluster.get(&format!("nodes --selector {selector}"))["items"]).to_vec()
    }

    /// The names of the selected nodes that are Ready.
    fn ready(&self, selector: &str) -> Vec<String> {
        self.nodes(selector)
            .iter()
            .filter(|node| is_condition_true(node, "Ready"))
            .map(|node| name(node).to_owned())
            .collect()
    }

    fn instance(&self, node: &str) -> Instance {
        let has_name = |instance: &&Instance| instance.node_names.iter().any(|known| known == node);
        self.region.view().instances.iter().find(has_name).unwrap().clone()
    }
}
