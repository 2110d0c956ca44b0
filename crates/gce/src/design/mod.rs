//! From a [`CloudDesign`] to the resources that it needs.

mod access;
mod firewall;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use keelyard_cloud::{CloudDesign, PreExisting, ResourceKind};
use keelyard_model::cloud::{GCE_CLUSTER_LABEL, GCE_POOL_LABEL, autoscaler_env};
use keelyard_model::{Listener, NodeScope, ports};
use keelyard_spec::{Os, Pool, Role};

use crate::api::Labels;
use crate::groups::sizes::ZonalGroup;
use crate::kinds::dns_record::DnsName;
use crate::kinds::machine::{Disk, MachineSettings, must_stop_for_maintenance};
use crate::kinds::{
    Address, BackendService, DnsRecord, ForwardingRule, HealthCheck, Instance, InstanceGroup, InstanceTemplate,
    ManagedGroup, Network, Resource, Router, Subnet,
};
use crate::notes::{HAS_PRE_EXISTING_NAT, INTERNAL_ADDRESS};
use crate::project::{API_SERVERS, Project};

/// The parts of the names of the load balancers' addresses, backend services and forwarding rules.
const PUBLIC_API: &str = "api";
pub const INTERNAL_API: &str = "api-internal";

/// The name of the address at which users reach the API.
pub fn api_address(project: &Project) -> String {
    project.name(if project.settings.common.private_api { INTERNAL_API } else { PUBLIC_API })
}

struct Designer<'a> {
    design: &'a CloudDesign,
    project: Project,
    /// The address of the internal load balancer.
    endpoint: Ipv4Addr,
    all: Vec<Resource>,
}

pub fn resources(design: &CloudDesign) -> Result<Vec<Resource>> {
    let project = Project::new(design.spec(), &design.id)?;
    let mut designer =
        Designer { design, project, endpoint: design.choices.require(&INTERNAL_ADDRESS)?, all: Vec::new() };
    designer.network()?;
    designer.all.extend(firewall::rules(&design.blueprint, &designer.project).into_iter().map(Resource::from));
    designer.all.extend(access::resources(&design.blueprint, &designer.project));
    let backends = designer.control_plane()?;
    designer.balancers(&backends);
    if let Some(name) = DnsName::of(design.spec()) {
        designer.add(DnsRecord::new(name, api_address(&designer.project)));
    }
    for pool in design.spec().pools.iter().filter(|pool| pool.role == Role::Worker) {
        designer.workers(pool)?;
    }
    Ok(designer.all)
}

impl Designer<'_> {
    fn add(&mut self, resource: impl Into<Resource>) {
        self.all.push(resource.into());
    }

    fn labels(&self, pool: Option<&Pool>) -> Labels {
        let mut labels = self.design.labels(pool);
        labels.insert(GCE_CLUSTER_LABEL.to_owned(), self.project.cluster_id.clone());
        if let Some(pool) = pool {
            labels.insert(GCE_POOL_LABEL.to_owned(), pool.name.clone());
        }
        labels
    }

    fn network(&mut self) -> Result<()> {
        let network = self.project.network();
        let subnet = self.project.subnet();
        if self.project.settings.network.is_some() {
            self.add(PreExisting::new::<Network>(&network));
        } else {
            self.add(Network { name: network.clone() });
        }
        if self.project.settings.subnet.is_some() {
            self.add(PreExisting::new::<Subnet>(&subnet));
        } else {
            self.add(Subnet {
                name: subnet.clone(),
                network: network.clone(),
                range: Some(self.design.spec().network.node_cidr.context("the spec has no network.nodeCIDR")?),
                private_google_access: true,
            });
        }
        if !self.design.choices.has(&HAS_PRE_EXISTING_NAT) {
            self.add(Router { name: self.project.name("nat"), network, nat_subnets: vec![subnet] });
        }
        Ok(())
    }

    fn machine(&self, pool: &Pool) -> Result<MachineSettings> {
        let lacks = |field: &str| format!("pool {} has no {field}", pool.name);
        let disk = pool.disk.as_ref().with_context(|| lacks("disk"))?;
        let is_worker = pool.role == Role::Worker;
        // Only the SSH keys in the user data may log in.
        let mut metadata = vec![("block-project-ssh-keys", "TRUE".to_owned()), ("enable-oslogin", "FALSE".to_owned())];
        if pool.os == Os::Debian {
            metadata.push(("startup-script", include_str!("install-cloud-init.sh").to_owned()));
        }
        if is_worker {
            // A worker sets this up as it joins, so a change must roll the pool.
            metadata.push(("keelyard-metadata-concealment", pool.metadata_concealment.unwrap_or(false).to_string()));
        }
        if pool.is_autoscaled()
            && let Some(plan) = self.design.blueprint.pool(&pool.name)
        {
            metadata.push(("kube-env", autoscaler_env(plan, pool)));
        }
        let tags = [NodeScope::All, NodeScope::Role(pool.role), NodeScope::Pool(pool.name.clone())];
        let machine_type = pool.machine_type.as_deref().with_context(|| lacks("machineType"))?;
        Ok(MachineSettings {
            machine_type: machine_type.to_owned(),
            spot: pool.spot,
            stops_for_maintenance: must_stop_for_maintenance(machine_type, pool.spot),
            shielded: self.project.settings.shielded_vm,
            disk: Disk {
                image: self.design.image(pool)?.to_owned(),
                kind: disk.kind.clone().with_context(|| lacks("disk.type"))?,
                size_gb: disk.size_gb,
                iops: disk.iops,
                labels: self.labels(Some(pool)),
            },
            subnet: self.project.subnet(),
            public_address: !is_worker && !self.project.settings.common.private_api,
            account: Some(self.project.account(pool.role)),
            labels: self.labels(Some(pool)),
            tags: tags.iter().map(|nodes| firewall::tag(&self.project, nodes)).collect(),
            metadata: metadata.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            user_data: self.design.user_data(pool, is_worker.then(|| self.endpoint.to_string()).as_deref()),
        })
    }

    /// Adds the control plane's machines, and returns the names of their instance groups.
    fn control_plane(&mut self) -> Result<BTreeSet<String>> {
        let design = self.design;
        let mut by_zone = BTreeMap::<String, BTreeSet<String>>::new();
        for slot in &design.choices.slots {
            let pool = design.pool_of(slot)?;
            let zone = slot.zone.clone().with_context(|| format!("{} has no zone", slot.name))?;
            let name = slot.name.clone();
            let address = Some(slot.address);
            by_zone.entry(zone.clone()).or_default().insert(name.clone());
            let subnet = Some(self.project.subnet());
            self.add(Address { name: name.clone(), subnet, address, labels: self.labels(Some(pool)) });
            self.add(Instance { name, zone, address, running: true, machine: self.machine(pool)? });
        }
        let mut names = BTreeSet::new();
        for (zone, instances) in by_zone {
            let name = self.project.name(API_SERVERS);
            let group = InstanceGroup { name, zone, network: self.project.network(), instances };
            names.insert(group.name());
            self.add(group);
        }
        Ok(names)
    }

    fn balancers(&mut self, groups: &BTreeSet<String>) {
        let name = self.project.name("api");
        let port = Some(ports::API_SERVER.port.into());
        self.add(HealthCheck { name: name.clone(), port, path: Some("/readyz".to_owned()), every_seconds: 2 });
        self.balancer(true, &[ports::API_SERVER, ports::JOIN], &name, groups);
        if !self.project.settings.common.private_api {
            self.balancer(false, &[ports::API_SERVER], &name, groups);
        }
    }

    fn balancer(&mut self, internal: bool, listeners: &[Listener], health_check: &str, groups: &BTreeSet<String>) {
        let name = self.project.name(if internal { INTERNAL_API } else { PUBLIC_API });
        let subnet = internal.then(|| self.project.subnet());
        let labels = self.labels(None);
        let address = internal.then_some(self.endpoint);
        self.add(Address { name: name.clone(), subnet: subnet.clone(), address, labels: labels.clone() });
        let health_check = health_check.to_owned();
        let groups = groups.clone();
        self.add(BackendService { name: name.clone(), internal, health_check, groups });
        let ports = listeners.iter().map(|listener| listener.port.to_string()).collect();
        self.add(ForwardingRule { address: name.clone(), backend_service: name.clone(), name, subnet, ports, labels });
    }

    fn workers(&mut self, pool: &Pool) -> Result<()> {
        let machine = self.machine(pool)?;
        let names = self.project.names().groups_by_type(pool);
        let mut templates = BTreeMap::new();
        for (name, machine_type) in names.into_iter().zip(pool.machine_types()) {
            let stops_for_maintenance = must_stop_for_maintenance(machine_type, pool.spot);
            let variant =
                MachineSettings { machine_type: machine_type.to_owned(), stops_for_maintenance, ..machine.clone() };
            let template = InstanceTemplate::new(&self.project, &pool.name, variant);
            templates.insert(name, template.name.clone());
            self.add(template);
        }
        let with_template = |group: ZonalGroup| {
            let template = templates[&group.name].clone();
            (group, template)
        };
        let zonal_groups = Vec::from_iter(ZonalGroup::all_of(&self.project, pool).into_iter().map(with_template));
        let name = self.project.names().group(&pool.name);
        let slots = self.design.choices.slots.iter().map(|slot| slot.name.clone());
        let group = ManagedGroup {
            pool: pool.name.clone(),
            zones: pool.zones.clone(),
            extra_groups: ManagedGroup::extra_groups(&name, &zonal_groups),
            size: self.design.sizes.get(&pool.name).map_or(pool.count, |size| size.desired),
            templates: templates.into_values().collect(),
            rolls_itself: false,
            machine: Some(machine),
            fixed_addresses: slots.chain([self.project.name(INTERNAL_API)]).collect(),
            name,
            zonal_groups,
        };
        self.add(group);
        Ok(())
    }
}
