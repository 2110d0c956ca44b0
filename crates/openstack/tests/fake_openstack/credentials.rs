//! The add-ons' application credential.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use keelyard_cloud::Cloud;
use keelyard_model::cloud::secret;
use keelyard_pki::{Authority, CertificateProfile};
use serde_json::json;

use crate::cluster::{Cluster, assert_mentions, fatal};

const CREDENTIALS: &str = "identity/application_credentials";
const GIVEN_ID: &str = "KEELYARD_OPENSTACK_ADDON_CREDENTIAL_ID";
const GIVEN_SECRET: &str = "KEELYARD_OPENSTACK_ADDON_CREDENTIAL_SECRET";

async fn issue(cluster: &Cluster) -> BTreeMap<String, String> {
    let mut secrets = BTreeMap::new();
    cluster.provider().issue_secrets(&mut secrets).await.unwrap();
    secrets
}

fn log_in_with_a_restricted_credential(cluster: &mut Cluster) {
    cluster.cloud.add(CREDENTIALS, json!({"id": "login", "secret": "s", "parent": "first"}));
    cluster.variables.insert("OS_APPLICATION_CREDENTIAL_ID", "login".to_owned());
    cluster.variables.insert("OS_APPLICATION_CREDENTIAL_SECRET", "s".to_owned());
}

#[tokio::test]
async fn a_restricted_login_is_refused_at_plan_unless_the_addons_have_a_credential() {
    let mut cluster = Cluster::new();
    let issued = issue(&cluster).await;
    log_in_with_a_restricted_credential(&mut cluster);
    cluster.provider().check_secrets(&issued).await.unwrap();

    let error = fatal(cluster.provider().check_secrets(&BTreeMap::new()).await);
    assert!(error.contains(GIVEN_ID) && error.contains(GIVEN_SECRET), "{error}");
    cluster.cloud.state().items(CREDENTIALS).remove(0);
    assert_eq!(fatal(cluster.provider().check_secrets(&issued).await), error);

    cluster.cloud.add(CREDENTIALS, json!({"id": "mine", "secret": "given", "parent": "first"}));
    cluster.variables.extend([(GIVEN_ID, "mine".to_owned()), (GIVEN_SECRET, "given".to_owned())]);
    cluster.provider().check_secrets(&BTreeMap::new()).await.unwrap();
    assert_eq!(Vec::from_iter(issue(&cluster).await.into_values()), ["mine", "given"]);
}

#[tokio::test]
async fn a_login_that_may_not_create_a_credential_is_told_what_to_do() {
    let cluster = Cluster::new();
    cluster.cloud.state().failures.insert("POST identity/users", 403);
    let error = fatal(cluster.provider().issue_secrets(&mut BTreeMap::new()).await);
    assert!(error.contains(GIVEN_ID), "{error}");
}

#[tokio::test]
async fn a_credential_that_outlives_another_users_delete_is_named() {
    let mut cluster = Cluster::new();
    let secrets = issue(&cluster).await;
    cluster.variables.insert("OS_USERNAME", "second".to_owned());
    let warnings = cluster.provider().revoke_secrets(&secrets).await.unwrap();
    assert_mentions(&warnings, &format!("credential {} is still valid", secrets[secret::CREDENTIAL_ID]));

    cluster.variables.insert("OS_USERNAME", "first".to_owned());
    assert_eq!(cluster.provider().revoke_secrets(&secrets).await.unwrap(), [""; 0]);
    assert!(cluster.cloud.all(CREDENTIALS).is_empty());
}

#[tokio::test]
async fn the_credential_has_only_the_roles_that_the_addons_need() {
    let cluster = Cluster::new();
    cluster.cloud.state().roles = vec!["admin", "Member", "creator"];
    issue(&cluster).await;
    assert_eq!(cluster.cloud.only(CREDENTIALS)["roles"], json!([{"name": "Member"}, {"name": "creator"}]));

    cluster.cloud.state().roles = vec!["admin", "_member_"];
    let warnings = cluster.provider().check_secrets(&BTreeMap::new()).await.unwrap();
    assert_mentions(&warnings, "gets all of its roles (admin, _member_)");
}

#[tokio::test]
async fn the_addons_get_the_client_certificate() {
    let now = jiff::Timestamp::now();
    let profile = CertificateProfile::server("operator", Vec::new(), vec![Ipv4Addr::LOCALHOST.into()]);
    let pair = Authority::generate("private", now).unwrap().issue(&profile, now).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let mut cluster = Cluster::new();
    for (variable, content) in [("OS_CERT", &pair.cert), ("OS_KEY", &pair.key)] {
        let path = directory.path().join(variable);
        fs_err::write(&path, content).unwrap();
        cluster.variables.insert(variable, path.display().to_string());
    }
    let secrets = issue(&cluster).await;
    assert_eq!((&secrets[secret::CLIENT_CERT], &secrets[secret::CLIENT_KEY]), (&pair.cert, &pair.key));
    assert_mentions(&cluster.inventory().await.warnings, "the add-ons get the client certificate");
}
