//! A real cluster on the machines that the GCE provider creates. docs/support.md says which parts are emulated.
#![allow(clippy::unwrap_used)]

mod concealment;
#[path = "../harness/mod.rs"]
mod harness;

use harness::cloud::registries_with;
use harness::joining::JoiningWorker;
use harness::{Cluster, VERSION};
use keelyard_testbed::cloud::{Instance, METADATA, Region, USER};
use keelyard_testbed::gce::{Gce, PROJECT, REGION, Signer, ZONES};
use serde_json::{Value, json};

const REGISTRY: &str = "europe-docker.pkg.dev";

#[test]
#[ignore = "needs root, runc and Google's discovery documents"]
fn a_cluster_on_gce_conceals_metadata_admits_only_its_members_and_rolls_a_pool() {
    Region::run(&[VERSION], |region| {
        let gce = Gce::start().unwrap();
        let mut cluster = Cluster::new("gce", "");
        gce.run_in(region).unwrap();
        cluster.env = Gce::env_at(gce.origin());
        let cluster = cluster;
        let mut spec = json!({
            "name": cluster.name,
            "provider": {"gce": {"project": PROJECT, "region": REGION, "zones": ZONES, "metadataAddress": METADATA}},
            "kubernetes": {"source": "packages", "version": VERSION.to_string(), "registries": registries_with(region, REGISTRY)},
            "firewall": {"apiAccess": [format!("{USER}/32")], "sshAccess": [format!("{USER}/32")]},
            "pools": [
                {"name": "control", "role": "control-plane"},
                {
                    "name": "workers",
                    "count": 1,
                    "kubelet": {"maxPods": 300},
                    "sysctls": {"net.core.somaxconn": 8192},
                    "files": [{"from": "motd", "path": "/etc/motd"}],
                },
                {
                    "name": "open",
                    "count": 1,
                    "metadataConcealment": false,
                    "spot": true,
                    "machineType": "n2-standard-2",
                    "extraMachineTypes": ["n2d-standard-2"],
                },
            ],
        });
        let apply = |spec: &Value| {
            cluster.write("cluster.yaml", &spec.to_string());
            eprint!("{}", cluster.keelyard("apply --yes --timeout 4m").ok().err);
            assert_eq!(cluster.plan(), [] as [Value; 0]);
        };
        let of_pool =
            |pool: &str| region.view().instances.iter().find(|one| one.hostname.contains(pool)).unwrap().clone();

        cluster.write("motd", "joined\n");
        apply(&spec);
        cluster.fetch_kubeconfig();
        let [control, worker, open] = ["-control-", "-workers-", "-open-"].map(of_pool);
        cluster.assert_ready(&[&control.hostname, &open.hostname, &worker.hostname]);
        cluster.chapter("verify", || cluster.assert_verified(&[]));
        cluster.chapter("private registry", || {
            cluster.start_private_shop(REGISTRY);
            let logins = region.registry_logins();
            assert!(logins.len() == 1 && logins[0].starts_with("oauth2accesstoken:token-of-"), "{logins:?}");
            cluster.kubectl("delete deployment shop");
        });
        cluster.chapter("concealment", || {
            assert_eq!(concealment::check(&cluster, &worker.hostname), Ok(()));
            let leaks = concealment::check(&cluster, &open.hostname).unwrap_err();
            assert!(leaks.contains("attributes/user-data gave 200"), "{leaks}");
        });

        let machine = region.machine(&worker.id).unwrap();
        let pool_settings = "cat /etc/motd /proc/sys/net/core/somaxconn";
        cluster.chapter("pool settings", || {
            assert_eq!(machine.run(pool_settings).unwrap(), "joined\n8192\n");
            let node = cluster.get(&format!("node {}", worker.hostname));
            assert_eq!(node["spec"]["podCIDR"], "10.244.128.0/23");
            assert_eq!(node["status"]["capacity"]["pods"], "300");
        });
        let joining = JoiningWorker {
            machine,
            name: worker.hostname.clone(),
            cluster_id: cluster.id(),
            service: control.clone(),
        };
        cluster.chapter("join service", || {
            only_a_members_instance_identity_is_accepted(&gce, &joining, &worker, [&control, &open])
        });

        spec["pools"][1]["sysctls"]["net.core.somaxconn"] = json!(9000);
        spec["pools"][2]["metadataConcealment"] = json!(true);
        cluster.write("cluster.yaml", &spec.to_string());
        assert!(cluster.plan().iter().any(|change| change["action"] == "replace" && change["name"] == open.hostname));
        // The successor must then join from the group of the pool's other type.
        gce.inject_faults(|faults| faults.out_of_stock = ["n2-standard-2".to_owned()].into());
        apply(&spec);
        region.sync().unwrap();
        let renewed = of_pool("-open-");
        cluster.chapter("rolled pool", || {
            assert!(renewed.id != open.id && of_pool("-workers-").id == worker.id);
            assert!(renewed.hostname.contains("-open-n2d"), "{}", renewed.hostname);
            assert_eq!(joining.machine.run(pool_settings).unwrap(), "joined\n9000\n");
            assert_eq!(concealment::check(&cluster, &renewed.hostname), Ok(()));
        });
        cluster.chapter("stopped proxy", || concealment::fails_closed(&cluster, &worker.hostname));

        cluster.keelyard("delete --yes").ok();
        assert_eq!(Vec::from_iter(gce.all_resources().into_keys()), [""; 0]);
    });
}

fn only_a_members_instance_identity_is_accepted(
    gce: &Gce,
    joining: &JoiningWorker,
    worker: &Instance,
    others: [&Instance; 2],
) {
    let claims =
        |instance, binding: &str| Signer::claims(instance, &format!("https://join.keelyard.invalid/{binding}"));
    let sign = |claims: &Value| gce.signer().sign(claims).unwrap();
    joining.gets_only_its_own_name_and_only_once(|binding| sign(&claims(worker, binding)), &others[1].hostname);

    let claim = joining.claim(&worker.hostname);
    let valid = claims(worker, &joining.binding(&claim));
    for (field, value, why) in [
        ("/exp", json!(1_700_000_000), "has expired"),
        ("/aud", json!("https://elsewhere.invalid"), "another audience"),
        ("/iss", json!("https://issuer.invalid"), "another issuer"),
        ("/google/compute_engine/project_id", json!("other-project"), "another project"),
        ("/google/compute_engine/instance_id", json!("1"), "belongs to another instance"),
    ] {
        let mut changed = valid.clone();
        *changed.pointer_mut(field).unwrap() = value;
        joining.is_refused(&claim, &sign(&changed), why);
    }
    joining.is_refused(&claim, &Signer::new().unwrap().sign(&valid).unwrap(), "not Google's");
    for other in others {
        let claim = joining.claim(&other.hostname);
        joining.is_refused(&claim, &sign(&claims(other, &joining.binding(&claim))), "keelyard-pool=workers");
    }
}
