//! The clouds' settings for identities, names and machines, and what the clouds would refuse in them.

use keelyard_spec::{Parsed, ProviderSpec, Report, parse};
use serde_json::json;

use crate::{assert_one_error, context, file, workers};

const AWS: &str = "aws: {region: eu-west-1, zones: [eu-west-1a, eu-west-1b], ";
const GCE: &str = "gce: {project: p, region: us-central1, zones: us-central1-a, ";
const OPENSTACK: &str = "openstack: {";
const SERVERS: &str = "pools: {name: control, role: control-plane, count: 3, machineType: m, image: i}";
const ARN: &str = "arn:aws:iam::123456789012:policy/team/uploads";

fn read(provider: &str, fields: &str, more: &str) -> Result<Parsed, Report> {
    let body = format!(
        "state: s3://bucket\nfirewall: {{sshAccess: 192.0.2.0/24}}\nprovider: {{{provider}{fields}}}}}\n{more}"
    );
    parse(&file(&body), &context(), None)
}

fn role(fields: &str) -> String {
    format!("irsa: true, serviceAccountRoles: [{{namespace: shop, name: uploader, {fields}}}]")
}

#[track_caller]
fn assert_warns(result: Result<Parsed, Report>, expected_text: &str) {
    let report = result.unwrap_or_else(|report| panic!("{report}")).report;
    let warnings: Vec<_> = report.warnings().collect();
    assert!(warnings.len() == 1 && warnings[0].message.contains(expected_text), "no `{expected_text}` in:\n{report}");
}

#[test]
fn a_policy_reads_the_same_in_each_form_that_people_have_it_in() {
    let statement = r#"{"Effect": "Allow", "Action": "s3:GetObject", "Resource": "*"}"#;
    let document = format!(r#"{{"Version": "2012-10-17", "Statement": [{statement}]}}"#);
    let expected: serde_json::Value = serde_json::from_str(&document).unwrap();
    for written in [
        document.clone(),
        format!("'{document}'"),
        format!("[{statement}]"),
        format!("{{Version: 2012-10-17, Statement: {statement}}}"),
    ] {
        let spec = read(AWS, &role(&format!("policy: {written}")), "").unwrap().spec;
        assert_eq!(json!(spec.service_account_roles()[0].policies.policy), expected, "{written}");
    }
}

#[test]
fn a_policy_that_iam_would_refuse_is_refused_at_its_line() {
    for (policy, expected_text) in [
        ("uploads", "policyARNs"),
        ("{Statement: []}", "no statement"),
        ("{statement: []}", "did you mean `Statement`"),
        ("{Version: 2024-01-01, Statement: []}", "2012-10-17"),
        ("[{Effect: allow, Action: 's3:*', Resource: '*'}]", "capital letter"),
        ("[{Effect: Allow, Action: 's3:*'}]", "`Resource` is missing"),
        ("[{Effect: Allow, Action: [], Resource: '*'}]", "list of texts"),
        ("[{Effect: Allow, Action: GetObject, Resource: '*'}]", "not an action"),
        ("[{Effect: Allow, Action: '*', NotAction: '*', Resource: '*'}]", "keep one"),
        ("[{Effect: Allow, Action: '*', Resource: my-bucket}]", "write an ARN"),
        ("[{Effect: Allow, Action: '*', Resource: '*', Principal: '*'}]", "principal"),
        ("[{Effect: Deny, Action: '*', Resource: '*'}, 7]", "in statement 2"),
    ] {
        let report = assert_one_error(read(AWS, &role(&format!("policy: {policy}")), ""), expected_text);
        assert!(report.to_string().contains("cluster.yaml:4:"), "{report}");
    }
}

#[test]
fn what_aws_would_refuse_is_refused_first() {
    let entry = format!("{{namespace: shop, name: uploader, policyARNs: '{ARN}'}}");
    let groups = |count: usize| Vec::from_iter((0..count).map(|number| format!("sg-{number}"))).join(", ");
    for (fields, expected_text) in [
        (role(""), "has no policy"),
        (format!("serviceAccountRoles: [{entry}]"), "irsa: true"),
        (format!("irsa: true, serviceAccountRoles: [{entry}, {entry}]"), "shop/uploader has two roles"),
        (format!("irsa: true, serviceAccountRoles: [{}]", entry.replace("uploader,", "'*',")), "no wildcard"),
        (role(&format!("policyARNs: ['{ARN}', '{ARN}']")), "given twice"),
        (role("policyARNs: ReadOnlyAccess"), "managed policy's ARN"),
        ("permissionsBoundary: 'arn:aws:iam::123456789012:role/a'".to_owned(), "managed policy's ARN"),
        ("permissionsBoundary: 'arn:aws-cn:iam::aws:policy/a'".to_owned(), "starts `arn:aws:`"),
        ("securityGroups: {workers: sg-1}".to_owned(), "vpcId"),
        ("vpcId: vpc-1, securityGroups: {workers: web}".to_owned(), "starts `sg-`"),
        (format!("vpcId: vpc-1, securityGroups: {{controlPlane: [{}]}}", groups(13)), "at most 12"),
        ("apiDNS: 'https://api.example.com'".to_owned(), "no scheme"),
        ("apiDNS: 192.0.2.1".to_owned(), "full DNS name"),
        ("apiDNS: {name: api.example.com, zone: example.com}".to_owned(), "hosted zone's id"),
    ] {
        assert_one_error(read(AWS, &fields, ""), expected_text);
    }
    assert_one_error(read("aws: {region: eusc-de-east-1, zones: eusc-de-east-1a", "", ""), "partition");
    assert_warns(read(AWS, &format!("vpcId: vpc-1, securityGroups: {{workers: [{}]}}", groups(2)), ""), "quota");
}

#[test]
fn labels_on_aws_must_suit_every_service_that_gets_them() {
    assert_one_error(read(AWS, "", "cloudLabels: {team: R&D}"), "cloudLabels: IAM");
    assert_one_error(read(AWS, "", "cloudLabels: {'a,b': c}"), "`,`");
    read(AWS, "", "cloudLabels: {Kostenstelle: 'Büro 1/2 a@b.c:d=e+f_-'}").unwrap();
    // Only EC2 gets a pool's own labels.
    read(AWS, "", &workers("cloudLabels: {team: R&D}")).unwrap();

    let labels = |count: usize| Vec::from_iter((0..count).map(|number| format!("k{number}: v"))).join(", ");
    read(AWS, "", &workers(&format!("cloudLabels: {{{}}}", labels(45)))).unwrap();
    assert_one_error(read(AWS, "", &workers(&format!("cloudLabels: {{{}}}", labels(46)))), "at most 45");
}

#[test]
fn a_spot_pool_takes_several_machine_types_of_one_architecture() {
    let spec = read(AWS, "", &workers("spot: true, extraMachineTypes: [t3a.medium, m5.large]")).unwrap().spec;
    assert_eq!(Vec::from_iter(spec.pools[1].machine_types()), ["t3.medium", "t3a.medium", "m5.large"]);
    for (fields, expected_text) in [
        ("extraMachineTypes: t3a.medium", "spot: true"),
        ("spot: true, extraMachineTypes: t4g.medium", "t4g.medium is arm64"),
        ("spot: true, extraMachineTypes: t3.medium", "given twice"),
    ] {
        assert_one_error(read(AWS, "", &workers(fields)), expected_text);
    }
}

#[test]
fn an_autoscaled_pool_in_several_zones_is_warned_of_on_aws() {
    let scaled = |fields: &str| format!("addons: [cluster-autoscaler]\n{}", workers(fields));
    assert_warns(read(AWS, "", &scaled("maxCount: 9")), "cannot choose a zone");
    assert!(read(AWS, "", &scaled("maxCount: 9, zones: eu-west-1a")).unwrap().report.is_empty());
}

#[test]
fn a_dns_name_and_its_zone_are_read_as_the_clouds_print_them() {
    let fields = "apiDNS: {name: API.example.com., zone: /hostedzone/Z01}";
    assert_eq!(json!(read(AWS, fields, "").unwrap().spec.api_dns()), json!({"name": "api.example.com", "zone": "Z01"}));
    let spec = read(GCE, "apiDNS: api.example.com", "").unwrap().spec;
    assert_eq!(json!(spec.api_dns()), json!({"name": "api.example.com"}));
    assert_one_error(read(GCE, "apiDNS: {name: api.example.com, zone: example.com}", ""), "managed-zones list");
}

#[test]
fn settings_on_gce_are_checked() {
    const EMAIL: &str = "nodes@p.iam.gserviceaccount.com";
    assert!(read(GCE, &format!("serviceAccounts: {{workers: {EMAIL}}}"), "").unwrap().report.is_empty());
    assert_one_error(read(GCE, "serviceAccounts: {workers: nodes}", ""), "email address");
    assert_warns(read(GCE, &format!("serviceAccounts: {{workers: {EMAIL}, controlPlane: {EMAIL}}}"), ""), "every pod");
    assert_warns(read(GCE, "shieldedVM: true", &workers("os: flatcar")), "Secure Boot");
    assert_warns(read(GCE, "", &workers("machineType: n4-standard-2, disk: {type: pd-ssd}")), "usually take no pd-ssd");
}

#[test]
fn octavias_provider_is_chosen_by_shorthand_or_disabled() {
    let settings = |fields| {
        let ProviderSpec::Openstack(cloud) = read(OPENSTACK, fields, SERVERS).unwrap().spec.provider else { panic!() };
        cloud.load_balancer
    };
    assert_eq!(settings("loadBalancer: OVN").provider.as_deref(), Some("ovn"));
    assert!(settings("loadBalancer: none").is_disabled() && !settings("loadBalancer: {flavor: small}").is_disabled());
    assert_warns(read(OPENSTACK, "loadBalancer: none", SERVERS), "one control-plane node");
    assert_one_error(read(OPENSTACK, "loadBalancer: false", SERVERS), "write `none`");
    assert_one_error(read(OPENSTACK, "loadBalancer: {provider: none, flavor: small}", SERVERS), "no load balancers");
}
