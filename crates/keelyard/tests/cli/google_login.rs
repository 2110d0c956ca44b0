//! Each kind of Google credentials, against a fake of the login and of the APIs on loopback.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use keelyard_testbed::gce::Gce;
use keelyard_testbed::web::{HttpReply, HttpServer};
use serde_json::{Value, json};

use crate::sandbox::{CommandOutput, Sandbox};

const SPEC: &str = "provider: {gce: {project: test-project, region: us-east1, zones: [us-east1-b]}}\n\
                    firewall: {sshAccess: [203.0.113.0/24]}";
const SECRET: &str = "a-secret-credential";

/// Plans with the login that `log_in` sets up from the server's origin. Returns the tokens that reached an API, and
/// the standard error.
fn plan(log_in: impl FnOnce(&mut Command, &Sandbox, &str)) -> (BTreeSet<String>, String) {
    let tokens = Arc::new(Mutex::new(BTreeSet::new()));
    let received = tokens.clone();
    let has_failed = AtomicBool::new(false);
    let server = HttpServer::start(move |request| {
        let bearer = request.header("authorization").and_then(|header| header.strip_prefix("Bearer "));
        let has_secret = String::from_utf8_lossy(&request.body).contains(SECRET);
        let reply = match request.path() {
            "/identity" => return Some(HttpReply::new(200, SECRET)),
            "/identity-later" if !has_failed.swap(true, Ordering::Relaxed) => return Some(HttpReply::new(503, "")),
            "/identity-later" => return Some(HttpReply::new(200, SECRET)),
            "/identity-as-json" if bearer == Some(SECRET) => json!({"value": SECRET}),
            "/computeMetadata/v1/instance/service-accounts/default/token" => {
                let grant = json!({"access_token": "the-machines", "token_type": "Bearer", "expires_in": 3600});
                return Some(HttpReply::new(200, grant.to_string()).with_header("metadata-flavor", "Google"));
            }
            "/token" if has_secret => json!({
                "access_token": "exchanged",
                "issued_token_type": "urn:ietf:params:oauth:token-type:access_token",
                "token_type": "Bearer",
                "expires_in": 3600,
            }),
            "/token" => return Some(HttpReply::new(400, json!({"error": "invalid_grant"}).to_string())),
            path if path.ends_with(":generateAccessToken") && bearer == Some("exchanged") => {
                json!({"accessToken": "impersonated", "expireTime": "2200-01-01T00:00:00Z"})
            }
            _ => {
                received.lock().unwrap().extend(bearer.map(str::to_owned));
                return Some(HttpReply::new(403, ""));
            }
        };
        Some(HttpReply::new(200, reply.to_string()).with_header("content-type", "application/json"))
    });
    let server = server.unwrap();
    let sandbox = Sandbox::with(SPEC);
    let mut command = sandbox.command("plan --only infrastructure -vv");
    command.envs(Gce::env_at(server.origin())).env_remove("GOOGLE_OAUTH_ACCESS_TOKEN");
    log_in(&mut command, &sandbox, server.origin());
    let output = CommandOutput::of(&mut command, b"").exits(1);
    assert!(!output.stderr.contains(SECRET) && !output.stderr.contains("PRIVATE KEY"), "{}", output.stderr);
    let tokens = tokens.lock().unwrap().clone();
    (tokens, output.stderr)
}

/// Plans with the file that `credentials` makes from the server's origin.
fn plan_with(credentials: impl Fn(&str) -> Value) -> (BTreeSet<String>, String) {
    plan(|command, sandbox, origin| {
        sandbox.write("credentials.json", credentials(origin).to_string());
        command.env("GOOGLE_APPLICATION_CREDENTIALS", sandbox.path("credentials.json"));
    })
}

#[track_caller]
fn assert_token(expected: &str, credentials: impl Fn(&str) -> Value) {
    let (tokens, output) = plan_with(credentials);
    assert_eq!(Vec::from_iter(tokens), [expected], "{output}");
}

fn user(origin: &str, refresh_token: &str) -> Value {
    json!({
        "type": "authorized_user",
        "client_id": "id",
        "client_secret": "public",
        "refresh_token": refresh_token,
        "token_uri": format!("{origin}/token"),
    })
}

fn federated(origin: &str) -> Value {
    json!({
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/ci/providers/ci",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{origin}/token"),
        "credential_source": {"url": format!("{origin}/identity")},
    })
}

fn impersonation_url(origin: &str) -> Value {
    json!(format!("{origin}/v1/projects/-/serviceAccounts/ci@test-project.iam.gserviceaccount.com:generateAccessToken"))
}

#[test]
fn a_federated_identity_is_exchanged_for_a_token() {
    assert_token("exchanged", federated);
    assert_token("impersonated", |origin| {
        let mut file = federated(origin);
        file["service_account_impersonation_url"] = impersonation_url(origin);
        file
    });
}

/// As google-github-actions/auth writes it.
#[test]
fn a_federated_identity_may_come_as_json_from_behind_a_header() {
    assert_token("exchanged", |origin| {
        let mut file = federated(origin);
        file["credential_source"] = json!({
            "url": format!("{origin}/identity-as-json"),
            "headers": {"Authorization": format!("Bearer {SECRET}")},
            "format": {"type": "json", "subject_token_field_name": "value"},
        });
        file
    });
}

#[test]
fn a_login_that_meets_a_servers_error_is_retried() {
    assert_token("exchanged", |origin| {
        let mut file = federated(origin);
        file["credential_source"]["url"] = json!(format!("{origin}/identity-later"));
        file
    });
}

#[test]
fn gclouds_own_file_is_found() {
    let (tokens, output) = plan(|_, sandbox, origin| {
        sandbox.write("home/.config/gcloud/application_default_credentials.json", user(origin, SECRET).to_string());
    });
    assert_eq!(Vec::from_iter(tokens), ["exchanged"], "{output}");
}

#[test]
fn the_machines_own_account_is_used_unless_that_is_turned_off() {
    let plan_on_machine = |is_off: &str| {
        plan(|command, _, origin| {
            command.env("GCE_METADATA_HOST", origin.trim_start_matches("http://")).env("NO_GCE_CHECK", is_off);
        })
    };
    let (tokens, output) = plan_on_machine("false");
    assert_eq!(Vec::from_iter(tokens), ["the-machines"], "{output}");
    let (tokens, output) = plan_on_machine("true");
    assert!(tokens.is_empty() && output.contains("there are no credentials for Google Cloud"), "{output}");
}

#[test]
fn a_file_that_cannot_be_used_is_named_and_not_quoted() {
    for (file, cause) in [
        (json!(SECRET), "`type` is missing"),
        (json!({"type": "gdch_service_account"}), "`gdch_service_account` are not supported"),
        (json!({"type": "external_account", "client_secret": SECRET}), "missing field `audience`"),
    ] {
        let (tokens, output) = plan_with(|_| file.clone());
        assert!(tokens.is_empty() && output.contains("credentials.json") && output.contains(cause), "{output}");
    }
}

#[test]
fn a_user_logs_in_and_may_impersonate_an_account() {
    assert_token("exchanged", |origin| user(origin, SECRET));
    assert_token("impersonated", |origin| {
        json!({
            "type": "impersonated_service_account",
            "service_account_impersonation_url": impersonation_url(origin),
            "source_credentials": user(origin, SECRET),
        })
    });
}

#[test]
fn a_service_accounts_key_signs_its_own_token() {
    let key = KeyPair::generate(KeySize::Rsa2048).unwrap();
    let key = pem::encode(&pem::Pem::new("PRIVATE KEY", key.as_der().unwrap().as_ref()));
    let (tokens, output) = plan_with(|_| {
        json!({
            "type": "service_account",
            "project_id": "test-project",
            "client_email": "ci@test-project.iam.gserviceaccount.com",
            "private_key_id": "1",
            "private_key": key,
        })
    });
    assert_eq!(Vec::from_iter(tokens.iter().map(|token| token.split('.').count())), [3], "{output}");
}

#[test]
fn a_login_that_is_refused_says_how_to_log_in() {
    let (tokens, output) = plan_with(|origin| user(origin, "expired"));
    assert!(
        tokens.is_empty() && output.contains("invalid_grant") && output.contains("application-default login"),
        "{output}"
    );
    assert!(output.matches("invalid_grant").count() == 1 && !output.contains("future attempts"), "{output}");
}
