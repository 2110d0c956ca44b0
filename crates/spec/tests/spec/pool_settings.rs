use keelyard_spec::{FileMode, Report, Spec, mask_passwords, parse};
use serde_json::json;

use crate::{AWS, assert_one_error, context, file, spec, workers};

fn read(body: &str, previous: Option<&Spec>) -> Result<Spec, Report> {
    parse(&file(body), &context(), previous).map(|parsed| parsed.spec)
}

#[test]
fn values_get_the_types_that_their_readers_want() {
    let fields = "kubelet: {maxPods: '200', kubeReserved: {cpu: 1}, seccompDefault: yes}, \
                  sysctls: {net.core.somaxconn: 8192, net.ipv4.tcp_rmem: \"1\\t2\\t3\"}, packages: [g++], \
                  files: [{from: a, path: /etc/a, mode: 0755}, {from: b, path: /etc/b}]";
    let spec = spec(&workers(fields));
    let pool = &spec.pools[1];
    assert_eq!(json!(pool.kubelet), json!({"maxPods": 200, "kubeReserved": {"cpu": "1"}, "seccompDefault": true}));
    assert_eq!(json!(pool.sysctls), json!({"net.core.somaxconn": "8192", "net.ipv4.tcp_rmem": "1 2 3"}));
    assert_eq!([pool.files[0].mode, pool.files[1].mode], [FileMode(0o755), FileMode(0o644)]);
    assert_eq!(serde_json::from_value::<Spec>(json!(spec)).unwrap(), spec);
}

#[test]
fn a_setting_that_cannot_work_is_refused_at_its_line() {
    for (fields, expected_text) in [
        ("kubelet: {max-pods: 5}", "did you mean `maxPods`"),
        ("kubelet: {maxPods: many}", "not a whole number"),
        ("kubelet: {staticPodPath: /a}", "keelyard sets this field"),
        ("kubelet: {kubeReserved: {memory: 1GB}}", "a quantity"),
        ("kubelet: {evictionSoft: {memory.available: 1Gi}}", "no grace period"),
        ("count: 200, kubelet: {maxPods: 400}", "too small for 201 nodes"),
        ("sysctls: {../../etc/passwd: 1}", "a sysctl's name"),
        ("sysctls: {net.core.somaxconn: \"1\\nkernel.panic = 1\"}", "line"),
        ("sysctls: {net.ipv4.ip_forward: 0}", "pod network needs"),
        ("sysctls: {vm.overcommit_memory: 2}", "kubelet sets"),
        ("kernelModules: ['--remove']", "a kernel module's name"),
        ("packages: ['curl-']", "a package's name"),
        ("packages: ['jq; reboot']", "a package's name"),
        ("files: [{from: a, path: /var/lib/kubelet/config.yaml}]", "keelyard manages"),
        ("files: [{from: a, path: /etc/keelyard/api-vip.json}]", "keelyard manages"),
        ("kubelet: {imageGCLowThresholdPercent: 90}", "is 85, and must be above"),
        ("files: [{from: a, path: /etc/a, mode: rwx}]", "file mode"),
        ("files: [{from: a, path: /etc/a}, {from: a, path: /etc/a/b}]", "both a file and the directory"),
    ] {
        let report = assert_one_error(read(&workers(fields), None), expected_text);
        assert!(report.to_string().contains("cluster.yaml:2:"), "{report}");
    }
    assert_one_error(read(&format!("{AWS}{}", workers("os: flatcar, packages: [jq]")), None), "read-only");
}

#[test]
fn max_pods_cannot_outgrow_the_ranges_that_nodes_have() {
    let previous = spec(&workers("count: 2"));
    read(&workers("kubelet: {maxPods: 250}"), Some(&previous)).unwrap();
    assert_one_error(read(&workers("kubelet: {maxPods: 251}"), Some(&previous)), "add a pool of another name");
    assert_eq!(spec(&workers("kubelet: {maxPods: 251}")).pod_prefix_length("workers"), 23);
}

#[test]
fn hardening_and_reservations_are_for_new_clusters_and_those_that_ask() {
    let mut stored = json!(spec(""));
    for field in ["hardening", "reserveResources"] {
        assert_eq!(stored["kubernetes"].as_object_mut().unwrap().remove(field), Some(json!(true)));
    }
    let released: Spec = serde_json::from_value(stored).unwrap();
    let kept = read("", Some(&released)).unwrap().kubernetes;
    assert!(!kept.hardening && !kept.reserve_resources);
    let opted_in = read("kubernetes: {hardening: true}", Some(&released)).unwrap();
    let kept = read("", Some(&opted_in)).unwrap().kubernetes;
    assert!(kept.hardening && !kept.reserve_resources);
}

#[test]
fn a_proxys_password_is_neither_stored_nor_shown() {
    let spec = spec("kubernetes: {proxy: {https: 'http://ada:hunter2@proxy:3128/', noProxy: 'a, *.b.example'}}");
    let expected = json!({"https": "http://proxy:3128", "noProxy": ["a", ".b.example"]});
    assert_eq!(json!(spec.kubernetes.proxy), expected);
    assert!(!format!("{spec:?}").contains("hunter2"));
    for url in ["socks5://ada:hunter2@proxy", "http://ada:hunter2@proxy/path", "ada:hunter2@proxy:3128"] {
        let report =
            assert_one_error(read(&format!("kubernetes: {{proxy: {{https: '{url}'}}}}"), None), "not a proxy's URL");
        assert!(!report.to_string().contains("hunter2"), "{report}");
    }
}

#[test]
fn a_proxy_that_is_added_later_stays_out_of_user_data() {
    let with_proxy = format!("{AWS}kubernetes: {{proxy: {{https: 'http://proxy'}}}}");
    let at_first_boot = |previous| read(&with_proxy, previous).unwrap().kubernetes.proxy.unwrap().at_first_boot;
    let without = spec(AWS);
    let with = spec(&with_proxy);
    assert_eq!([None, Some(&without), Some(&with)].map(at_first_boot), [Some(true), Some(false), Some(true)]);
}

#[test]
fn a_setting_that_may_do_harm_gets_a_warning() {
    for (body, expected_text) in [
        (workers("files: [{from: a, path: /etc/fstab}]"), "replaces /etc/fstab"),
        (workers("sysctls: {net.ipv4.neigh.default.gc_thresh3: 8192}"), "this whole machine"),
        ("network: {podCIDRMaskSize: 28}".to_owned(), "has room for 13"),
        (format!("{AWS}kubernetes: {{proxy: {{https: 'http://ada:pw@proxy'}}}}"), "without its login"),
    ] {
        let warnings = parse(&file(&body), &context(), None).unwrap().report.to_string();
        assert!(warnings.contains(expected_text), "{warnings}");
    }
}

#[test]
fn a_login_of_any_form_is_masked() {
    for login in ["hunter2", "ada:hunter 2", "ada:hunter\"2", "corp/ada:hunter2"] {
        let text = format!("http: 'http://{login}@proxy:3128'");
        let masked = mask_passwords(&text);
        assert!(!masked.contains("hunter") && masked.len() == text.len(), "{masked}");
    }
    let no_login = "url: https://files.example.com/shop@1.2/all.yaml";
    assert_eq!(mask_passwords(no_login), no_login);
}
