use keelyard_testbed::HostSetup;

use super::*;

#[tokio::test]
#[ignore = "needs root and runc"]
async fn all_unsuitable_hosts_are_rejected_at_once() {
    let bed = Testbed::new(5).unwrap();
    let mut test_spec = TestSpec::new(&bed, &[0, 1, 2, 3, 4]);
    bed[0].write("/etc/ssh/sshd_config.d/strict.conf", "AllowTcpForwarding no\n").unwrap();
    bed[0].run("systemctl restart ssh; systemd-run busybox httpd -f -p 6443").unwrap();
    eventually("httpd listens", || bed[0].run("ss -Hltn | grep 6443").is_ok()).await;
    bed[1].small_disk("/opt", 16).unwrap();
    bed[1].run("rm /usr/sbin/nft; ip link add tunnel up type vxlan id 7 dstport 8472").unwrap();
    bed[2].write("/etc/kubernetes/kubelet.conf", "").unwrap();
    bed[2].write("/var/lib/etcd/default/member", "").unwrap();
    bed[3].copy(&bed[2].path("/etc/machine-id"), "/etc/machine-id").unwrap();
    test_spec.spec["pools"][1]["hosts"][2]["criSocket"] = json!("/run/crio/crio.sock");
    test_spec.spec["pools"][1]["hosts"][3]["internalAddress"] = json!("198.19.0.1");

    let error = test_spec.survey_error().await;
    let problems: [&[&str]; 9] = [
        &["host-1", "forbids TCP forwarding"],
        &["host-1", "6443/tcp is in use by busybox", "kube-apiserver"],
        &["host-2", "too full: 16 MiB are free for /opt/keelyard"],
        &["host-2", "`nft` is missing"],
        &["host-2", "8472/udp is in use by the kernel"],
        &["host-3", "another cluster", "/etc/kubernetes/kubelet.conf", "/var/lib/etcd"],
        &["host-4", "same machine id as host-3"],
        &["host-4", "no socket at unix:///run/crio/crio.sock"],
        &["host-5", "198.19.0.1", &format!("it has {}", bed[4].address())],
    ];
    problems.iter().for_each(|fragments| assert_one_line_has(&error, fragments));
    assert_eq!(error.lines().count(), problems.len() + 1, "{error}");
    assert!(bed.iter().all(|host| !host.path("/var/lib/keelyard-node").exists()));
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn a_host_with_its_own_containerd_and_a_second_address_is_accepted() {
    let bed = Testbed::with(&[HostSetup { containerd: true, ..HostSetup::default() }]).unwrap();
    bed[0].run("ip address add 198.19.0.1/24 dev eth0").unwrap();
    let mut test_spec = TestSpec::new(&bed, &[0]);
    test_spec.spec["pools"][0]["hosts"][0]["internalAddress"] = json!("198.19.0.1");
    test_spec.spec["kubernetes"] = json!({"source": "packages"});
    let provider = test_spec.provider();
    let survey = provider.survey().await.unwrap();
    assert_eq!((survey.node_endpoints[0].address, survey.warnings), ([198, 19, 0, 1].into(), Vec::new()));
    assert_eq!(provider.api_endpoint(&survey.node_endpoints[0]), Some(bed[0].address().to_string()));
    assert_eq!(provider.extra_api_names(&survey.node_endpoints[0]), [bed[0].address().to_string()]);

    bed[0].run("systemd-run systemd-socket-activate --listen /run/cri-dockerd.sock true").unwrap();
    eventually("the second runtime listens", || bed[0].run("ss -Hlx | grep cri-dockerd").is_ok()).await;
    assert_one_line_has(
        &test_spec.survey_error().await,
        &["several container runtimes", "containerd.sock", "cri-dockerd.sock"],
    );
}

#[tokio::test]
#[ignore = "needs root and runc"]
async fn problems_that_only_show_later_get_a_warning() {
    let bed = Testbed::with(&[HostSetup { containerd: true, ..HostSetup::default() }]).unwrap();
    let script = r#"lists=/lib/modules/$(uname -r); mkdir -p "$lists"
        printf 'kernel/%s.ko\n' nf_tables nf_conntrack veth vxlan bridge br_netfilter >"$lists/modules.builtin"
        printf 'kernel/%s.ko.xz:\n' overlay nft_compat xt_conntrack >"$lists/modules.dep"
        mount -t tmpfs empty /sys/module
        # So that it passes for a machine of its own, which has no swap at present.
        rm -f /run/systemd/container; mount --bind /dev/null /proc/swaps
        echo '/swap.img none swap sw 0 0' >>/etc/fstab
        mkdir -p /run/systemd/generator/swap.target.wants
        ln -s ../dev-zram0.swap /run/systemd/generator/swap.target.wants
        systemd-run --unit zincati sleep infinity"#;
    bed[0].run(script).unwrap();

    let warnings = TestSpec::new(&bed, &[0]).provider().survey().await.unwrap().warnings.join("\n");
    assert_one_line_has(&warnings, &["the kernel modules xt_comment, so", "the package linux-image-"]);
    assert_one_line_has(&warnings, &["swap comes back", "/swap.img out of /etc/fstab", "mask 'dev-zram0.swap'"]);
    assert_one_line_has(&warnings, &["zincati reboots it"]);
    assert_one_line_has(&warnings, &["its own containerd is 1.7.", "recommends 2."]);
}
