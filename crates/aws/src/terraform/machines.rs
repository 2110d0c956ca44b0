//! The control plane's instances, and the workers' templates and groups.

use keelyard_cloud::terraform::{Block, attribute, call};
use serde_json::json;

use super::Exporter;
use super::network::group_ids;
use crate::kinds::balancer::INTERNAL;
use crate::kinds::instance::DISK_TAG;
use crate::kinds::template::JOIN_HOST;
use crate::kinds::*;

const CONTROL_PLANE: &str = "control-plane";
const WORKERS: &str = "workers";

fn metadata_options(Metadata { endpoint, tokens, hop_limit }: &Metadata) -> Block {
    let block = Block::new("metadata_options").set("http_endpoint", endpoint).set("http_tokens", tokens);
    block.set("http_put_response_hop_limit", hop_limit)
}

/// Its device is the image's own.
fn volume(head: &str, Disk { device: _, kind, size_gb, iops, encrypted }: &Disk) -> Block {
    let block = Block::new(head).set("volume_type", kind).set("volume_size", size_gb).set("iops", iops);
    block.set("encrypted", encrypted).set("delete_on_termination", true)
}

impl Exporter<'_> {
    pub(super) fn instance(&mut self, instance: &Instance) {
        let Instance {
            subnet,
            address,
            image,
            machine_type,
            disk,
            security_groups,
            profile,
            metadata,
            tags,
            public_address,
            user_data,
            running: _,
            node: _,
            controllers_tag: _,
        } = instance;
        let user_data = self.module.file(format!("user-data/{}.txt", self.name), user_data);
        let disk_tag = format!("tags[\"{DISK_TAG}\"]");
        let for_good = [
            "ami",
            "instance_type",
            "user_data",
            "user_data_replace_on_change",
            "associate_public_ip_address",
            "root_block_device",
            &disk_tag,
        ];
        let block = self
            .block("aws_instance")
            .set("ami", image)
            .set("instance_type", machine_type)
            .set("subnet_id", self.subnet_id(subnet))
            .set("private_ip", address)
            .set("associate_public_ip_address", public_address)
            .set("iam_instance_profile", attribute("aws_iam_instance_profile", profile, "name"))
            .set("user_data", user_data)
            .set("vpc_security_group_ids", group_ids(security_groups))
            .set("tags", tags.clone().with(DISK_TAG, disk.tag()))
            .nest(metadata_options(metadata))
            .nest(volume("root_block_device", disk).set("tags", instance.tags_of_parts()))
            .ignoring(
                "It holds etcd. Replace one at a time, with -replace, and run `keelyard apply` in between.",
                &for_good,
            );
        self.add(CONTROL_PLANE, block);
    }

    pub(super) fn template(&mut self, Template { name, launch, tags }: &Template) {
        let Launch {
            image,
            machine_type,
            spot,
            disk,
            public_address,
            security_groups,
            profile,
            metadata,
            user_data,
            instance_tags,
            volume_tags,
            interface_tags,
            other_settings: _,
        } = launch;
        let user_data = self.module.file(format!("user-data/{}.txt", self.name), user_data);
        let user_data =
            call("replace", &[json!(user_data), json!(JOIN_HOST), json!(attribute("aws_lb", INTERNAL, "dns_name"))]);
        let interface =
            Block::new("network_interfaces").set("device_index", 0).set("associate_public_ip_address", true);
        let interface = interface.set("delete_on_termination", true).set("security_groups", group_ids(security_groups));
        let parts = [("instance", instance_tags), ("volume", volume_tags), ("network-interface", interface_tags)];
        let block = self
            .block("aws_launch_template")
            .set("name", name)
            .set("image_id", image)
            .set("instance_type", machine_type)
            .set("user_data", call("base64encode", &[json!(user_data)]))
            .set("vpc_security_group_ids", (!public_address).then(|| group_ids(security_groups)))
            .set("tags", tags)
            .nest_all(public_address.then_some(interface))
            .nest_all(spot.then(|| Block::new("instance_market_options").set("market_type", "spot")))
            .nest(
                Block::new("iam_instance_profile").set("name", attribute("aws_iam_instance_profile", profile, "name")),
            )
            .nest(metadata_options(metadata))
            .nest(Block::new("block_device_mappings").set("device_name", &disk.device).nest(volume("ebs", disk)))
            .nest_all(
                parts.map(|(kind, tags)| Block::new("tag_specifications").set("resource_type", kind).set("tags", tags)),
            );
        self.add(WORKERS, block);
    }

    pub(super) fn group(&mut self, group: &Group) {
        let Group { name, template, template_version, subnets, min, max, desired, suspended, tags } = group;
        let tag = |(key, value): (&String, &String)| {
            Block::new("tag").set("key", key).set_even_if_empty("value", value).set("propagate_at_launch", false)
        };
        let template = Block::new("launch_template").set("id", attribute("aws_launch_template", template, "id"));
        let unread =
            ["force_delete", "force_delete_warm_pool", "ignore_failed_scaling_activities", "wait_for_capacity_timeout"];
        let block = self
            .block("aws_autoscaling_group")
            .set("name", name)
            .set("min_size", min)
            .set("max_size", max)
            .set("desired_capacity", desired)
            .set("suspended_processes", suspended)
            .set("vpc_zone_identifier", Vec::from_iter(subnets.iter().map(|name| self.subnet_id(name))))
            .nest(template.set("version", template_version))
            .nest_all(tags.0.iter().map(tag));
        let block = match min == max {
            true => block.ignoring("An import cannot read these.", &unread),
            false => block.ignoring(
                "The size is the autoscaler's, and an import cannot read the rest.",
                &[&["desired_capacity"][..], &unread].concat(),
            ),
        };
        self.add(WORKERS, block);
    }
}
