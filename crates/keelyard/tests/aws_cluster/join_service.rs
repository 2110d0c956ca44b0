//! The join requests that the join service refuses.

use keelyard_node::join::InstanceIdentityProvider;
use keelyard_node::join::proof::{self, Environment};
use keelyard_testbed::cloud::SERVICES;

use crate::harness::joining::JoiningWorker;
use crate::{CONTROL_PLANE, Fixture, WORKERS};

pub fn refuses_other_machines(fixture: &Fixture) {
    let workers = fixture.ready(WORKERS);
    let control = fixture.instance(&fixture.ready(CONTROL_PLANE)[0]);
    let profiles = fixture
        .aws
        .call("iam", "ListInstanceProfiles", &[])
        .unwrap()
        .texts("*/InstanceProfiles/member/InstanceProfileName");
    let profile = profiles.iter().find(|name| name.contains("worker")).unwrap();
    let cluster_id = profile.rsplit('-').next().unwrap().to_owned();
    let machine = fixture.region.machine(&workers[0]).unwrap();
    let joining = JoiningWorker { machine, name: workers[0].clone(), cluster_id, service: control.clone() };
    let prove_as = |instance: &str, binding: &str| {
        let server = fixture.aws.credentials_server(instance).unwrap();
        let settings = [
            ("AWS_ENDPOINT_URL", format!("http://{SERVICES}")),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.origin().into()),
        ];
        let environment = Environment(settings.map(|(name, value)| (name.to_owned(), value)).into());
        let cloud = InstanceIdentityProvider::Aws {
            region: "us-east-1".into(),
            account: String::new(),
            worker_role: String::new(),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(proof::for_cloud(&cloud, &environment).unwrap().create(binding)).unwrap()
    };
    joining.gets_only_its_own_name_and_only_once(|binding| prove_as(&workers[0], binding), &workers[1]);

    // This instance has the workers' role and tags, but no scaling group has launched it.
    let model = fixture.aws.call("ec2", "DescribeInstances", &[("InstanceId.1", &workers[0])]).unwrap();
    let like = |field: &str| model.get(&format!("reservationSet/item/instancesSet/item/{field}"));
    let settings = [
        ("ImageId", like("imageId")),
        ("SubnetId", like("subnetId")),
        ("MinCount", "1"),
        ("MaxCount", "1"),
        ("IamInstanceProfile.Name", profile),
        ("TagSpecification.1.ResourceType", "instance"),
        ("TagSpecification.1.Tag.1.Key", "keelyard.io/cluster"),
        ("TagSpecification.1.Tag.1.Value", &joining.cluster_id),
        ("TagSpecification.1.Tag.2.Key", "keelyard.io/pool"),
        ("TagSpecification.1.Tag.2.Value", "workers"),
    ];
    let impostor =
        fixture.aws.call("ec2", "RunInstances", &settings).unwrap().get("instancesSet/item/instanceId").to_owned();
    fixture.region.sync().unwrap();
    for (instance, why) in [
        ("i-0of0another0account", "STS does not accept the proof"),
        (&control.id, "not an instance with the workers' role"),
        (&impostor, "lacks the tag aws:autoscaling:groupName"),
    ] {
        let claim = joining.claim(instance);
        joining.is_refused(&claim, &prove_as(instance, &joining.binding(&claim)), why);
    }
    fixture.aws.call("ec2", "TerminateInstances", &[("InstanceId.1", &impostor)]).unwrap();
}
