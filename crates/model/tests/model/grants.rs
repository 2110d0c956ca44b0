use keelyard_model::cloud::{
    CloudNames, CloudPermissions, Grant, Principal, autoscaler_env, autoscaler_tags, gcs_condition, issuers,
};
use keelyard_spec::Role;
use serde_json::json;

use crate::clouds::with_user_addon;
use crate::support::{blueprint, parsed};
use crate::{AWS, EVERY_AWS_ADDON, GCE, IRSA, OPENSTACK, assert_contains, assert_refused, workload};

const ID: &str = "0123456789ab";
const CONTROL_PLANE: Principal = Principal::Machines(Role::ControlPlane);

/// Every grant except those for image pulls, which all machines have.
fn grants(spec: &str) -> Vec<Grant> {
    blueprint(spec).grants(ID).into_iter().filter(|grant| grant.name != "image-pulls").collect()
}

#[test]
fn every_node_may_pull_from_the_clouds_registry_and_workers_may_do_nothing_else() {
    let ecr = [
        "ecr:BatchCheckLayerAvailability",
        "ecr:BatchGetImage",
        "ecr:GetAuthorizationToken",
        "ecr:GetDownloadUrlForLayer",
    ];
    let held = |spec: &str, role| {
        let all = blueprint(spec).grants(ID).into_iter().filter(|grant| grant.principal == Principal::Machines(role));
        Vec::from_iter(all.flat_map(|grant| grant.permissions.actions()))
    };
    for (spec, switch, actions) in
        [(AWS, "ecr", &ecr[..]), (GCE, "artifactRegistry", &["artifactregistry.repositories.downloadArtifacts"])]
    {
        assert_eq!(held(spec, Role::Worker), actions);
        assert_contains(json!(held(spec, Role::ControlPlane)), actions);
        let rows = blueprint(spec).explain_credentials();
        assert_eq!(rows.iter().find(|row| row.owner == "kubelet").unwrap().permissions, actions);
        assert!(held(&spec.replace("region:", &format!("{switch}: false, region:")), Role::Worker).is_empty());
    }
}

#[test]
fn kms_keys_are_used_only_through_ebs_and_s3() {
    let mut conditions = Vec::new();
    for grant in grants(&format!("{AWS}state: s3://bucket")) {
        let CloudPermissions::Iam(document) = grant.permissions else { panic!("{} is no policy", grant.name) };
        let statements = document["Statement"].as_array().unwrap().iter();
        let of_kms = statements.filter(|statement| statement["Action"].to_string().contains("kms:"));
        conditions.extend(of_kms.map(|statement| json!([grant.name, statement["Condition"]])));
    }
    let expected = json!([
        ["backups", {"StringLike": {"kms:ViaService": "s3.*.amazonaws.com"}}],
        ["ebs-csi", {"StringLike": {"kms:ViaService": "ec2.eu-west-1.amazonaws.com"}}],
        ["ebs-csi", {"Bool": {"kms:GrantIsForAWSResource": "true"}}],
    ]);
    assert_eq!(json!(conditions), expected);
}

#[test]
fn irsa_moves_each_add_ons_permissions_from_the_control_plane_to_its_account() {
    let [shared, apart] = [AWS, IRSA].map(|provider| grants(&format!("{provider}{EVERY_AWS_ADDON}")));
    assert!(shared.len() == 6 && shared.iter().all(|grant| grant.principal == CONTROL_PLANE));
    for (before, after) in shared.iter().zip(&apart) {
        let subjects = vec![format!("system:serviceaccount:kube-system:{}", before.name)];
        let own = Principal::ServiceAccounts { addon: before.name.clone(), subjects };
        assert_eq!(after.principal, if before.name == "join" { CONTROL_PLANE } else { own });
        assert_eq!(after.permissions, before.permissions);
    }
    assert!(grants(GCE).iter().all(|grant| grant.principal == CONTROL_PLANE) && grants(OPENSTACK).is_empty());
}

#[test]
fn nothing_is_deleted_or_changed_without_the_clusters_tag() {
    for grant in grants(&format!("{AWS}{EVERY_AWS_ADDON}")) {
        let CloudPermissions::Iam(document) = grant.permissions else { panic!("{} is no policy", grant.name) };
        for statement in document["Statement"].as_array().unwrap() {
            let verbs = [":Delete", ":Modify", ":Terminate", ":Authorize", ":Attach", ":Detach", ":SetDesired"];
            if verbs.iter().any(|verb| statement["Action"].to_string().contains(verb)) {
                assert_contains(json!([statement["Condition"], statement["Resource"]]), &[ID]);
            }
        }
    }
}

#[test]
fn backups_open_only_the_clusters_own_prefix_and_never_its_state() {
    let of =
        |spec: String| grants(&spec).into_iter().find(|grant| grant.name == "backups").map(|grant| grant.permissions);
    let Some(CloudPermissions::Iam(policy)) = of(format!("{AWS}state: s3://bucket/a*b")) else {
        panic!("there is no policy")
    };
    assert_eq!(policy["Statement"][0]["Resource"], "arn:aws:s3:::bucket/a${*}b/_backups/demo-0123456789ab/*");
    assert_eq!(policy["Statement"][1]["Condition"]["StringLike"]["s3:prefix"], "a${*}b/_backups/demo-0123456789ab/*");
    let objects = CloudPermissions::Objects { bucket: "bucket".into(), prefix: "demo-0123456789ab/".into() };
    assert_eq!(of(format!("{GCE}backups: {{to: 'gs://bucket'}}")), Some(objects));
    assert_contains(gcs_condition("b", "\"/"), &[r#"startsWith("projects/_/buckets/b/objects/\"/")"#]);
    assert_eq!([of(AWS.to_owned()), of(format!("{GCE}state: s3://bucket"))], [None, None]);
}

#[test]
fn a_users_permissions_are_granted_checked_and_explained() {
    let objects = workload("Deployment", "dns", "", "serviceAccountName: dns", "");
    let with = |spec, permissions: &str| with_user_addon(spec, &format!("cloudPermissions: [{permissions}]"), &objects);
    let mine = with(IRSA, "'route53:List*'").unwrap();
    let grant = mine.grants(ID).pop().unwrap();
    let subjects = vec!["system:serviceaccount:default:dns".to_owned()];
    assert_eq!(grant.principal, Principal::ServiceAccounts { addon: "mine".into(), subjects });
    assert_contains(json!(mine.explain_credentials().pop()), &["route53:List*", "IRSA", "default:dns"]);
    assert_eq!(
        with(GCE, "dns.changes.create").unwrap().grants(ID).pop().unwrap().permissions.actions(),
        ["dns.changes.create"]
    );

    assert_refused(with(AWS, "dns.changes.create"), &["route53:"]);
    assert_refused(with(GCE, "'s3:GetObject'"), &["dns.changes"]);
    assert_refused(with(OPENSTACK, "any"), &["application credential"]);
    let many: Vec<_> = (0..400).map(|number| format!("'service:LongAction{number}'")).collect();
    assert_refused(with(AWS, &many.join(", ")), &["10240", "irsa"]);
}

#[test]
fn every_add_on_fits_one_role_under_the_longest_name() {
    let mut spec = parsed(&format!("{AWS}{EVERY_AWS_ADDON}state: s3://a-bucket/with-a-prefix")).unwrap();
    spec.spec.name = ["a".repeat(60), "b".repeat(60)].join(".");
    keelyard_model::Blueprint::new(&spec.spec, &spec.spans, Default::default()).unwrap();
}

#[test]
fn aws_accepts_both_issuers_and_irsa_decides_which_signs() {
    let [off, on, other] = [AWS, IRSA, GCE].map(|spec| issuers(blueprint(spec).spec(), ID));
    assert_eq!(on, ["https://keelyard-oidc-0123456789ab.s3.eu-west-1.amazonaws.com", &other[0]]);
    assert_eq!((off, other.len()), (vec![on[1].clone(), on[0].clone()], 1));
}

#[test]
fn the_autoscaler_learns_an_empty_pools_labels_and_taints() {
    let pools = "pools: [{name: c, role: control-plane}, {name: w, arch: arm64, taints: ['gpu=yes:NoSchedule']}]";
    let blueprint = blueprint(&format!("{AWS}{pools}"));
    let plan = &blueprint.pools()[1];
    let pool = &blueprint.spec().pools[1];
    let tags = autoscaler_tags(CloudNames::new(blueprint.spec(), ID), plan, pool);
    let tag = |key: &str| tags[&format!("k8s.io/cluster-autoscaler/{key}")].as_str();
    let keys = ["demo-0123456789ab", "node-template/taint/gpu", "node-template/label/kubernetes.io/arch"];
    assert_eq!(keys.map(tag), ["owned", "yes:NoSchedule", "arm64"]);
    assert_contains(
        autoscaler_env(plan, pool),
        &["arch=arm64;node_labels=keelyard.io/pool=w;node_taints=gpu=yes:NoSchedule"],
    );
}
