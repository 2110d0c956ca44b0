//! AWS as the contract suite sees it: moto, behind a check of every request against botocore's service models.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use keelyard_testbed::aws::XmlElement;
use keelyard_testbed::moto::Moto;
use keelyard_testbed::web::HttpRequest;
use serde_json::{Value, json};

use crate::aws_protocol::AwsProtocol;
use crate::cloud::{Cloud, CloudResource};
use crate::proxy::{Proxy, WireProtocol};

pub const ZONES: [&str; 2] = ["us-east-1a", "us-east-1b"];
const ELB: &str = "elasticloadbalancing";

/// Each kind of resource: its service, the action that lists it, the path of the items, and the field with their id.
const KINDS: &[(&str, &str, &str, &str)] = &[
    ("ec2", "DescribeVpcs", "vpcSet/item", "vpcId"),
    ("ec2", "DescribeSubnets", "subnetSet/item", "subnetId"),
    ("ec2", "DescribeInternetGateways", "internetGatewaySet/item", "internetGatewayId"),
    ("ec2", "DescribeRouteTables", "routeTableSet/item", "routeTableId"),
    ("ec2", "DescribeAddresses", "addressesSet/item", "allocationId"),
    ("ec2", "DescribeNatGateways", "natGatewaySet/item", "natGatewayId"),
    ("ec2", "DescribeSecurityGroups", "securityGroupInfo/item", "groupId"),
    ("ec2", "DescribeSecurityGroupRules", "securityGroupRuleSet/item", "securityGroupRuleId"),
    ("ec2", "DescribeInstances", "reservationSet/item/instancesSet/item", "instanceId"),
    ("ec2", "DescribeLaunchTemplates", "launchTemplates/item", "launchTemplateId"),
    ("autoscaling", "DescribeAutoScalingGroups", "*/AutoScalingGroups/member", "AutoScalingGroupName"),
    (ELB, "DescribeLoadBalancers", "*/LoadBalancers/member", "LoadBalancerArn"),
    (ELB, "DescribeTargetGroups", "*/TargetGroups/member", "TargetGroupArn"),
    ("iam", "ListRoles", "*/Roles/member", "RoleName"),
    ("iam", "ListInstanceProfiles", "*/InstanceProfiles/member", "InstanceProfileName"),
    ("iam", "ListOpenIDConnectProviders", "*/OpenIDConnectProviderList/member", "Arn"),
];

pub struct Account(pub Moto);

impl Account {
    pub fn start() -> Self {
        Self(Moto::start_strict().unwrap())
    }

    #[track_caller]
    pub fn call(&self, service: &str, action: &str, parameters: &[(&str, &str)]) -> XmlElement {
        XmlElement::parse(&self.0.query(service, action, parameters).unwrap()).unwrap()
    }

    pub fn call_json(&self, service: &str, target: &str) -> Value {
        let request = HttpRequest::new("POST", "/").with_header("x-amz-target", target).with_body("{}");
        let request = request.with_header("content-type", "application/x-amz-json-1.0");
        serde_json::from_str(&self.0.send(service, request).unwrap().ok().unwrap()).unwrap()
    }

    /// The id of the one resource in this listing that has the tag `keelyard.io/resource` with this value.
    #[track_caller]
    pub fn tagged(&self, listing: &str, resource: &str) -> String {
        let (_, _, items, id) = KINDS.iter().find(|kind| kind.1 == listing).unwrap();
        let reply =
            self.call("ec2", listing, &[("Filter.1.Name", "tag:keelyard.io/resource"), ("Filter.1.Value.1", resource)]);
        reply.all(items).into_iter().find(|item| is_alive(item)).expect(resource).get(id).to_owned()
    }

    /// Calls Route 53 at a path below its version. A body makes it a POST.
    #[track_caller]
    pub fn route53(&self, path: &str, body: Option<&str>) -> XmlElement {
        let request = HttpRequest::new(if body.is_some() { "POST" } else { "GET" }, format!("/2013-04-01{path}"));
        let request = request.with_header("content-type", "application/xml").with_body(body.unwrap_or_default());
        let reply = self.0.send("route53", request).unwrap();
        assert!(reply.status < 300, "{}", reply.text());
        XmlElement::parse(&reply.text()).unwrap()
    }

    /// Creates a hosted zone for example.com, and returns its id.
    pub fn create_zone(&self) -> String {
        let body = "<CreateHostedZoneRequest><Name>example.com</Name><CallerReference>a</CallerReference>\
                    </CreateHostedZoneRequest>";
        self.route53("/hostedzone", Some(body)).get("HostedZone/Id").replace("/hostedzone/", "")
    }

    /// The zone's aliases, each as its name and its target.
    pub fn aliases(&self, zone: &str) -> Vec<String> {
        let reply = self.route53(&format!("/hostedzone/{zone}/rrset"), None);
        let records = reply.all("ResourceRecordSets/ResourceRecordSet").into_iter();
        let aliases = records.filter(|record| !record.get("AliasTarget/DNSName").is_empty());
        aliases.map(|record| format!("{} {}", record.get("Name"), record.get("AliasTarget/DNSName"))).collect()
    }

    /// Creates a managed policy, and returns its ARN.
    pub fn create_policy(&self, name: &str) -> String {
        let document = reading_policy().to_string();
        let reply = self.call("iam", "CreatePolicy", &[("PolicyName", name), ("PolicyDocument", &document)]);
        reply.get("*/Policy/Arn").to_owned()
    }

    /// Creates a security group of the user's, and returns its id.
    pub fn create_security_group(&self, vpc: &str) -> String {
        let fields = [("GroupName", "database"), ("GroupDescription", "The user's"), ("VpcId", vpc)];
        self.call("ec2", "CreateSecurityGroup", &fields).get("groupId").to_owned()
    }

    /// A VPC with a public and a private subnet in each zone. Returns its id and theirs.
    pub fn create_vpc(&self) -> (String, Vec<String>) {
        let create = |action, parameters: &[_], id| self.call("ec2", action, parameters).get(id).to_owned();
        let vpc = create("CreateVpc", &[("CidrBlock", "172.20.0.0/16")], "vpc/vpcId");
        let gateway =
            self.call("ec2", "CreateInternetGateway", &[]).get("internetGateway/internetGatewayId").to_owned();
        self.call("ec2", "AttachInternetGateway", &[("VpcId", &vpc), ("InternetGatewayId", &gateway)]);
        let table = self.call("ec2", "CreateRouteTable", &[("VpcId", &vpc)]).get("routeTable/routeTableId").to_owned();
        let route = [("RouteTableId", table.as_str()), ("DestinationCidrBlock", "0.0.0.0/0"), ("GatewayId", &gateway)];
        self.call("ec2", "CreateRoute", &route);
        let subnet = |number: usize| {
            let range = format!("172.20.{number}.0/24");
            let fields = [("VpcId", vpc.as_str()), ("CidrBlock", &range), ("AvailabilityZone", ZONES[number % 2])];
            let id = self.call("ec2", "CreateSubnet", &fields).get("subnet/subnetId").to_owned();
            if number < 2 {
                self.call("ec2", "AssociateRouteTable", &[("RouteTableId", &table), ("SubnetId", &id)]);
            }
            id
        };
        let subnets = (0..4).map(subnet).collect();
        (vpc, subnets)
    }
}

pub fn reading_policy() -> Value {
    json!({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:GetObject", "Resource": "*"}]})
}

pub fn is_alive(item: &XmlElement) -> bool {
    ![item.get("state"), item.get("instanceState/name")].iter().any(|state| ["deleted", "terminated"].contains(state))
}

impl Cloud for Account {
    fn origins(&self) -> Vec<String> {
        vec![self.0.url().to_owned()]
    }

    fn environment(&self, proxy: &Proxy, _: &Path) -> Vec<(String, String)> {
        Moto::env_at(&proxy.front(self.0.url()))
    }

    fn credential(&self) -> &'static str {
        "dummy"
    }

    fn spec(&self) -> Value {
        json!({
            "provider": {"aws": {"region": Moto::REGION, "zones": ZONES, "irsa": true}},
            "cloudLabels": {"team": "a/b c", "cost center": ""},
            "firewall": {"sshAccess": ["203.0.113.0/24"], "apiAccess": ["203.0.113.0/24"]},
            "addons": [{"name": "node-termination-handler"}],
            "pools": [{"name": "control", "role": "control-plane"}, {"name": "workers", "count": 1}],
        })
    }

    fn all_resources(&self) -> BTreeSet<CloudResource> {
        let mut resources = BTreeSet::new();
        for (service, listing, items, id) in KINDS {
            let reply = self.call(service, listing, &[]);
            for item in reply.all(items).into_iter().filter(|item| is_alive(item)) {
                resources.insert(CloudResource::new(*listing, item.get(id)));
                let owner_tags =
                    item.texts("tagSet/item/key").into_iter().filter(|key| key.starts_with("kubernetes.io/cluster/"));
                resources.extend(owner_tags.map(|key| CloudResource::new("tag", format!("{} {key}", item.get(id)))));
            }
        }
        for zone in self.route53("/hostedzone", None).texts("HostedZones/HostedZone/Id") {
            let aliases = self.aliases(&zone.replace("/hostedzone/", ""));
            resources.extend(aliases.into_iter().map(|alias| CloudResource::new("alias", alias)));
        }
        let buckets =
            XmlElement::parse(&self.0.send("s3", HttpRequest::new("GET", "/")).unwrap().ok().unwrap()).unwrap();
        resources
            .extend(buckets.texts("Buckets/Bucket/Name").into_iter().map(|name| CloudResource::new("bucket", name)));
        for (service, target, list) in
            [("sqs", "AmazonSQS.ListQueues", "QueueUrls"), ("events", "AWSEvents.ListRules", "Rules")]
        {
            let reply = self.call_json(service, target);
            let items = reply[list].as_array().into_iter().flatten();
            resources.extend(items.map(|item| CloudResource::new(list, item.get("Name").unwrap_or(item).to_string())));
        }
        resources
    }

    fn drift(&self, cluster: &BTreeSet<CloudResource>) -> Vec<&'static str> {
        let group = self.tagged("DescribeSecurityGroups", "worker");
        let open = [("IpProtocol", "tcp"), ("FromPort", "23"), ("ToPort", "23"), ("CidrIp", "0.0.0.0/0")];
        self.call("ec2", "AuthorizeSecurityGroupIngress", &[&open[..], &[("GroupId", &group)]].concat());
        let rules = self.call("ec2", "DescribeSecurityGroupRules", &[]);
        let etcd =
            rules.all("securityGroupRuleSet/item").into_iter().find(|rule| rule.get("fromPort") == "2380").unwrap();
        let closed = [("GroupId", etcd.get("groupId")), ("SecurityGroupRuleId.1", etcd.get("securityGroupRuleId"))];
        self.call("ec2", "RevokeSecurityGroupIngress", &closed);

        let template = self.tagged("DescribeLaunchTemplates", "workers");
        let wider = ("LaunchTemplateData.MetadataOptions.HttpPutResponseHopLimit", "3");
        self.call("ec2", "CreateLaunchTemplateVersion", &[("LaunchTemplateId", &template), wider]);
        let machine = self.tagged("DescribeInstances", "control-1");
        self.call("ec2", "ModifyInstanceMetadataOptions", &[("InstanceId", &machine), ("HttpTokens", "optional")]);
        let table = self.tagged("DescribeRouteTables", "public");
        self.call("ec2", "DeleteRoute", &[("RouteTableId", &table), ("DestinationCidrBlock", "0.0.0.0/0")]);

        let role =
            cluster.iter().find(|resource| resource.kind == "ListRoles" && resource.id.contains("worker")).unwrap();
        let all = r#"{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}]}"#;
        self.call("iam", "PutRolePolicy", &[("RoleName", &role.id), ("PolicyName", "more"), ("PolicyDocument", all)]);
        vec!["security-group-rule", "launch-template", "instance", "route-table", "policy"]
    }

    fn create_existing_network(&self) -> Value {
        json!({"vpcId": self.create_vpc().0})
    }

    fn wire_protocol(&self) -> Arc<dyn WireProtocol> {
        Arc::new(AwsProtocol::default())
    }
}
