//! What a user sees of state in a bucket.

use std::process::{Command, Stdio};
use std::sync::mpsc;

use keelyard_testbed::web::HttpReply;
use serde_json::json;

use crate::chapters::Chapters;
use crate::cloud_storage::IDENTITY;
use crate::sandbox::{CommandOutput, Sandbox};
use crate::service::{Service, error, is_put_of};

/// With `--only infrastructure`, an apply of this spec takes the lock and creates nothing.
const HOSTS: &str = "provider: {hosts: {}}\npools: [{name: all, role: control-plane, hosts: [{address: 127.0.0.1}]}]";
const APPLY: &str = "apply --yes --only infrastructure";

fn command(sandbox: &Sandbox, service: &Service, args: &str) -> Command {
    let mut command = sandbox.command(args);
    command.envs(service.environment());
    command
}

fn run(command: &mut Command) -> CommandOutput {
    CommandOutput::of(command, b"")
}

pub fn all(service: &Service, chapters: &Chapters) {
    service.chapter(chapters, "offline commands", || reading_a_spec_calls_no_bucket(service));
    service.chapter(chapters, "foreign lock", || a_foreign_lock_holds_until_unlock(service));
    service.chapter(chapters, "lock holders", || a_running_holder_is_respected_and_a_killed_one_is_not(service));
    service.chapter(chapters, "bucket errors", || faults_of_the_bucket_are_named(service));
}

fn reading_a_spec_calls_no_bucket(service: &Service) {
    let (sender, calls) = mpsc::channel();
    service.intercept(move |request, pass| sender.send(request.target.clone()).ok().map(|()| pass(request)));
    let sandbox = Sandbox::with(HOSTS);
    for args in ["check", "explain ports", "render spec", "render manifests"] {
        run(&mut command(&sandbox, service, args)).exits(0);
    }
    run(&mut command(&Sandbox::empty(), service, "check")).exits(2).says(&["no cluster.yaml"]);
    assert_eq!(calls.try_recv().ok(), None);
    service.stop_intercepting();
}

fn a_foreign_lock_holds_until_unlock(service: &Service) {
    let sandbox = Sandbox::with(HOSTS);
    let keelyard = |args| run(&mut command(&sandbox, service, args));
    service.write_foreign_lock("demo");
    keelyard(APPLY).exits(1).says(&["ops on far.example", "keelyard unlock"]);
    keelyard("unlock --name demo").exits(0).prints(&["Broke the lock of ops on far.example"]);
    keelyard("unlock").exits(0).prints(&["not locked"]);
    keelyard("status --name demo").exits(2).says(&["there is no cluster demo", &service.url()]);
}

fn a_running_holder_is_respected_and_a_killed_one_is_not(service: &Service) {
    let sandbox = Sandbox::with(HOSTS);
    let (sender, receiver) = mpsc::channel();
    let keelyard = |args| run(&mut command(&sandbox, service, args));
    let (resume, wait) = mpsc::channel::<()>();
    service.intercept(move |request, pass| {
        let reply = pass(request);
        if is_put_of(request, "lock") && sender.send(()).is_ok() {
            let _ = wait.recv();
        }
        Some(reply)
    });
    let mut holder = command(&sandbox, service, APPLY).stdin(Stdio::null()).spawn().unwrap();
    receiver.recv_timeout(std::time::Duration::from_secs(120)).unwrap();
    // After SIGSTOP, the holder is alive but makes no progress.
    rustix::process::kill_process(rustix::process::Pid::from_child(&holder), rustix::process::Signal::STOP).unwrap();
    drop(resume);
    service.stop_intercepting();
    let refusals = [APPLY, "unlock"].map(keelyard);
    holder.kill().unwrap();
    holder.wait().unwrap();
    for refusal in refusals {
        refusal.exits(1).says(&[&format!("pid {}", holder.id()), "still running"]);
    }

    let (sender, taken) = mpsc::channel();
    service.intercept(move |request, pass| sender.send(is_put_of(request, "lock")).ok().map(|()| pass(request)));
    let next = keelyard(APPLY);
    assert!(taken.try_iter().any(|is_taken| is_taken) && !next.stderr.contains("locked"), "{next:?}");
    service.stop_intercepting();
    keelyard("unlock").exits(0).prints(&["not locked"]);
}

fn faults_of_the_bucket_are_named(service: &Service) {
    let sandbox = Sandbox::with(HOSTS);
    let keelyard = |args, state: &str| run(command(&sandbox, service, args).env("KEELYARD_STATE", state));
    let missing = format!("{}://missing", service.scheme);
    for args in ["plan", "list --name demo", "delete --yes"] {
        keelyard(args, &missing).exits(1).says(&[&missing, "the bucket does not exist"]);
    }
    keelyard("plan", &format!("{missing}/a/../b")).exits(2).says(&["cannot hold state"]);

    service.intercept(|_, _| Some(error(403, "SignatureDoesNotMatch")));
    for args in ["plan", "list"] {
        let refused = keelyard(args, &service.url()).exits(1);
        let refused = refused.says(&["The cloud says no (SignatureDoesNotMatch)", "check your", &service.url()]);
        assert!(!refused.stderr.contains("hush"), "{refused:?}");
    }
    service.stop_intercepting();
}

pub fn aws_credentials(service: &Service) {
    let sandbox = Sandbox::empty();
    let list = |profile| {
        let mut command = command(&sandbox, service, "list -o json");
        run(command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY").env("AWS_PROFILE", profile))
    };
    sandbox.write("home/.aws/credentials", "[team]\naws_access_key_id = from-profile\naws_secret_access_key = dummy\n");
    list("other").exits(1).says(&["no AWS credentials", "AWS_PROFILE"]);

    // As S3 does, for a bucket in another region than the user's.
    service.intercept(|request, pass| match request.header("authorization") {
        Some(signed) if signed.contains("=from-profile/") && signed.contains("/eu-north-1/s3/") => Some(pass(request)),
        _ => Some(HttpReply::new(301, "").with_header("x-amz-bucket-region", "eu-north-1")),
    });
    assert_eq!(list("team").json(), json!([]));
    service.stop_intercepting();
}

pub fn federated_google_login(service: &Service) {
    let sandbox = Sandbox::with(HOSTS);
    let credentials = json!({
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/ci/providers/ci",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{}/token", service.origin()),
        "credential_source": {"file": sandbox.path("identity")},
    });
    sandbox.write("credentials.json", credentials.to_string()).write("identity", IDENTITY);
    let keelyard = |args| {
        let mut command = command(&sandbox, service, args);
        command.env("GOOGLE_APPLICATION_CREDENTIALS", sandbox.path("credentials.json"));
        run(command.env_remove("CLOUDSDK_AUTH_ACCESS_TOKEN"))
    };
    service.write_foreign_lock("demo");
    keelyard("unlock").exits(0).prints(&["Broke the lock of ops on far.example"]);
    keelyard("unlock").exits(0).prints(&["not locked"]);
    service.put("_backups/demo-0123456789ab/20260102T030405Z.kybackup", "1");
    keelyard("backup list").exits(0).prints(&["20260102T030405Z"]);

    sandbox.write("identity", "expired-identity");
    let refused = keelyard("list").exits(1).says(&["cannot log in to Google Cloud", "invalid_grant"]);
    assert!(!refused.stderr.contains("expired-identity"), "{refused:?}");
}
