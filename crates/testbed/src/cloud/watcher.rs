//! Reconciles the machines and the router with what the source reports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_kube::object::items;
use serde_json::{Value, json};

use super::shared::Shared;
use super::{CloudView, Instance, Source, dns, network, rules, services};
use crate::Container;
use crate::mutex::lock;
use crate::slot::Slot;

const NOCLOUD_SEED: &str = "/var/lib/cloud/seed/nocloud";
const TAIL_LOGS: &str = "tail -n 15 /var/log/cloud-init-output.log
    journalctl --no-pager --no-hostname --lines 40 --unit 'keelyard*' --unit 'cloud-final*'
    journalctl --no-pager --no-hostname --lines 15 --unit kubelet | cut -c -300";

pub enum WatcherCommand {
    Watch(Box<dyn Source>),
    /// Asks the watcher to read the source again, and to send back the result.
    Sync(Sender<Result<()>>),
}

pub struct Watcher {
    shared: Arc<Shared>,
    slot: Arc<Slot>,
    image: [PathBuf; 2],
    booted: usize,
    /// The machines' addresses, by the instance's id.
    running: BTreeMap<String, Ipv4Addr>,
    own_addresses: BTreeSet<Ipv4Addr>,
    rules: String,
    logs: String,
}

impl Watcher {
    pub fn new(shared: Arc<Shared>, slot: Arc<Slot>, image: [PathBuf; 2]) -> Result<Self> {
        let mut watcher = Self {
            shared,
            slot,
            image,
            booted: 0,
            running: BTreeMap::new(),
            own_addresses: BTreeSet::new(),
            rules: String::new(),
            logs: String::new(),
        };
        watcher.reconcile(CloudView::default())?;
        Ok(watcher)
    }

    /// Runs until the channel closes. Then it removes the machines, and returns the tails of their logs.
    pub fn run(mut self, commands: &Receiver<WatcherCommand>) -> String {
        let mut source = None;
        let mut last_error = String::new();
        loop {
            let mut reply_to = None;
            match commands.recv_timeout(Duration::from_millis(500)) {
                Ok(WatcherCommand::Watch(new)) => source = Some(new),
                Ok(WatcherCommand::Sync(sender)) => reply_to = Some(sender),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let view = source.as_mut().map_or(Ok(CloudView::default()), |source| source.observe());
            let outcome = view.context("cannot read the cloud").map(|view| self.reconcile_or_record_fault(view));
            // A cloud that is changing may be unreadable for a moment, so this does not fail the test.
            let error = outcome.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
            if !error.is_empty() && error != last_error {
                eprintln!("{error}");
            }
            last_error = error;
            if let Some(sender) = reply_to {
                let _ = sender.send(outcome);
            }
        }
        self.reconcile_or_record_fault(CloudView::default());
        self.logs
    }

    fn reconcile_or_record_fault(&mut self, view: CloudView) {
        if let Err(error) = self.reconcile(view) {
            self.shared.fault(format!("{error:#}"));
        }
    }

    fn reconcile(&mut self, mut view: CloudView) -> Result<()> {
        services::add_to(&mut view, &lock(&self.shared.service_balancers));
        let view = Arc::new(view);
        for (id, address) in self.running.clone() {
            if view.instances.iter().all(|instance| instance.id != id) {
                self.remove(&id, address).with_context(|| format!("cannot remove the machine of {id}"))?;
            }
        }
        for balancer in &view.balancers {
            if self.own_addresses.insert(balancer.own_address) {
                network::add_router_address(balancer.own_address)?;
            }
        }
        let rules = rules::render(&view, &lock(&self.shared.healthy));
        if rules != self.rules {
            network::load_rules(&self.slot.directory, &rules)?;
            self.rules = rules;
        }
        *lock(&self.shared.view) = view.clone();
        for instance in &view.instances {
            if self.running.insert(instance.id.clone(), instance.address).is_none() {
                self.boot(instance).with_context(|| format!("cannot boot {}", instance.id))?;
            }
        }
        Ok(())
    }

    fn boot(&mut self, instance: &Instance) -> Result<()> {
        self.booted += 1;
        let machine = Container::new(&self.slot, self.booted);
        machine.create_disk(&self.image.each_ref().map(PathBuf::as_path))?;
        let meta_data = json!({"instance-id": instance.id, "local-hostname": instance.hostname});
        machine.write(&format!("{NOCLOUD_SEED}/meta-data"), &meta_data.to_string())?;
        machine.write(&format!("{NOCLOUD_SEED}/user-data"), &instance.user_data)?;
        machine.write("/etc/resolv.conf", &dns::resolv_conf())?;
        let settings: Vec<_> =
            lock(&self.shared.environment).iter().map(|(name, value)| format!("{name}={value}")).collect();
        machine.write("/etc/environment", &(settings.join("\n") + "\n"))?;
        machine.write("/etc/sudoers.d/testbed", "Defaults env_file=/etc/environment\n")?;
        let for_units = format!("[Manager]\nDefaultEnvironment={}\n", settings.join(" "));
        machine.write("/etc/systemd/system.conf.d/testbed.conf", &for_units)?;
        for (path, content) in lock(&self.shared.files).iter() {
            machine.write(path, content)?;
        }
        network::plug(&machine.id, instance.address)?;
        machine.start("localhost")?;
        lock(&self.shared.machines).insert(instance.id.clone(), machine);
        Ok(())
    }

    fn remove(&mut self, id: &str, address: Ipv4Addr) -> Result<()> {
        self.running.remove(id);
        let Some(machine) = lock(&self.shared.machines).remove(id) else { return Ok(()) };
        network::unplug(&machine.id, address)?;
        let result = std::fs::read(machine.path("/var/lib/cloud/data/result.json")).unwrap_or_default();
        for error in items(&serde_json::from_slice::<Value>(&result).unwrap_or_default()["v1"]["errors"]) {
            self.shared.fault(format!("cloud-init failed on {id}: {error}"));
        }
        let output = machine.command(&["sh", "-c", TAIL_LOGS]).output()?.stdout;
        self.logs += &format!("--- {id} at {address}\n{}", String::from_utf8_lossy(&output));
        machine.kill()?;
        machine.remove_disk()
    }
}
