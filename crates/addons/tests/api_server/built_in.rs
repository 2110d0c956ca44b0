use keelyard_addons::Addon;
use keelyard_model::{Blueprint, Site, UserObjects};
use keelyard_spec::{Context, SourceFile};

use crate::LONG;
use crate::server::Server;

/// Calico's release files are its makers', and need a download, so only keelyard's own objects are taken.
fn built_in(cni: &str) -> Vec<Addon> {
    let text = format!("{{name: demo, network: {{cni: {cni}}}, addons: [{{name: metrics-server}}]}}");
    let parsed =
        keelyard_spec::parse(&SourceFile::new("spec", text), &Context::new("/srv", "/home/ada"), None).unwrap();
    let blueprint = Blueprint::new(&parsed.spec, &parsed.spans, UserObjects::new()).unwrap();
    let addons = blueprint.addons(&Site::placeholder(&parsed.spec)).into_iter();
    addons
        .map(|addon| Addon::from_model(&keelyard_model::Addon { release_files: &[], ..addon }, &[]).unwrap())
        .collect()
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn every_built_in_manifest_passes_strict_validation() {
    let server = Server::start().await;
    let mut unchecked = Vec::new();
    for addon in ["builtin", "flannel", "cilium", "calico"].into_iter().flat_map(built_in) {
        let outcome = server.manager.dry_run(&addon).await.unwrap();
        assert_eq!(outcome.accepted + outcome.unchecked.len(), addon.objects.len());
        unchecked.extend(outcome.unchecked.into_iter().map(|(object, reason)| format!("{}: {reason}", object.kind)));
    }
    assert_eq!(unchecked, ["Installation: its CustomResourceDefinition is not installed"]);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn built_in_add_ons_converge_in_one_apply() {
    let server = Server::start().await;
    for cni in ["builtin", "flannel", "cilium"] {
        let addons = built_in(cni);
        assert_ne!(server.manager.apply(&addons, LONG).await.unwrap(), []);
        assert_eq!(server.manager.apply(&addons, LONG).await.unwrap(), [], "{cni}");
    }
    let last = built_in("cilium");
    server.manager.prune(&last, LONG).await.unwrap();
    assert_eq!(server.manager.plan(&last).await.unwrap().changes, []);
}
