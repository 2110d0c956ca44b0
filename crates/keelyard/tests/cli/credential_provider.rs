//! `keelyard-node credential-provider`, run as its settings tell kubelet to, against fakes on loopback.

use std::process::Command;

use keelyard_model::node_files::credential_provider::CloudRegistry;
use keelyard_testbed::web::{HttpReply, HttpRequest, HttpServer};
use serde_json::{Value, from_value, json};

use crate::sandbox::CommandOutput;

const ECR: &str = "123456789012.dkr.ecr.eu-west-3.amazonaws.com";

fn request_login(registry: CloudRegistry, cloud: &HttpServer, host: &str) -> CommandOutput {
    let provider = &registry.kubelet_config()["providers"][0];
    let mut command = Command::new(env!("CARGO_BIN_EXE_keelyard-node"));
    command.args(from_value::<Vec<String>>(provider["args"].clone()).unwrap()).env_clear();
    command.env("AWS_ENDPOINT_URL", cloud.origin()).env("AWS_EC2_METADATA_SERVICE_ENDPOINT", cloud.origin());
    command.env("GCE_METADATA_HOST", cloud.origin().trim_start_matches("http://"));
    let image = format!("{host}/shop/web");
    let request = json!({"apiVersion": provider["apiVersion"], "kind": "CredentialProviderRequest", "image": image});
    CommandOutput::of(&mut command, request.to_string().as_bytes())
}

/// The metadata service of an instance, and ECR's API.
fn aws(ecr: impl Fn(&HttpRequest) -> HttpReply + Send + Sync + 'static) -> HttpServer {
    let credentials = json!({"AccessKeyId": "ASIAROLE", "SecretAccessKey": "secret", "Token": "session"}).to_string();
    let answer = move |request: HttpRequest| match request.path() {
        "/" => Some(ecr(&request)),
        path if path.ends_with("/role") => Some(HttpReply::new(200, credentials.as_str())),
        _ => Some(HttpReply::new(200, "role")),
    };
    HttpServer::start(answer).unwrap()
}

fn cached_seconds(response: &Value) -> u64 {
    response["cacheDuration"].as_str().unwrap().strip_suffix('s').unwrap().parse().unwrap()
}

#[test]
fn an_instances_role_gets_a_login_in_the_registrys_region() {
    let cloud = aws(|request| {
        let signature = request.header("authorization").unwrap_or_default();
        let is_signed = signature.contains("ASIAROLE/") && signature.contains("/eu-west-3/ecr/");
        if !is_signed || !request.header("x-amz-target").unwrap_or_default().ends_with(".GetAuthorizationToken") {
            return HttpReply::new(400, "{}");
        }
        let expiry = jiff::Timestamp::now().as_second() as f64 + 12.0 * 3600.0 + 0.5;
        // "AWS:pass:word"
        let login = json!({"authorizationToken": "QVdTOnBhc3M6d29yZA==", "expiresAt": expiry});
        HttpReply::new(200, json!({"authorizationData": [login]}).to_string())
    });
    let response = request_login(CloudRegistry::Ecr, &cloud, ECR).json();
    assert_eq!(response["kind"], "CredentialProviderResponse");
    assert_eq!(response["auth"], json!({ECR: {"username": "AWS", "password": "pass:word"}}));
    assert!((5 * 3600..=6 * 3600).contains(&cached_seconds(&response)), "{response}");
}

#[test]
fn a_refusal_and_a_host_that_is_not_ecrs_are_named() {
    let cloud = aws(|_| HttpReply::new(400, r#"{"__type": "AccessDeniedException"}"#));
    request_login(CloudRegistry::Ecr, &cloud, ECR).exits(1).says(&["cannot log in to ECR", "AccessDeniedException"]);
    request_login(CloudRegistry::Ecr, &cloud, "registry.example.com")
        .exits(1)
        .says(&["registry.example.com", "not an ECR registry"]);
}

#[test]
fn a_service_accounts_token_is_the_password_for_artifact_registry() {
    let answer = |request: HttpRequest| {
        let is_right =
            request.header("metadata-flavor") == Some("Google") && request.path().ends_with("/default/token");
        is_right.then(|| HttpReply::new(200, json!({"access_token": "token", "expires_in": 600}).to_string()))
    };
    let registry = CloudRegistry::ArtifactRegistry { metadata_address: [127, 0, 0, 1].into() };
    let response = request_login(registry, &HttpServer::start(answer).unwrap(), "europe-docker.pkg.dev").json();
    assert_eq!(
        response["auth"],
        json!({"europe-docker.pkg.dev": {"username": "oauth2accesstoken", "password": "token"}})
    );
    assert_eq!(cached_seconds(&response), 300);
}
