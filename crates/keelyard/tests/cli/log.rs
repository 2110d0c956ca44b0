//! `-v` and `-vv`, against a fake of each cloud on loopback.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use keelyard_testbed::gce::Gce;
use keelyard_testbed::web::{HttpReply, HttpServer};

use crate::sandbox::{CommandOutput, Sandbox};

const CREDENTIAL: &str = "a-secret-credential";
const IN_REPLY: &str = "a-secret-in-a-reply";
const PASSPHRASE: &str = "a-secret-passphrase";
const ACCESS: &str = "firewall: {sshAccess: [203.0.113.0/24]}";

type Environment = Vec<(String, String)>;

/// Plans against a server that is unavailable once for each request, and then denies it. Asserts that no secret is
/// logged.
fn log_of(flag: &str, spec: &str, environment: fn(&str) -> Environment) -> String {
    let received = Arc::new(Mutex::new(String::new()));
    let recorded = received.clone();
    let seen = Mutex::new(BTreeSet::new());
    let server = HttpServer::start(move |request| {
        let mut recorded = recorded.lock().unwrap();
        // Requests run side by side, and the first refusal ends the command, so each one must be retried before it.
        let is_repeated = !seen.lock().unwrap().insert((request.target.clone(), request.body.clone()));
        let status = if is_repeated { 403 } else { 503 };
        let headers = request.headers.values().map(|value| String::from_utf8_lossy(value.as_bytes()));
        recorded.extend(headers.chain([String::from_utf8_lossy(&request.body)]));
        Some(HttpReply::new(status, "").with_header("set-cookie", IN_REPLY))
    });
    let server = server.unwrap();
    let sandbox = Sandbox::with(spec);
    let mut command = sandbox.command(&format!("plan --only infrastructure {flag}"));
    command.envs(environment(server.origin())).env("KEELYARD_PASSPHRASE", PASSPHRASE).env("RUST_LOG", "trace");
    let output = CommandOutput::of(&mut command, b"").exits(1);

    assert!(received.lock().unwrap().contains(CREDENTIAL), "the credential was never sent: {output:?}");
    assert_eq!(output.stdout, "");
    for secret in [CREDENTIAL, IN_REPLY, PASSPHRASE, "Signature="] {
        assert!(!output.stderr.contains(secret), "{secret} is in:\n{}", output.stderr);
    }
    output.stderr
}

fn pairs(variables: &[(&str, &str)]) -> Environment {
    variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

fn aws(origin: &str) -> Environment {
    pairs(&[
        ("AWS_ENDPOINT_URL", origin),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_REGION", "eu-west-1"),
        ("AWS_ACCESS_KEY_ID", CREDENTIAL),
        ("AWS_SECRET_ACCESS_KEY", CREDENTIAL),
        ("AWS_SESSION_TOKEN", CREDENTIAL),
    ])
}

fn aws_spec() -> String {
    format!("provider: {{aws: {{region: eu-west-1, zones: [eu-west-1a]}}}}\n{ACCESS}")
}

#[track_caller]
fn assert_has(log: &str, parts: &[&str]) {
    assert!(log.lines().any(|line| parts.iter().all(|part| line.contains(part))), "no {parts:?} in:\n{log}");
}

#[test]
fn one_v_shows_retries_and_two_show_requests_too() {
    let quiet = log_of("", &aws_spec(), aws);
    assert!(!quiet.contains("info:") && !quiet.contains("debug:"), "{quiet}");
    let verbose = log_of("--verbose", &aws_spec(), aws);
    assert_has(&verbose, &["info: retrying AWS ", "status 503"]);
    assert!(!verbose.contains("debug:"), "{verbose}");
    assert_has(&log_of("-vv", &aws_spec(), aws), &["debug: AWS ", "POST /: 503 in "]);
}

#[test]
fn a_buckets_requests_are_logged_without_credentials() {
    let log = log_of("-vv", &format!("{}\nstate: s3://states/all", aws_spec()), aws);
    assert_has(&log, &["debug: bucket GET /states", ": 403 in "]);
}

#[test]
fn gces_requests_are_logged_without_the_token() {
    let spec = format!("provider: {{gce: {{project: test-project, region: us-east1, zones: [us-east1-b]}}}}\n{ACCESS}");
    let gce = |origin: &str| [Gce::env_at(origin), pairs(&[("CLOUDSDK_AUTH_ACCESS_TOKEN", CREDENTIAL)])].concat();
    assert_has(&log_of("-vv", &spec, gce), &["debug: GCE ", ": 403 in "]);
}

#[test]
fn openstacks_requests_are_logged_without_the_password() {
    let spec =
        format!("provider: openstack\npools: [{{name: c, role: control-plane, machineType: m, image: i}}]\n{ACCESS}");
    let openstack = |origin: &str| {
        pairs(&[
            ("OS_AUTH_URL", origin),
            ("OS_APPLICATION_CREDENTIAL_ID", "id"),
            ("OS_APPLICATION_CREDENTIAL_SECRET", CREDENTIAL),
        ])
    };
    assert_has(&log_of("-vv", &spec, openstack), &["debug: OpenStack POST ", "/auth/tokens: 403 in "]);
}
