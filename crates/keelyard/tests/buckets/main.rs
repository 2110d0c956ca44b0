//! State in buckets: on moto's S3, and on a fake of Cloud Storage.
#![allow(clippy::unwrap_used)]

#[path = "../harness/chapters.rs"]
mod chapters;
mod cloud_storage;
mod command_line;
mod locking;
#[allow(dead_code, reason = "this test binary uses a part of it")]
#[path = "../cli/sandbox.rs"]
mod sandbox;
mod service;

use keelyard_testbed::moto::Moto;

use self::chapters::Chapters;
use self::service::{BUCKET, Service};

#[test]
fn on_cloud_storage() {
    let server = cloud_storage::start();
    let service = Service::new("gs", server.origin());
    let chapters = Chapters::default();
    locking::all(&service, &chapters);
    command_line::all(&service, &chapters);
}

#[test]
fn on_cloud_storage_with_a_federated_login() {
    let server = cloud_storage::start();
    command_line::federated_google_login(&Service::new("gs", server.origin()));
}

#[test]
#[ignore = "needs moto_server on PATH"]
fn on_s3() {
    let moto = Moto::start().unwrap();
    moto.create_bucket(BUCKET).unwrap();
    let service = Service::new("s3", moto.url());
    let chapters = Chapters::default();
    locking::all(&service, &chapters);
    command_line::all(&service, &chapters);
    service.chapter(&chapters, "credentials", || command_line::aws_credentials(&service));
}
