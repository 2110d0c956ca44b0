use keelyard_spec::{Dns, KubeProxy, parse};
use serde_json::json;

use crate::{assert_one_error, context, file, spec};

const ADOPTED: &str = "network: {dns: none, kubeProxy: kubeadm}\nkubernetes: {encryptSecrets: false}";

#[test]
fn an_adopted_clusters_own_components_stay_when_the_file_omits_them() {
    let previous = spec(ADOPTED);
    assert_eq!((previous.network.dns, previous.network.kube_proxy), (Dns::None, KubeProxy::Kubeadm));
    let reapply = |body: &str| parse(&file(body), &context(), Some(&previous)).map(|parsed| parsed.spec);
    assert_eq!(reapply("").unwrap(), previous);
    assert!(reapply("kubernetes: {encryptSecrets: true}").unwrap().kubernetes.encrypt_secrets);
    assert_one_error(reapply("network: {dns: builtin}"), "network.dns cannot change");
    assert_one_error(reapply("network: {kubeProxy: none}"), "network.kubeProxy cannot change");
}

#[test]
fn the_defaults_are_not_stored() {
    let stored = json!(spec(""));
    assert!(stored["kubernetes"].get("encryptSecrets").is_none());
    assert!(stored["network"].get("dns").is_none() && stored["network"].get("kubeProxy").is_none());
}
