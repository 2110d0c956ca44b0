use super::*;

#[tokio::test]
#[ignore = "needs root and runc"]
async fn a_closed_port_between_hosts_is_named_before_anything_is_changed() {
    let sudo = keelyard_testbed::HostSetup { sudo_user: Some("admin"), ..Default::default() };
    let bed = Testbed::with(&[Default::default(), sudo, Default::default()]).unwrap();
    let test_spec = TestSpec::new(&bed, &[0, 1, 2]);
    let filter = |index: usize, rule: &str| {
        let table = format!("table ip owner {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}");
        bed[index].run(&format!("nft '{table}'")).unwrap();
    };
    let everything = || {
        let script = "find /etc /opt /var/lib /var/tmp -xdev | sort; ss -Hlntu";
        Vec::from_iter(bed.iter().map(|host| host.run(script).unwrap()))
    };
    // A rejection looks like a port on which nothing listens, and a dropped datagram like one that arrived.
    filter(0, &format!("ip saddr {} tcp dport 6443 reject with tcp reset", bed[2].address()));
    filter(1, "udp dport 8472 drop");
    filter(2, "tcp dport 10250 drop");
    // This is a fake ufw, since the real one needs Python.
    bed[1].write("/usr/sbin/ufw", "#!/bin/sh\necho Status: active\n").unwrap();
    bed[1].run("chmod +x /usr/sbin/ufw").unwrap();
    let before = everything();

    let error = test_spec.survey_error().await;
    assert_one_line_has(&error, &["host-1: port 6443/tcp", "from host-3 (kube-apiserver"]);
    assert_one_line_has(&error, &["host-2: port 8472/udp", "from host-1, host-3"]);
    assert_one_line_has(&error, &["host-3: port 10250/tcp", "from host-1 (kubelet"]);
    assert_eq!(error.matches("cannot be reached").count(), 3, "{error}");
    assert_one_line_has(&error, &[&format!("sudo ufw allow proto udp from {} to any port 8472", bed[0].address())]);
    assert_eq!(everything(), before);

    for host in bed.iter() {
        host.run("nft delete table ip owner; rm -f /usr/sbin/ufw").unwrap();
    }
    assert_eq!(test_spec.provider().survey().await.unwrap().warnings, [""; 0]);
}
