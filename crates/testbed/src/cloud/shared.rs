//! The state that the tasks of a region share.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};

use keelyard_kube::Api;

use super::view::{CloudView, HealthProbe, Instance, LoadBalancer};
use crate::Container;
use crate::mutex::lock;

#[derive(Default)]
pub struct Shared {
    pub view: Mutex<Arc<CloudView>>,
    /// The machines, by their instance's id.
    pub machines: Mutex<BTreeMap<String, Container>>,
    pub healthy: Mutex<BTreeSet<HealthProbe>>,
    /// The files that every machine has from its first boot, by path.
    pub files: Mutex<BTreeMap<String, String>>,
    pub names: Mutex<BTreeMap<String, Ipv4Addr>>,
    pub environment: Mutex<BTreeMap<String, String>>,
    /// The cluster's API, while it answers. It works only on the router's runtime.
    pub api: Mutex<Option<Api>>,
    /// The load balancers of the fake service controller. The cloud's emulator does not know them.
    pub service_balancers: Mutex<Vec<LoadBalancer>>,
    pub registry_logins: Mutex<BTreeSet<String>>,
    pub faults: Mutex<BTreeSet<String>>,
}

impl Shared {
    pub fn view(&self) -> Arc<CloudView> {
        lock(&self.view).clone()
    }

    pub fn instance_at(&self, address: IpAddr) -> Option<Instance> {
        self.view().instances.iter().find(|instance| instance.address == address).cloned()
    }

    /// Records an error, which fails the test when it finishes.
    pub fn fault(&self, text: String) {
        if lock(&self.faults).insert(text.clone()) {
            eprintln!("fault: {text}");
        }
    }
}
