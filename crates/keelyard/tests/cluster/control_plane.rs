//! The control plane's certificates, encryption, authorization and diagnostics.

use std::process::{Command, Stdio};

use keelyard_pki::{Authority, Certificate, CertificateProfile};

use crate::harness::{Cluster, binary, eventually, run};

pub fn kubeadm_reads_the_certificates(cluster: &Cluster) {
    let mut put = cluster.command("exec control-1 -- sh -ec");
    put.arg("cat > /opt/kubeadm; chmod +x /opt/kubeadm")
        .stdin(Stdio::from(std::fs::File::open(binary("kubeadm")).unwrap()));
    assert!(put.status().unwrap().success());
    let table = cluster.on("control-1", "/opt/kubeadm certs check-expiration 2>&1");
    assert!(!table.contains("MISSING") && !table.contains("Error"), "{table}");
    assert_eq!(table.matches("364d").count(), 11, "{table}");
    assert_eq!(table.matches(" 9y ").count(), 3, "{table}");
    cluster.keelyard("certs").ok().says("apiserver.crt").says("workers-2");
}

pub fn secrets_are_encrypted_and_requests_audited(cluster: &Cluster) {
    cluster.kubectl("create secret generic sealed --from-literal key=a-secret-value");
    cluster.kubectl("create configmap plain --from-literal key=a-plain-value");
    let on_disk =
        |text: &str| cluster.try_on("control-1", &format!("grep -rq {text} /var/lib/etcd /var/log/kubernetes")).code;
    assert_eq!((on_disk("a-plain-value"), on_disk("a-secret-value")), (Some(0), Some(1)));
    cluster.on("control-1", r#"grep -q '"name":"sealed"' /var/log/kubernetes/audit/audit.log"#);
    let seen_by_api_server = r#"for process in /proc/[0-9]*; do
        if [ "$(cat $process/comm 2>&1)" = kube-apiserver ]; then cat $process/root/etc/extra/note.txt; fi; done"#;
    assert_eq!(cluster.on("control-1", seen_by_api_server), "from the spec's directory");
}

pub fn nobody_has_more_rights_than_they_were_given(cluster: &Cluster) {
    let as_kubelet = "/opt/keelyard/bin/kubectl --kubeconfig /etc/kubernetes/kubelet.conf";
    cluster.try_on("workers-1", &format!("{as_kubelet} label node workers-2 a=b")).exits(1).says("Forbidden");
    cluster.try_on("workers-1", &format!("{as_kubelet} get secret sealed")).exits(1).says("Forbidden");

    cluster.write("teammate", &cluster.keelyard("kubeconfig --user ada --group readers --ttl 1h").ok().out);
    let as_teammate = |line| run(cluster.kubectl_command(line).env("KUBECONFIG", cluster.path("teammate")), "");
    as_teammate("get pods").exits(1).says("\"ada\" cannot list");
    cluster.kubectl("create clusterrolebinding readers --clusterrole view --group readers");
    as_teammate("get pods").ok();
    cluster.keelyard("kubeconfig --user ada --group system:masters").exits(2);

    for port in [10257, 10259] {
        let metrics = |user: &str| {
            let server = format!("--kubeconfig /etc/kubernetes/{user}.conf --server https://127.0.0.1:{port}");
            cluster.try_on("control-1", &format!("/opt/keelyard/bin/kubectl {server} get --raw /metrics"))
        };
        metrics("admin").ok().says("process_cpu_seconds_total");
        metrics("kubelet").exits(1).says("Forbidden");
    }
}

pub fn kubelet_renews_its_client_certificate(cluster: &Cluster) {
    const CURRENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
    let read = |file: &str| cluster.on("control-1", &format!("cat /etc/kubernetes/pki/{file}"));
    let authority = Authority::from_pem(&read("ca.crt"), &read("ca.key")).unwrap();
    let long_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(360 * 24);
    let old =
        authority.issue(&CertificateProfile::client("system:node:workers-2", &["system:nodes"]), long_ago).unwrap();
    let replace = format!("cat > {CURRENT}.old; ln -sf {CURRENT}.old {CURRENT}; systemctl restart kubelet");
    run(cluster.command("exec workers-2 -- sh -ec").arg(replace), &old.combined()).ok();
    eventually("kubelet has a new certificate", || {
        let now = Certificate::from_pem(&cluster.on("workers-2", &format!("cat {CURRENT}"))).unwrap();
        if now.expires_soon(jiff::Timestamp::now()) { Err(cluster.kubectl("get csr")) } else { Ok(()) }
    });
    assert_eq!(cluster.plan(), [] as [serde_json::Value; 0]);
}

pub fn a_diagnosis_holds_no_key(cluster: &Cluster) {
    cluster.keelyard("diagnose --out support.tar.gz").ok();
    let tar = |mode| run(Command::new("tar").arg(mode).arg(cluster.path("support.tar.gz")), "").ok();
    tar("-tzf").says("nodes/workers-1/units/kubelet.service.log").says("api/pods.yaml").says("kube-apiserver");
    let all = tar("-xzOf").out;
    let encryption = cluster.on("control-1", "sed -n 's/.*secret: //p' /etc/kubernetes/encryption.yaml");
    for secret in ["PRIVATE KEY", "AGE-SECRET-KEY", "a-secret-value", encryption.trim().trim_matches('"')] {
        assert!(!all.contains(secret), "{secret}");
    }
}
