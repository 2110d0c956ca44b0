use std::collections::BTreeSet;
use std::sync::Arc;

use keelyard_bundle::{BundleRequest, CNI_PLUGINS, Cache, RUNTIME_FILES};
use keelyard_spec::release::CoreImage;
use keelyard_spec::{Arch, BundleSource, Version};

use crate::mirror::{Mirror, release};
use crate::support::{OpenedImage, Recorder, assert_refused, content, empty_cache, no_progress, overwrite};

#[tokio::test]
async fn each_architecture_gets_its_own_files_and_images() {
    let (_dir, cache) = empty_cache();
    let mirror = Mirror::start();
    for arch in Arch::ALL {
        let bundle = cache.fetch(&mirror.request(*arch), no_progress()).await.unwrap();
        assert_eq!(bundle.files.len(), 10);
        for name in ["kubelet", "kubectl"].into_iter().chain(RUNTIME_FILES).chain(CNI_PLUGINS) {
            assert_eq!(content(bundle.file(name).unwrap()), format!("{name} for {arch}").as_bytes());
        }
        assert_eq!(Vec::from_iter(bundle.images.iter().map(|image| image.part)), CoreImage::ALL.map(Some));
        for (image, part) in bundle.images.iter().zip(CoreImage::ALL) {
            assert_eq!(image.reference, release().image(part));
            let opened = OpenedImage::new(image);
            assert_eq!(
                (opened.config()["architecture"].as_str(), opened.layers().len()),
                (Some(&*arch.to_string()), 2)
            );
        }
    }
}

#[tokio::test]
async fn a_full_cache_needs_no_network_whatever_the_mirrors() {
    let (_dir, cache) = empty_cache();
    let mirror = Mirror::start();
    let recorder = Recorder::default();
    let request = mirror.request(Arch::Amd64);
    assert_eq!(cache.cached(&request), None);
    let bundle = cache.fetch(&request, no_progress()).await.unwrap();
    mirror.server.take_requests();
    assert_eq!(cache.fetch(&request, Arc::new(recorder.clone())).await.unwrap(), bundle);
    assert_eq!(cache.cached(&BundleRequest::new(request.source, request.version, request.arch)), Some(bundle));
    assert_eq!((mirror.server.take_requests().len(), recorder.0.lock().unwrap().len()), (0, 0));
}

#[tokio::test]
async fn fetch_repairs_missing_and_short_blobs_and_verify_changed_ones() {
    let (_dir, cache) = empty_cache();
    let mirror = Mirror::start();
    let request = mirror.request(Arch::Amd64);
    let bundle = cache.fetch(&request, no_progress()).await.unwrap();
    let [kubelet, kubectl, runc] = ["kubelet", "kubectl", "runc"].map(|name| bundle.file(name).unwrap());
    std::fs::remove_file(&kubelet.path).unwrap();
    overwrite(kubectl, b"short");
    overwrite(runc, b"RUNC FOR AMD64");
    mirror.server.take_requests();

    assert_eq!(cache.fetch(&request, no_progress()).await.unwrap(), bundle);
    assert_eq!(mirror.server.take_requests().len(), 4, "two files and their checksums");
    assert_eq!([kubelet, kubectl].map(content), [b"kubelet for amd64", b"kubectl for amd64"]);
    assert_eq!(cache.verify(&request, no_progress()).await.unwrap(), bundle);
    assert_eq!(content(runc), b"runc for amd64");
}

#[tokio::test]
async fn concurrent_fetches_share_each_file() {
    let (_dir, cache) = empty_cache();
    let mirror = Mirror::start();
    let caches = [(); 3].map(|()| Cache::open(cache.dir()).unwrap());
    let request = mirror.request(Arch::Amd64);
    let bundles =
        futures::future::try_join_all(caches.iter().map(|cache| cache.fetch(&request, no_progress()))).await.unwrap();
    assert!(bundles.iter().all(|bundle| *bundle == bundles[0]));
    let requests = mirror.server.take_requests();
    assert_eq!(requests.len(), BTreeSet::from_iter(&requests).len(), "{requests:#?}");
}

#[tokio::test]
async fn corruption_is_refused_wherever_it_is() {
    let pause = "/v2/copy/pause";
    let parts = [".tar.gz", "runc.amd64", "/manifests/3", "/manifests/sha256", "/blobs/"];
    for part in parts.map(|part| if part.starts_with('/') { format!("{pause}{part}") } else { part.to_owned() }) {
        let (_dir, cache) = empty_cache();
        let mirror = Mirror::start();
        mirror.server.corrupt(&part);
        assert_refused(cache.fetch(&mirror.request(Arch::Amd64), no_progress()).await, "the download is corrupt");
        assert_eq!(cache.cached(&mirror.request(Arch::Amd64)), None);
    }
}

#[tokio::test]
async fn a_corrupt_layer_is_refused() {
    let (_dir, cache) = empty_cache();
    let mirror = Mirror::start();
    let layer = mirror.pushed.iter().rfind(|(path, kind, _)| path.contains("/etcd/") && kind.ends_with("gzip"));
    mirror.server.corrupt(&layer.unwrap().0);
    assert_refused(cache.fetch(&mirror.request(Arch::Amd64), no_progress()).await, "the download is corrupt");
}

#[tokio::test]
async fn a_registry_gets_the_token_that_it_asks_for() {
    let (_dir, cache) = empty_cache();
    let mirror = Mirror::start();
    mirror.server.state().login = Some("me:p@ss");
    let with_login = |login: &str| {
        let mut request = mirror.request(Arch::Amd64);
        request.mirrors.images = request.mirrors.images.map(|url| url.replace("//", &format!("//{login}@")));
        request
    };
    let message = assert_refused(cache.fetch(&with_login("me:hunter2"), no_progress()).await, "401");
    assert!(!message.contains("hunter2"), "{message}");
    assert_eq!(cache.fetch(&with_login("me:p%40ss"), no_progress()).await.unwrap().images.len(), 8);
}

#[tokio::test]
async fn extra_images_keep_the_digest_that_pods_name() {
    let (_dir, cache) = empty_cache();
    let mut mirror = Mirror::start();
    let index = mirror.add_image("team/pinned", "1", Arch::ALL, false);
    mirror.add_image("team/single", "2", &[Arch::Amd64], true);
    let extra_images =
        vec![format!("quay.example/team/pinned:1@{index}"), "team/single:2".into(), "team/single:2".into()];
    let request = |arch| BundleRequest { extra_images: extra_images.clone(), ..mirror.request(arch) };

    let bundle = cache.fetch(&request(Arch::Amd64), no_progress()).await.unwrap();
    let [pinned, single] = &bundle.images[8..] else { panic!("{:#?}", bundle.images) };
    assert_eq!(pinned.reference, format!("quay.example/team/pinned@{index}"));
    assert_eq!(OpenedImage::new(pinned).top["digest"], index);
    assert_eq!((single.reference.as_str(), single.part), ("docker.io/team/single:2", None));
    assert!(mirror.server.take_requests().contains(&("/v2/copy/team/single/manifests/2?ns=docker.io".into(), 0)));
    assert_refused(cache.fetch(&request(Arch::Arm64), no_progress()).await, "it is for linux/amd64, not linux/arm64");
}

#[tokio::test]
async fn what_a_source_lacks_is_refused_before_anything_is_created() {
    let (_dir, cache) = empty_cache();
    let fetch = async |patch, arch| {
        cache.fetch(&BundleRequest::new(BundleSource::Packages, Version::new(1, 34, patch), arch), no_progress()).await
    };
    assert_refused(fetch(99, Arch::Amd64).await, "it has 1.31.4");
    assert_refused(fetch(3, Arch::Arm64).await, "use source upstream");
    assert!(!cache.dir().exists());
}
