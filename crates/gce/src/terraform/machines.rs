//! The control plane's instances, and the workers' templates and groups.

use std::collections::BTreeMap;

use keelyard_cloud::terraform::{Block, address, attribute, call, is_live};
use keelyard_model::cloud::zone_share;
use serde_json::json;

use super::Exporter;
use crate::Resource;
use crate::api::SCOPE;
use crate::resource::{Disk, Group, Instance, Machine, Template};

const WORKERS: &str = "workers";
const TEMPLATE: &str = "google_compute_instance_template";
const ADDRESS: &str = "google_compute_address";

impl Exporter<'_> {
    /// All but the disk, which instances and templates spell differently.
    fn machine(&mut self, block: Block, owner: &str, machine: &Machine, address: Option<String>) -> Block {
        let Machine {
            machine_type,
            spot,
            disk: _,
            subnet: _,
            public_address,
            account,
            labels,
            tags,
            metadata: _,
            user_data: _,
        } = machine;
        let mut metadata = BTreeMap::new();
        for (key, value) in machine.all_metadata() {
            let value = if value.contains('\n') {
                self.module.file(format!("metadata/{owner}/{key}.txt"), value)
            } else {
                value.to_owned()
            };
            metadata.insert(key, value);
        }
        let scheduling = Block::new("scheduling").set("provisioning_model", if *spot { "SPOT" } else { "STANDARD" });
        let scheduling = scheduling.set("automatic_restart", !spot).set("preemptible", spot);
        let scheduling = scheduling
            .set("on_host_maintenance", spot.then_some("TERMINATE"))
            .set("instance_termination_action", spot.then_some("STOP"));
        let interface =
            Block::new("network_interface").set("subnetwork", self.subnet_link()).set("network_ip", address);
        block
            .set("machine_type", machine_type)
            .set("tags", tags)
            .set("labels", labels)
            .set("metadata", metadata)
            .nest(scheduling)
            .nest(interface.nest_all(public_address.then(|| Block::new("access_config"))))
            .nest(Block::new("service_account").set("email", self.email(account)).set("scopes", [SCOPE]))
    }

    pub(super) fn instance(&mut self, one @ Instance { name, zone, address: _, running: _, machine }: &Instance) {
        let Disk { image, kind, size_gb, iops, labels } = &machine.disk;
        let disk = Block::new("initialize_params").set("image", image).set("type", kind).set("size", size_gb);
        let disk = Block::new("boot_disk").nest(disk.set("provisioned_iops", iops).set("labels", labels));
        let (block, address) =
            (self.block("google_compute_instance", name).set("zone", zone), self.refer(ADDRESS, name, "address"));
        let block = self.machine(block, self.short(name), machine, Some(address)).nest(disk).ignoring(
            "It holds etcd. Replace one at a time, with -replace, and run `keelyard apply` in between.",
            &["boot_disk", "machine_type", "metadata[\"user-data\"]"],
        );
        self.add("control-plane", block, one);
    }

    pub(super) fn template(&mut self, one @ Template { name, machine }: &Template) {
        let (Disk { image, kind, size_gb, iops, labels }, pool) = (&machine.disk, self.pools[name].clone());
        let name = match is_live(image) {
            true => {
                let digest = call("sha256", &[json!(Template::fingerprint(machine))]);
                Template::name_with(&self.home, &pool, &call("substr", &[json!(digest), json!(0), json!(8)]))
            }
            false => name.clone(),
        };
        let disk = Block::new("disk").set("boot", true).set("source_image", image).set("disk_type", kind);
        let disk = disk.set("disk_size_gb", size_gb).set("provisioned_iops", iops).set("labels", labels);
        let block = Block::resource(TEMPLATE, &pool).set("name", name).set("description", self.home.mark());
        let block = self.machine(block, &pool, machine, None).nest(disk);
        self.add(WORKERS, block.nest(Block::new("lifecycle").set("create_before_destroy", true)), one);
    }

    pub(super) fn group(&mut self, group: &Group) {
        let Group { name, pool, zones, size, templates: _, rolls_itself, machine: _, fixed_addresses } = group;
        let is_autoscaled = self.design.sizes.get(pool).is_some_and(|size| size.min != size.max);
        for (index, zone) in zones.iter().enumerate() {
            let policy =
                Block::new("update_policy").set("type", if *rolls_itself { "PROACTIVE" } else { "OPPORTUNISTIC" });
            let block = Block::resource("google_compute_instance_group_manager", &format!("{pool} {zone}"))
                .set("name", name)
                .set("base_instance_name", name)
                .set("description", group.description(&self.home))
                .set("zone", zone)
                .set("target_size", zone_share(*size, zones.len(), index))
                .set("list_managed_instances_results", "PAGINATED")
                .set(
                    "depends_on",
                    Vec::from_iter(fixed_addresses.iter().map(|name| address(ADDRESS, self.short(name)))),
                )
                .nest(Block::new("version").set("instance_template", attribute(TEMPLATE, pool, "self_link")))
                .nest(policy.set("minimal_action", "REPLACE"))
                .ignoring("The size is the autoscaler's.", if is_autoscaled { &["target_size"] } else { &[] });
            let exists = matches!(self.existing, Some(Resource::Group(found)) if found.zones.contains(zone));
            let path = self.home.zonal(zone, &format!("instanceGroupManagers/{name}"));
            self.module.add_resource(WORKERS, block, exists.then_some(path));
        }
    }
}
