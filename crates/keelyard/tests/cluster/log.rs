//! What `-vv` writes while a real cluster is made and changed.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::Cluster;

pub const REGISTRY_LOGIN: &str = "robot:a-registry-password";
pub const PASSPHRASE: &str = "a-passphrase-for-the-keys";

pub fn shows_calls_and_holds_no_secret(cluster: &Cluster, log: &str) {
    for parts in [["info: node control-1: ", " in "], ["debug: Kubernetes PATCH /apis/apps/v1/", ": 201 in "]] {
        assert!(log.lines().any(|line| parts.iter().all(|part| line.contains(part))), "no {parts:?} in:\n{log}");
    }
    holds_no_secret(cluster, log);
}

pub fn holds_no_secret(cluster: &Cluster, log: &str) {
    assert!(log.contains("debug: "), "{log}");
    let password = REGISTRY_LOGIN.split_once(':').unwrap().1;
    let mut secrets = ["PRIVATE KEY", "AGE-SECRET-KEY", PASSPHRASE, password].map(str::to_owned).to_vec();
    secrets.push(BASE64_STANDARD.encode(REGISTRY_LOGIN));

    let encryption = cluster.on("control-1", "sed -n 's/.*secret: //p' /etc/kubernetes/encryption.yaml");
    secrets.extend(encryption.lines().map(|key| key.trim().trim_matches('"').to_owned()));
    // The second line of a key is random throughout, whatever its type.
    let keys = cluster.on("control-1", "for key in $(find /etc/kubernetes/pki -name '*.key'); do sed -n 3p $key; done");
    assert!(keys.lines().count() >= 4, "the CAs' keys were not found");
    secrets.extend(keys.lines().map(str::to_owned));
    for secret in cluster.get("secrets -n kube-system")["items"].as_array().unwrap() {
        if let Some(token) = secret["data"]["token-secret"].as_str() {
            secrets.push(token.to_owned());
            secrets.push(String::from_utf8(BASE64_STANDARD.decode(token).unwrap()).unwrap());
        }
    }
    for secret in secrets {
        assert!(!log.contains(&secret), "the log holds `{secret}`");
    }
}
