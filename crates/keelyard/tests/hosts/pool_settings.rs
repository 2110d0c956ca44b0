//! A pool's settings, the cluster's proxy, reservations and hardening, on a control-plane host and a worker.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_testbed::{Host, HostSetup, Testbed};
use serde_json::{Value, json};

use crate::Fixture;
use crate::harness::{TOOLBOX, eventually};

const PASSWORD: &str = "p$ss-w0rd";

/// Builds a repository with `shop-tool`, which needs `shop-library`, and `shop-extra`. Each package has a config file,
/// which stays when the package is removed.
const BUILD_PACKAGES: &str = r#"mkdir -p /srv/packages; cd /srv/packages
    for package in shop-library: shop-tool:shop-library shop-extra:; do
        name=${package%:*} needs=${package#*:} root=$(mktemp -d)
        mkdir -m 755 "$root/DEBIAN" "$root/etc"; chmod 755 "$root"
        echo settings > "$root/etc/$name.conf"; echo "/etc/$name.conf" > "$root/DEBIAN/conffiles"
        printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a test\nDepends: %s\n' \
            "$name" "${needs:-dpkg}" > "$root/DEBIAN/control"
        dpkg-deb --build -Znone "$root" "$name.deb"
        { cat "$root/DEBIAN/control"; printf 'Filename: %s\nSize: %s\nSHA256: %s\n\n' \
            "$name.deb" "$(stat -c %s "$name.deb")" "$(sha256sum < "$name.deb" | cut -d' ' -f1)"; } >> Packages
    done"#;

/// Lists everything that the settings of these tests may change on a host.
const INVENTORY: &str = "find /etc -xdev -printf '%p %m %u\\n' | sort; cat /etc/motd /etc/apt/sources.list
    dpkg-query --show; cat /proc/sys/net/core/somaxconn /proc/sys/net/ipv4/ip_local_reserved_ports";

/// An HTTP proxy that forwards nothing. It serves the repository itself, and refuses everything else.
struct Proxy {
    address: SocketAddr,
    /// The head of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    fn start(host: &Host) -> Self {
        host.run(BUILD_PACKAGES).unwrap();
        let [a, b, c, _] = host.address().octets();
        let listener = TcpListener::bind((Ipv4Addr::new(a, b, c, 1), 0)).unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), requests: Arc::default() };
        let requests = proxy.requests.clone();
        let repository: PathBuf = host.path("/srv/packages");
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let requests = requests.clone();
                let repository = repository.clone();
                std::thread::spawn(move || Self::answer(stream, &requests, &repository));
            }
        });
        proxy
    }

    fn answer(mut stream: TcpStream, requests: &Mutex<Vec<String>>, repository: &Path) -> std::io::Result<()> {
        let mut reader = BufReader::new(stream.try_clone()?);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                if reader.read_line(&mut head)? == 0 {
                    return Ok(());
                }
            }
            let url = head.split(' ').nth(1).filter(|url| url.starts_with("http://packages.invalid/"));
            let file = url.and_then(|url| std::fs::read(repository.join(url.rsplit('/').next()?)).ok());
            requests.lock().unwrap().push(head);
            let status = if file.is_some() { "200 OK" } else { "404 Not Found" };
            let body = file.unwrap_or_default();
            write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len())?;
            stream.write_all(&body)?;
        }
    }

    fn request_for(&self, target: &str) -> Result<String, String> {
        let requests = self.requests.lock().unwrap();
        let found = requests.iter().find(|head| head.lines().next().is_some_and(|line| line.contains(target)));
        found.cloned().ok_or_else(|| format!("{requests:?}"))
    }
}

fn fixture(name: &str) -> Fixture {
    Fixture::new(
        name,
        Testbed::with(&[HostSetup::default(), HostSetup { containerd: true, ..HostSetup::default() }]).unwrap(),
    )
}

fn write_spec(fixture: &Fixture, mut kubernetes: Value, workers: &Value) {
    let mut pools = fixture.bed.pools(&[0], &[1]);
    pools[1].as_object_mut().unwrap().extend(workers.as_object().unwrap().clone());
    kubernetes["source"] = json!("packages");
    let provider = json!({"hosts": fixture.bed.provider()});
    fixture.cluster.write_spec(&format!("provider: {provider}\nkubernetes: {kubernetes}\npools: {pools}"));
}

/// The planned changes, each as `action kind name`.
fn planned(fixture: &Fixture) -> Vec<String> {
    let line = |change: &Value| ["action", "kind", "name"].map(|part| change[part].as_str().unwrap()).join(" ");
    fixture.cluster.plan().iter().map(line).collect()
}

fn pod(name: &str, image: &str) -> Value {
    let container = json!({"name": "main", "image": image, "command": ["sleep", "900"]});
    let spec = json!({"terminationGracePeriodSeconds": 0, "containers": [container]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

#[test]
#[ignore = "needs root"]
fn a_pools_settings_arrive_change_and_go_on_delete() {
    let fixture = fixture("pools");
    let cluster = &fixture.cluster;
    let control = &fixture.bed[0];
    let worker = &fixture.bed[1];
    let proxy = Proxy::start(worker);
    worker.run("echo own > /etc/motd; chown daemon /etc/motd; chmod 640 /etc/motd").unwrap();
    let before = [control, worker].map(|host| host.run(INVENTORY).unwrap());

    cluster.write("motd", "from the spec\n");
    cluster.write("sources.list", "deb [trusted=yes] http://packages.invalid/ ./\n");
    let url = format!("http://ada:{PASSWORD}@{}", proxy.address);
    let kubernetes = json!({"proxy": {"http": url, "https": url}});
    let sources = json!({"from": "sources.list", "path": "/etc/apt/sources.list"});
    let script = json!({"from": "motd", "path": "/etc/shop/bin/hello", "mode": "0750"});
    let mut settings = json!({
        "kubelet": {"maxPods": 300, "kubeReserved": {"memory": "256Mi"}},
        "sysctls": {"net.core.somaxconn": 8192, "net.ipv4.ip_local_reserved_ports": "61,62,63", "vm.swappiness": 1},
        "kernelModules": ["dummy"],
        "files": [sources, script, {"from": "motd", "path": "/etc/motd"}],
        "packages": ["shop-tool", "shop-extra"],
    });
    write_spec(&fixture, kubernetes.clone(), &settings);
    let log = cluster.keelyard("apply --yes --timeout 3m -vv").ok();
    cluster.fetch_kubeconfig();
    cluster.create(&[pod("pulls", "registry.invalid/shop:1")]);

    let found =
        worker.run("cat /etc/motd /proc/sys/net/core/somaxconn /etc/shop-library.conf; stat -c %a /etc/shop/bin/*");
    assert_eq!(found.unwrap(), "from the spec\n8192\nsettings\n750\n");
    worker.run("grep -x dummy /etc/modules-load.d/keelyard-pool.conf").unwrap();
    let sysctls = worker.run("cat /etc/sysctl.d/99-keelyard-pool.conf").unwrap();
    assert!(sysctls.contains("\nnet.core.somaxconn = 8192\n") && sysctls.contains("container: vm.swappiness"));
    control.run("! test -e /etc/shop -o -e /etc/sysctl.d/99-keelyard-pool.conf").unwrap();
    for (node, pods, size, reserved_mebibytes) in [("host-1", "110", "/24", 320), ("host-2", "300", "/23", 384)] {
        let node = cluster.get(&format!("node {node}"));
        assert_eq!(node["status"]["capacity"]["pods"], pods);
        assert!(node["spec"]["podCIDR"].as_str().unwrap().ends_with(size), "{}", node["spec"]);
        let kibibytes = |of: &str| -> u64 {
            node["status"][of]["memory"].as_str().unwrap().trim_end_matches("Ki").parse().unwrap()
        };
        assert_eq!(kibibytes("capacity") - kibibytes("allocatable"), reserved_mebibytes << 10);
    }
    cluster.chapter("hardening", || assert_hardened(control));

    let login = BASE64_STANDARD.encode(format!("ada:{PASSWORD}"));
    assert!(proxy.request_for("shop-tool.deb").unwrap().contains(&login));
    let pull = eventually("containerd asks the proxy", || proxy.request_for("CONNECT registry.invalid:443"));
    assert!(pull.contains(&login), "{pull}");
    let record = std::fs::read_to_string(cluster.path("state").join(&cluster.name).join("cluster.state.json")).unwrap();
    let units = worker.run("systemctl show containerd kubelet").unwrap();
    for text in [log.out, log.err, record, units, cluster.kubectl("get pods -A -o yaml")] {
        assert!(!text.contains("ss-w0rd"), "{text}");
    }
    // The stored spec has no login, and must not take it off the nodes.
    cluster.keelyard(&format!("plan --exit-code --name {}", cluster.name)).ok();

    settings["sysctls"] = json!({"net.ipv4.ip_local_reserved_ports": "61,62,63"});
    settings["files"] = json!([sources, script]);
    settings["packages"] = json!(["shop-extra"]);
    write_spec(&fixture, kubernetes, &settings);
    worker.run("chmod 777 /etc/shop/bin/hello").unwrap();
    let expected = [
        "update file host-2:/etc/motd",
        "update file host-2:/etc/shop/bin/hello",
        "delete package host-2:shop-tool",
        "update sysctl host-2:net.core.somaxconn",
        "update file host-2:/etc/sysctl.d/99-keelyard-pool.conf",
    ];
    assert_eq!(planned(&fixture), expected);
    cluster.apply();
    let found = worker.run("cat /etc/motd; stat -c '%a %U' /etc/motd /etc/shop/bin/hello; dpkg-query --show --showformat '${Package} ${db:Status-Status}\\n' 'shop-*'");
    assert_eq!(
        found.unwrap(),
        "own\n640 daemon\n750 root\nshop-extra installed\nshop-library config-files\nshop-tool config-files\n"
    );
    assert_eq!(
        worker.run("cat /proc/sys/net/core/somaxconn").unwrap(),
        control.run("cat /proc/sys/net/core/somaxconn").unwrap()
    );
    assert_eq!(planned(&fixture), [] as [&str; 0]);

    cluster.keelyard("delete --yes").ok();
    // Only the owner purges a package, since that may delete its data.
    worker.run("test -e /etc/shop-extra.conf && dpkg-query --show --showformat '${db:Status-Status}' shop-extra | grep -x config-files").unwrap();
    worker.run("dpkg --purge shop-extra shop-library shop-tool").unwrap();
    for (host, before) in [control, worker].into_iter().zip(before) {
        let after = host.run(INVENTORY).unwrap();
        let only_in = |one: &str, other: &str| -> Vec<String> {
            one.lines().filter(|line| !other.lines().any(|known| known == *line)).map(str::to_owned).collect()
        };
        assert_eq!((only_in(&before, &after), only_in(&after, &before)), (vec![], vec![]), "{}", host.name());
    }
}

/// What the CIS benchmark asks of a running node, where a cluster without `hardening` differs.
fn assert_hardened(control: &Host) {
    let modes = "stat -c %a /etc/systemd/system/kubelet.service /var/lib/kubelet/config.yaml /etc/cni/net.d/*.conflist";
    assert_eq!(control.run(modes).unwrap(), "600\n600\n600\n");
    let listening = control.run("ss -Hltn '( sport = 10257 or sport = 10259 )' | awk '{print $4}' | sort").unwrap();
    assert_eq!(listening, "127.0.0.1:10257\n127.0.0.1:10259\n");

    let seen_by_pods = r#"mkdir /etc/pki/tls/private; touch /etc/pki/tls/private/host.key /etc/pki/tls/certs/root.crt
        for program in kube-apiserver kube-controller kube-scheduler kube-proxy; do
            find "/proc/$(pgrep -x $program)/root/etc/pki" -type f -printf '%f\n'
        done
        rm -r /etc/pki/tls/private /etc/pki/tls/certs/root.crt"#;
    assert_eq!(control.run(seen_by_pods).unwrap(), "root.crt\n".repeat(4));

    // curl exits with 35 when it shares no cipher suite with the server.
    let handshakes = "for port in 6443 10250; do for suite in AES128-SHA AES128-GCM-SHA256; do
            curl -sko /dev/null --tls-max 1.2 --ciphers ECDHE-ECDSA-$suite https://127.0.0.1:$port && echo 0 || echo $?
        done; done";
    assert_eq!(control.run(handshakes).unwrap(), "35\n0\n35\n0\n");
}

#[test]
#[ignore = "needs root"]
fn a_running_cluster_takes_new_settings_and_keeps_them_through_a_power_cut() {
    let fixture = fixture("opt-in");
    let cluster = &fixture.cluster;
    let control = &fixture.bed[0];
    let worker = &fixture.bed[1];
    let proxy = Proxy::start(worker);
    write_spec(&fixture, json!({"hardening": false, "reserveResources": false}), &json!({}));
    cluster.apply();
    cluster.create(&[pod("stays", TOOLBOX)]);
    cluster.kubectl("wait --for condition=Ready pod/stays --timeout 2m");
    write_spec(&fixture, json!({}), &json!({}));
    assert_eq!(planned(&fixture), [] as [&str; 0]);

    write_spec(&fixture, json!({}), &json!({"sysctls": {"net.ipv4.no_such": 1}}));
    cluster.keelyard("apply --yes").exits(1).says("has no sysctl net.ipv4.no_such");

    let url = format!("http://{}", proxy.address);
    let kubernetes = json!({"hardening": true, "reserveResources": true, "proxy": {"http": url, "https": url}});
    let settings = json!({"kubelet": {"cpuManagerPolicy": "static"}, "sysctls": {"net.core.somaxconn": 8192}});
    write_spec(&fixture, kubernetes, &settings);
    cluster.keelyard("plan").ok().says("cpuManagerPolicy").says("HTTPS_PROXY").says("kubeReserved");
    cluster.apply();
    assert_hardened(control);
    worker.run(r#"grep '"policyName":"static"' /var/lib/kubelet/cpu_manager_state"#).unwrap();
    let has_proxy = |host: &Host, program: &str| {
        host.run(&format!("grep -qz ^HTTPS_PROXY= /proc/$(pgrep -x {program})/environ")).is_ok()
    };
    assert!(has_proxy(control, "kube-apiserver") && has_proxy(worker, "containerd") && has_proxy(worker, "kubelet"));
    cluster.in_pod("stays", "true").ok();
    assert_eq!(cluster.kubectl("get pod stays -o jsonpath={..restartCount}"), "0");
    assert_eq!(*proxy.requests.lock().unwrap(), [] as [&str; 0], "the cluster's own traffic went to the proxy");

    worker.power_off().unwrap();
    worker.power_on().unwrap();
    assert_eq!(worker.run("cat /proc/sys/net/core/somaxconn").unwrap(), "8192\n");

    write_spec(&fixture, json!({}), &json!({}));
    cluster.apply();
    assert!(!has_proxy(control, "kube-apiserver") && !has_proxy(worker, "containerd") && !has_proxy(worker, "kubelet"));
    assert_eq!(planned(&fixture), [] as [&str; 0]);
}
