//! Source `upstream` against Debian's docker-registry.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use keelyard_bundle::BundleRequest;
use keelyard_spec::Arch;
use reqwest::blocking::Client;

use crate::mirror::Mirror;
use crate::support::{assert_refused, content, empty_cache, no_progress};

struct Registry(Child);

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start(dir: &std::path::Path) -> (Registry, String) {
    let storage = format!("storage: {{filesystem: {{rootdirectory: {:?}}}}}", dir.join("storage"));
    let config = dir.join("registry.yaml");
    std::fs::write(&config, format!("version: 0.1\nhttp: {{addr: '127.0.0.1:0'}}\n{storage}\n")).unwrap();
    let child =
        Command::new("docker-registry").arg("serve").arg(config).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut registry = Registry(child.expect("install the package docker-registry"));
    let mut log = BufReader::new(registry.0.stderr.take().unwrap()).lines().map_while(Result::ok);
    let address = log.find_map(|line| Some(line.split_once("listening on ")?.1.split_once('"')?.0.to_owned())).unwrap();
    std::thread::spawn(move || log.count());
    (registry, format!("http://{address}"))
}

fn push(url: &str, mirror: &Mirror) {
    let client = Client::builder().no_proxy().build().unwrap();
    for (path, media_type, body) in &mirror.pushed {
        let request = match path.split_once("/blobs/") {
            Some((repository, digest)) => {
                let upload = client.post(format!("{url}{repository}/blobs/uploads/")).send().unwrap();
                client.put(format!("{}&digest={digest}", upload.headers()["location"].to_str().unwrap()))
            }
            None => client.put(format!("{url}{path}")).header("content-type", media_type),
        };
        let response = request.body(body.clone()).send().unwrap();
        assert!(response.status().is_success(), "{path}: {:?}", response.text());
    }
}

#[test]
#[ignore = "needs docker-registry"]
fn a_real_registry_gives_the_same_images_and_its_corruption_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let mirror = Mirror::start();
    let (_registry, url) = start(dir.path());
    push(&url, &mirror);
    let fetch = |request: &BundleRequest| {
        let (_dir, cache) = empty_cache();
        let bundle = futures::executor::block_on(cache.fetch(request, no_progress()))?;
        anyhow::Ok(Vec::from_iter(bundle.images.iter().map(|image| content(&image.archive))))
    };
    let mut request = mirror.request(Arch::Arm64);
    let expected = fetch(&request).unwrap();
    request.mirrors.images = Some(format!("{url}/copy"));
    assert_eq!(fetch(&request).unwrap(), expected);

    let (path, _, body) = mirror.pushed.iter().rfind(|(_, media_type, _)| media_type.ends_with("gzip")).unwrap();
    let digest = path.rsplit(':').next().unwrap();
    let stored = format!("storage/docker/registry/v2/blobs/sha256/{}/{digest}/data", &digest[..2]);
    std::fs::write(dir.path().join(stored), vec![0; body.len()]).unwrap();
    assert_refused(fetch(&request), "the download is corrupt");
}
