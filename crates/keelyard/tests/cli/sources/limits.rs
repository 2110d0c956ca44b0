use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use keelyard_testbed::charts::ChartRepository;
use serde_json::json;

use crate::sandbox::Sandbox;

/// Checks a spec whose manifest is on a server that replies as `answer` does, and expects `causes` in the error.
#[track_caller]
fn refuses(options: &str, causes: &[&str], answer: impl FnOnce(&mut TcpStream) + Send + 'static) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/app.yaml", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        answer(&mut stream);
    });
    let sandbox = Sandbox::empty();
    sandbox
        .set_addons(json!([{"name": "app", "manifest": url}]))
        .run(&format!("check {options}"))
        .exits(2)
        .says(causes);
    assert!(!sandbox.path("keelyard.lock").exists());
}

#[test]
fn a_download_that_is_too_large_is_cut_off() {
    refuses("", &["larger than 64 MiB"], |stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9000000000\r\n\r\n").unwrap();
    });
    refuses("", &["larger than 64 MiB"], |stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        while stream.write_all(&[b'#'; 1 << 16]).is_ok() {}
    });
}

#[test]
fn a_download_that_is_too_slow_is_given_up() {
    refuses("--timeout 1s", &["longer than 1s"], |stream| _ = std::io::copy(stream, &mut std::io::sink()));
    refuses("--timeout 1s", &["longer than 1s"], |stream| {
        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
        while stream.write_all(b"#").is_ok() {
            std::thread::sleep(Duration::from_millis(20));
        }
    });
}

#[test]
fn a_web_page_is_not_taken_for_a_manifest() {
    refuses("", &["is a web page", "the raw file"], |stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/html\r\n\r\n\n<!DOCTYPE html>").unwrap();
    });
}

#[test]
#[ignore = "needs helm"]
fn a_charts_archive_cannot_write_outside_itself() {
    let sandbox = Sandbox::with_helm();
    let server = ChartRepository::start().unwrap();
    let escaped = sandbox.path("escaped");
    let check_archive_with = |entry: &str| {
        let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        let chart = "{apiVersion: v2, name: shop, version: 1.0.0}";
        for name in ["shop/Chart.yaml", entry] {
            let mut header = tar::Header::new_gnu();
            // The builder itself refuses such a path.
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_size(chart.len() as u64);
            header.set_cksum();
            tar.append(&header, chart.as_bytes()).unwrap();
        }
        let url = server.put("shop.tgz", tar.into_inner().unwrap().finish().unwrap()).unwrap();
        sandbox.set_addons(json!([{"name": "shop", "helm": {"chart": url}}])).run("check")
    };
    check_archive_with(&format!("shop/../../../../../../..{}", escaped.display()))
        .exits(2)
        .says(&["outside the chart"]);
    assert!(!escaped.exists() && !sandbox.path("keelyard.lock").exists());
    check_archive_with("shop/harmless").exits(0);
}
