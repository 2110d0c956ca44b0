//! The user's IAM policies, for machines and for service accounts.

use keelyard_model::cloud::{CloudNames, CloudPermissions, Grant, Principal, fact};
use keelyard_model::{BlueprintOptions, ClusterFacts};
use keelyard_spec::Role;
use serde_json::{Value, json};

use crate::addons::{addons, find};
use crate::clouds::with_user_addon;
use crate::support::{blueprint, build};
use crate::{AWS, IRSA, assert_contains, assert_refused, workload};

const ID: &str = "000000000000";
const ARN: &str = "arn:aws:iam::aws:policy/ReadOnlyAccess";
const POLICY: &str = "[{Effect: Allow, Action: 's3:PutObject', Resource: 'arn:aws:s3:::uploads/*'}, \
                      {Effect: Deny, Action: 's3:DeleteObject', Resource: '*'}]";

/// Each account is `namespace/name`.
fn with_roles(accounts: &[&str], policies: &str) -> String {
    let entry = |account: &&str| format!("{{namespace: {}, {policies}}}", account.replace('/', ", name: "));
    let entries = Vec::from_iter(accounts.iter().map(entry)).join(", ");
    IRSA.replace("irsa: true", &format!("irsa: true, serviceAccountRoles: [{entries}]"))
}

fn with_managed(accounts: &[&str]) -> String {
    with_roles(accounts, &format!("policyARNs: '{ARN}'"))
}

fn grants_for(spec: &str, purpose: &str) -> Vec<Grant> {
    blueprint(spec).grants(ID).into_iter().filter(|grant| grant.purpose.contains(purpose)).collect()
}

#[test]
fn a_service_account_gets_a_role_with_the_users_policies_and_the_webhook_names_that_role() {
    let spec = with_roles(&["shop/uploader"], &format!("policyARNs: '{ARN}', policy: {POLICY}"));
    let [inline, managed] = &grants_for(&spec, "shop/uploader")[..] else { panic!("expected two grants") };
    let Principal::ServiceAccounts { addon, subjects } = &inline.principal else { panic!("machines hold it") };
    assert_eq!(subjects, &["system:serviceaccount:shop:uploader"]);
    assert_eq!(
        (&managed.principal, &managed.permissions),
        (&inline.principal, &CloudPermissions::Managed(ARN.to_owned()))
    );
    assert_eq!(blueprint(&spec).explain_credentials().pop().unwrap().permissions, ["s3:PutObject", ARN]);

    let all =
        addons(&spec, |facts| drop(facts.cloud.values.insert(fact::ACCOUNT.to_owned(), "123456789012".to_owned())));
    let config = find(&all, "ConfigMap", "pod-identity-webhook")["data"]["config"].take();
    let config: Value = serde_json::from_str(config.as_str().unwrap()).unwrap();
    let arn = format!("arn:aws:iam::123456789012:role/{}", CloudNames { cluster: "demo", id: ID }.addon_role(addon));
    let entry = json!({"RoleARN": arn, "Audience": "sts.amazonaws.com", "UseRegionalSTS": true});
    assert_eq!(config, json!({"shop/uploader": entry}));
    assert!(!find(&all, "Deployment", "pod-identity-webhook").to_string().contains("AWS_ROLE_ARN"));
}

#[test]
fn the_webhook_is_there_only_for_roles_and_gets_a_certificate() {
    let with = blueprint(&with_managed(&["shop/uploader"]));
    assert_eq!(Vec::from_iter(with.addons_with_webhooks()), ["pod-identity-webhook"]);
    let without = blueprint(IRSA);
    assert!(
        without
            .addons(&ClusterFacts::placeholder(without.spec()))
            .iter()
            .all(|addon| addon.name != "pod-identity-webhook")
    );
}

#[test]
fn accounts_that_read_alike_get_roles_of_their_own() {
    let long = format!("a/{}", "b".repeat(63));
    let accounts = ["a-b/c", "a/b-c", "a/b.c", &format!("{long}.x"), &format!("{long}.y")];
    let names = CloudNames { cluster: "demo", id: ID };
    let mut roles = std::collections::BTreeSet::new();
    for grant in grants_for(&with_managed(&accounts), "/") {
        let Principal::ServiceAccounts { addon, .. } = grant.principal else { panic!("machines hold it") };
        roles.insert(names.addon_role(&addon));
    }
    assert!(roles.len() == accounts.len() && roles.iter().all(|role| role.len() <= 64), "{roles:?}");
}

#[test]
fn a_role_that_could_not_work_is_refused() {
    let check = |spec: &str| build(spec, None, BlueprintOptions::default());
    assert_refused(check(&with_managed(&["kube-system/coredns"])), &["keelyard's add-on coredns"]);

    let objects = workload("Deployment", "dns", "", "serviceAccountName: dns", "");
    let spec = with_managed(&["default/dns"]);
    assert_refused(with_user_addon(&spec, "needsCloudCredentials: true", &objects), &["has a role already"]);
    with_user_addon(&spec, "needsCloudCredentials: false", &objects).unwrap();

    let many = Vec::from_iter((0..600).map(|number| format!("'service:LongAction{number}'"))).join(", ");
    let large = format!("policy: [{{Effect: Allow, Action: [{many}], Resource: '*'}}]");
    assert_refused(check(&with_roles(&["shop/uploader"], &large)), &["shop/uploader", "10240", "policyARNs"]);
}

#[test]
fn extra_policies_go_to_their_machines_under_names_that_outlast_a_reordering() {
    let other = "arn:aws:iam::123456789012:policy/logs";
    let named = |first: &str, second: &str| {
        let field = format!("extraPolicies: {{workers: {{policyARNs: ['{first}', '{second}'], policy: {POLICY}}}}}");
        let spec = AWS.replace("region:", &format!("{field}, region:"));
        assert_contains(json!(blueprint(&spec).explain_credentials()), &["extraPolicies of worker machines", other]);
        let mut grants = grants_for(&spec, "extraPolicies");
        grants.sort_by_key(|grant| grant.name.clone());
        grants
    };
    let grants = named(ARN, other);
    assert!(grants.len() == 3 && grants.iter().all(|grant| grant.principal == Principal::Machines(Role::Worker)));
    assert_eq!(named(other, ARN), grants);
}

#[test]
fn an_add_on_that_uses_a_role_waits_for_the_webhook() {
    let dependencies = |objects: &str| {
        let blueprint = with_user_addon(&with_managed(&["default/uploader"]), "", objects).unwrap();
        blueprint.addons(&ClusterFacts::placeholder(blueprint.spec())).pop().unwrap().depends_on
    };
    let pod = |account: &str| {
        let spec = format!("spec: {{serviceAccountName: {account}, containers: [{{name: web, image: web}}]}}");
        crate::object("v1", "Pod", "web", &spec)
    };
    assert_eq!(dependencies(&pod("uploader")), ["pod-identity-webhook"]);
    assert_eq!(dependencies(&crate::object("v1", "ServiceAccount", "uploader", "")), ["pod-identity-webhook"]);
    assert!(dependencies(&pod("other")).is_empty());
}
