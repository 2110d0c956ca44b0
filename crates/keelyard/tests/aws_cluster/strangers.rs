//! Who the join service turns away.

use keelyard_node::join::Cloud;
use keelyard_node::join::proof::{self, Environment};
use keelyard_testbed::cloud::SERVICES;

use crate::harness::joining::Applicant;
use crate::{CONTROL_PLANE, Site, WORKERS};

pub fn are_refused(site: &Site) {
    let (workers, control) = (site.ready(WORKERS), site.instance(&site.ready(CONTROL_PLANE)[0]));
    let profiles = site
        .aws
        .call("iam", "ListInstanceProfiles", &[])
        .unwrap()
        .texts("*/InstanceProfiles/member/InstanceProfileName");
    let profile = profiles.iter().find(|name| name.contains("worker")).unwrap();
    let cluster_id = profile.rsplit('-').next().unwrap().to_owned();
    let machine = site.region.machine(&workers[0]).unwrap();
    let applicant = Applicant { machine, name: workers[0].clone(), cluster_id, service: control.clone() };
    let prove_as = |instance: &str, binding: &str| {
        let server = site.aws.credentials_server(instance).unwrap();
        let settings = [
            ("AWS_ENDPOINT_URL", format!("http://{SERVICES}")),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.origin().into()),
        ];
        let environment = Environment(settings.map(|(name, value)| (name.to_owned(), value)).into());
        let cloud = Cloud::Aws { region: "us-east-1".into(), account: String::new(), worker_role: String::new() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(proof::of(&cloud, &environment).unwrap().make(binding)).unwrap()
    };
    applicant.gets_only_its_own_name_and_only_once(|binding| prove_as(&workers[0], binding), &workers[1]);

    // It has the workers' role and tags, and no group has made it.
    let model = site.aws.call("ec2", "DescribeInstances", &[("InstanceId.1", &workers[0])]).unwrap();
    let like = |field: &str| model.get(&format!("reservationSet/item/instancesSet/item/{field}"));
    let settings = [
        ("ImageId", like("imageId")),
        ("SubnetId", like("subnetId")),
        ("MinCount", "1"),
        ("MaxCount", "1"),
        ("IamInstanceProfile.Name", profile),
        ("TagSpecification.1.ResourceType", "instance"),
        ("TagSpecification.1.Tag.1.Key", "keelyard.io/cluster"),
        ("TagSpecification.1.Tag.1.Value", &applicant.cluster_id),
        ("TagSpecification.1.Tag.2.Key", "keelyard.io/pool"),
        ("TagSpecification.1.Tag.2.Value", "workers"),
    ];
    let impostor =
        site.aws.call("ec2", "RunInstances", &settings).unwrap().get("instancesSet/item/instanceId").to_owned();
    site.region.settle().unwrap();
    for (instance, why) in [
        ("i-0of0another0account", "STS does not accept the proof"),
        (&control.id, "not an instance with the workers' role"),
        (&impostor, "lacks the tag aws:autoscaling:groupName"),
    ] {
        let claim = applicant.claim(instance);
        applicant.is_refused(&claim, &prove_as(instance, &applicant.binding(&claim)), why);
    }
    site.aws.call("ec2", "TerminateInstances", &[("InstanceId.1", &impostor)]).unwrap();
}
