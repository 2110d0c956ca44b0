//! Single instances for the control plane, and a template and a group for each pool of workers.

use anyhow::{Context, Result, ensure};
use keelyard_cloud::Slot;
use keelyard_model::cloud::{TERMINATION_HANDLER, autoscaler_tags};
use keelyard_spec::{Pool, Role};

use super::Designer;
use crate::kinds::launch_template::{JOIN_HOST, LATEST};
use crate::kinds::scaling_group::{MemberType, MixedInstances};
use crate::kinds::{AutoScalingGroup, Disk, Instance, LaunchSettings, LaunchTemplate, MetadataOptions};
use crate::notes;

/// AWS's limit, with a margin for a load balancer's name that is longer than its placeholder.
const MAX_USER_DATA_BYTES: usize = 16_384 - 64;

/// Requires IMDSv2 with a hop limit of 1, so that no pod outside the host's network reaches the metadata service.
fn metadata_closed_to_pods() -> MetadataOptions {
    MetadataOptions { endpoint: Some("enabled".to_owned()), tokens: Some("required".to_owned()), hop_limit: Some(1) }
}

fn machine_type(pool: &Pool) -> Result<String> {
    pool.machine_type.clone().with_context(|| format!("pool {} has no machineType", pool.name))
}

/// A spot pool with several machine types takes them from the spot pools that are least likely to be interrupted.
fn mixed_instances(pool: &Pool) -> Option<MixedInstances> {
    (pool.spot && !pool.extra_machine_types.is_empty()).then(|| MixedInstances {
        machine_types: pool.machine_types().map(str::to_owned).collect(),
        on_demand_base: 0,
        on_demand_percentage: 0,
        spot_strategy: "price-capacity-optimized".to_owned(),
    })
}

impl Designer<'_> {
    pub(super) fn machines(&mut self) -> Result<()> {
        let design = self.design;
        for slot in &design.choices.slots {
            self.instance(slot)?;
        }
        for pool in design.spec().pools.iter().filter(|pool| pool.role == Role::Worker) {
            self.workers(pool)?;
        }
        Ok(())
    }

    fn disk(&self, pool: &Pool) -> Result<Disk> {
        let lacks = |what: &str| format!("pool {} has no {what}", pool.name);
        let disk = pool.disk.as_ref().with_context(|| lacks("disk"))?;
        let device = self.design.choices.get(&notes::BOOT_DEVICES.of(self.design.image(pool)?))?;
        Ok(Disk {
            device: device.with_context(|| lacks("boot device"))?,
            kind: disk.kind.clone().with_context(|| lacks("disk.type"))?,
            size_gb: disk.size_gb,
            iops: disk.iops,
            encrypted: true,
        })
    }

    fn user_data(&self, pool: &Pool, join_host: Option<&str>) -> Result<String> {
        let text = self.design.user_data(pool, join_host);
        ensure!(
            text.len() <= MAX_USER_DATA_BYTES,
            "the user data of pool {} has {} bytes, and AWS takes 16 KB; list fewer provider.aws.ssh.authorizedKeys",
            pool.name,
            text.len()
        );
        Ok(text)
    }

    fn instance(&mut self, slot: &Slot) -> Result<()> {
        let pool = self.design.pool_of(slot)?;
        let subnet = self.layout.control_subnet_of(slot)?;
        self.add(Instance {
            subnet: subnet.name.clone(),
            address: slot.address.to_string(),
            image: self.design.image(pool)?.to_owned(),
            machine_type: machine_type(pool)?,
            disk: self.disk(pool)?,
            security_groups: self.security_groups_of(pool),
            profile: pool.role.to_string(),
            metadata: metadata_closed_to_pods(),
            running: true,
            tags: self.for_controllers(self.tags(&slot.node.name, Some(pool))),
            node: slot.name.clone(),
            public_address: subnet.is_public,
            user_data: self.user_data(pool, None)?,
            controllers_tag: self.names.controllers_tag(),
        });
        Ok(())
    }

    fn workers(&mut self, pool: &Pool) -> Result<()> {
        let subnet_layouts =
            pool.zones.iter().map(|zone| Ok(&self.layout.zone(zone)?.private)).collect::<Result<Vec<_>>>()?;
        let public_address = subnet_layouts.iter().all(|subnet| subnet.is_public);
        ensure!(
            public_address || subnet_layouts.iter().all(|subnet| !subnet.is_public),
            "pool {} would have public subnets in some zones and private ones in others; list a private subnet of \
             each zone in `subnetIds`",
            pool.name
        );
        let subnets = subnet_layouts.iter().map(|subnet| subnet.name.clone()).collect();
        let name = self.names.group(&pool.name);
        let member_tags = self.member_tags(&pool.name, Some(pool));
        let mixed_instances = mixed_instances(pool);
        let launch = LaunchSettings {
            image: self.design.image(pool)?.to_owned(),
            machine_type: machine_type(pool)?,
            // AWS refuses a template that asks for spot capacity in a group that does so itself.
            spot: pool.spot && mixed_instances.is_none(),
            disk: self.disk(pool)?,
            public_address,
            security_groups: self.security_groups_of(pool),
            profile: pool.role.to_string(),
            metadata: metadata_closed_to_pods(),
            user_data: self.user_data(pool, Some(JOIN_HOST))?,
            instance_tags: self.for_controllers(member_tags.clone()),
            volume_tags: member_tags.clone(),
            interface_tags: member_tags,
            other_settings: [].into(),
        };
        let tags = self.tags(&pool.name, Some(pool));
        self.add(LaunchTemplate { name: name.clone(), launch, tags: tags.clone() });

        let mut tags = self.for_controllers(tags);
        if pool.is_autoscaled()
            && let Some(plan) = self.design.blueprint.pool(&pool.name)
        {
            tags.0.extend(autoscaler_tags(self.names, plan, pool));
        }
        let size = self.design.sizes.get(&pool.name).with_context(|| format!("pool {} has no size", pool.name))?;
        self.add(AutoScalingGroup {
            name,
            template: pool.name.clone(),
            template_version: LATEST.to_owned(),
            mixed_instances,
            // Without the termination handler, capacity rebalancing would terminate members that were not drained.
            capacity_rebalance: pool.spot.then(|| self.design.blueprint.has_addon(TERMINATION_HANDLER)),
            subnets,
            min: size.min,
            max: size.max,
            desired: size.desired,
            // Rebalancing between zones would terminate members that were not drained.
            suspended: ["AZRebalance".to_owned()].into(),
            tags,
            member_type: Some(MemberType { machine_type: machine_type(pool)?, spot: pool.spot }),
        });
        Ok(())
    }
}
