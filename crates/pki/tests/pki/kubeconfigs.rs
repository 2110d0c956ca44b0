use keelyard_pki::*;
use serde_json::Value;

use crate::{authority, day};

fn admin(cluster: &str) -> Kubeconfig {
    let ca = authority();
    let client = ca.issue(&CertificateProfile::client("admin", &["admins"]), day(0)).unwrap();
    Kubeconfig::embedded(cluster, "https://127.0.0.1:6443", &ca.cert, "admin", client)
}

const USER_KUBECONFIG: &str = "\
# Mine.
apiVersion: v1
kind: Config
clusters:
  - name: work # The office.
    cluster: {server: 'https://work.example', extensions: [{name: x, extension: {v: 1.30}}]}
  # - name: retired
contexts: []
preferences: {colors: true}
users:
- name: me
  user:
    exec:
      command: login
      args: ['0123', 'no']
";

#[test]
fn any_name_reads_back_as_written() {
    for name in ["demo", "no", "1.30", "a: b\n- c", "#x", "~", "\"'\\", "é\u{85}\u{2028}\u{7f}🙂", "a:"] {
        let config = admin(name);
        assert_eq!(Kubeconfig::parse(&config.render()).unwrap(), config);
        assert_eq!(Kubeconfig::parse(&config.merge(USER_KUBECONFIG).unwrap()).unwrap(), config);
    }
}

#[test]
fn credentials_can_stay_in_files_or_be_absent() {
    for credentials in [
        KubeconfigCredentials::Files { cert: "/a b".into(), key: "/c".into() },
        KubeconfigCredentials::TokenFile("/t".into()),
    ] {
        let config = Kubeconfig::new("c", "https://c", KubeconfigCa::File("/ca.crt".into()), "u", credentials);
        assert_eq!(Kubeconfig::parse(&config.render()).unwrap(), config);
    }
    let public = Kubeconfig { credentials: KubeconfigCredentials::Anonymous, ..admin("") };
    assert_eq!(Kubeconfig::parse(&public.render()).unwrap().embedded_ca(), public.embedded_ca());
    assert!(!public.render().contains("user"));
}

#[test]
fn a_merge_keeps_the_other_lines_and_replaces_only_its_own_entries() {
    let first = admin("demo").merge(USER_KUBECONFIG).unwrap();
    let first = first.replace("    user: admin\n", "    user: admin\n    namespace: mine\n");
    let config = admin("demo");
    let second = config.merge(&first).unwrap();
    for line in USER_KUBECONFIG.lines().filter(|line| *line != "contexts: []").chain(["    namespace: mine"]) {
        assert!(second.lines().any(|kept| kept == line), "{line} is lost");
    }
    assert_eq!(second.lines().count(), first.lines().count());
    assert_eq!(Kubeconfig::parse(&second).unwrap(), config);
    assert_eq!(config.merge(&second).unwrap(), second);
}

#[test]
fn a_merge_takes_empty_files_and_other_layouts() {
    let config = admin("demo");
    for text in ["", "# Nothing.\n", "---\n", "{}", "clusters: null\n", "\u{feff}kind: Config\r\nusers: []\r\n"] {
        assert_eq!(Kubeconfig::parse(&config.merge(text).unwrap()).unwrap(), config, "{text:?}");
    }
    let values = |text: &str| serde_saphyr::from_str::<Value>(text).unwrap();
    let from_json = config.merge(&values(USER_KUBECONFIG).to_string()).unwrap();
    assert_eq!(values(&from_json), values(&config.merge(USER_KUBECONFIG).unwrap()));
}

#[test]
fn a_merge_refuses_what_it_cannot_read_and_quotes_none_of_it() {
    for text in ["users: [{token: hunter2", "hunter2", "users: hunter2", "kind: Pod", "a: hunter2\n---\nb: 1\n"] {
        let error = format!("{:#}", admin("demo").merge(text).unwrap_err());
        assert!(error.contains("kubeconfig") && !error.contains("hunter2"), "{error}");
    }
}
