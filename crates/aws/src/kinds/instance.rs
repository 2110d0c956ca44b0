//! The control plane's machines.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow};
use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ResourceKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Disk, InstanceProfile, Listing, MetadataOptions, SecurityGroup, Subnet, name_if_any, update_if_kind_in};
use crate::api::{Client, backoff, filter};
use crate::ownership::{RESOURCE_TAG, Tags, cluster_tag_filter};
use crate::terraform::{CONTROL_PLANE, Exporter};
use crate::{Aws, Result, text};

/// Holds the disk that a machine was created with, so that growing its volume by hand does not replace it.
const DISK_TAG: &str = "keelyard.io/disk";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub subnet: String,
    pub address: String,
    pub image: String,
    pub machine_type: String,
    pub disk: Disk,
    pub security_groups: BTreeSet<String>,
    pub profile: String,
    pub metadata: MetadataOptions,
    pub running: bool,
    pub tags: Tags,
    /// Its name in Kubernetes.
    #[serde(skip)]
    pub node: String,
    /// It is not compared, since a stopped machine has no public address.
    #[serde(skip)]
    pub public_address: bool,
    /// It is not compared, since it is read only at the first boot.
    #[serde(skip)]
    pub user_data: String,
    /// The one tag that the boot volume does not get, so that the controllers do not take it for a volume of theirs.
    #[serde(skip)]
    pub controllers_tag: String,
}

/// An instance that has only just been launched may be listed without these ids.
#[derive(Clone, Default)]
pub struct Attributes {
    interface_id: Option<String>,
    boot_volume_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    instance_id: String,
    #[serde(rename = "instanceState/name")]
    state: String,
    image_id: String,
    instance_type: String,
    subnet_id: String,
    private_ip_address: String,
    ip_address: Option<String>,
    #[serde(rename = "iamInstanceProfile/arn")]
    profile_arn: Option<String>,
    metadata_options: MetadataOptions,
    network_interface_set: Vec<Interface>,
    root_device_name: Option<String>,
    block_device_mapping: Vec<Volume>,
    tag_set: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Interface {
    network_interface_id: String,
    #[serde(rename = "attachment/deviceIndex")]
    device_index: Option<u32>,
    group_set: Vec<GroupReference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupReference {
    group_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    device_name: String,
    #[serde(rename = "ebs/volumeId")]
    volume_id: Option<String>,
}

/// The fields that a terminated instance still has.
#[derive(Deserialize)]
struct State {
    #[serde(rename = "instanceState/name")]
    name: String,
    #[serde(rename = "stateReason/message")]
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation<T> {
    instances_set: Vec<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProfileAssociation {
    association_id: String,
}

impl Reply {
    fn interface(&self) -> Option<&Interface> {
        let interfaces = &self.network_interface_set;
        interfaces.iter().find(|interface| interface.device_index == Some(0)).or(interfaces.first())
    }

    fn attributes(&self) -> Attributes {
        let is_boot = |volume: &&Volume| Some(&volume.device_name) == self.root_device_name.as_ref();
        Attributes {
            interface_id: self.interface().map(|interface| interface.network_interface_id.clone()),
            boot_volume_id: self.block_device_mapping.iter().find(is_boot).and_then(|boot| boot.volume_id.clone()),
        }
    }
}

pub fn is_running(state: &str) -> bool {
    matches!(state, "pending" | "running")
}

/// The private DNS name that EC2 gives to this address.
pub fn private_name(region: &str, address: &str) -> String {
    let domain = if region == "us-east-1" { "ec2.internal".to_owned() } else { format!("{region}.compute.internal") };
    format!("ip-{}.{domain}", address.replace('.', "-"))
}

pub async fn list(aws: &Aws) -> Result<Vec<Reply>> {
    list_non_terminated(&aws.client, vec![cluster_tag_filter(&aws.id), filter("tag-key", [RESOURCE_TAG])]).await
}

/// The instances that match the filters, and are neither terminating nor terminated.
pub async fn list_non_terminated<T: DeserializeOwned>(client: &Client, mut filters: Vec<Value>) -> Result<Vec<T>> {
    filters.push(filter("instance-state-name", ["pending", "running", "stopping", "stopped"]));
    let call = client.ec2("DescribeInstances", json!({"Filter": filters, "MaxResults": 1000}));
    let reservations: Vec<Reservation<T>> = call.list("reservationSet").await?;
    Ok(reservations.into_iter().flat_map(|reservation| reservation.instances_set).collect())
}

/// `None` if AWS does not list it, or not yet.
async fn state_of(client: &Client, id: &str) -> Result<Option<State>> {
    let call = client.ec2("DescribeInstances", json!({"InstanceId": [id]})).ignore_not_found();
    let reservation: Option<Reservation<State>> = call.first("reservationSet").await?;
    Ok(reservation.and_then(|reservation| reservation.instances_set.into_iter().next()))
}

async fn wait_until_running(client: &Client, id: &str) -> Result<()> {
    let mut backoff = backoff();
    loop {
        match state_of(client, id).await? {
            Some(state) if state.name == "running" => return Ok(()),
            Some(State { name, reason }) if name == "shutting-down" || name == "terminated" => {
                let reason = reason.as_deref().unwrap_or("it gives no reason");
                return Err(anyhow!("AWS terminated {id} while it was starting: {reason}").into());
            }
            _ => {}
        }
        backoff.wait().await;
    }
}

async fn set_profile(client: &Client, id: &str, profile: &str) -> Result<()> {
    let request = json!({"Filter": [filter("instance-id", [id]), filter("state", ["associating", "associated"])]});
    let call = client.ec2("DescribeIamInstanceProfileAssociations", request);
    let call = match call.first::<ProfileAssociation>("iamInstanceProfileAssociationSet").await? {
        Some(old) => client.ec2(
            "ReplaceIamInstanceProfileAssociation",
            json!({"AssociationId": old.association_id, "IamInstanceProfile": {"Name": profile}}),
        ),
        None => client
            .ec2("AssociateIamInstanceProfile", json!({"InstanceId": id, "IamInstanceProfile": {"Name": profile}})),
    };
    call.not_idempotent().retry_on(&["InvalidParameterValue: instance profile"]).execute().await
}

impl Instance {
    /// The tags of its boot volume and its network interface.
    fn volume_and_interface_tags(&self) -> Tags {
        self.tags.clone().without(&self.controllers_tag)
    }
}

impl ResourceKind for Instance {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "instance";
    const UPDATABLE: &'static [&'static str] = &["securityGroups", "profile", "metadata", "running", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        let groups = self.security_groups.iter().map(|name| SecurityGroup::key(name));
        groups.chain([Subnet::key(&self.subnet), InstanceProfile::key(&self.profile)]).collect()
    }

    fn on_replaced(&self, dependency: &ResourceKey) -> ChangeEffect {
        update_if_kind_in(&[SecurityGroup::KIND, InstanceProfile::KIND], dependency)
    }

    fn node(&self) -> Option<&str> {
        Some(&self.node)
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for reply in &listing.instances {
            let groups = reply.interface().into_iter().flat_map(|interface| &interface.group_set);
            let instance = Self {
                subnet: found.name_or_id(&reply.subnet_id),
                address: reply.private_ip_address.clone(),
                image: reply.image_id.clone(),
                machine_type: reply.instance_type.clone(),
                disk: reply.tag_set.get(DISK_TAG).and_then(Disk::from_tag).unwrap_or_default(),
                security_groups: groups.map(|group| found.name_or_id(&group.group_id)).collect(),
                profile: name_if_any(found, reply.profile_arn.as_deref().and_then(|arn| arn.rsplit('/').next())),
                metadata: reply.metadata_options.clone(),
                running: is_running(&reply.state),
                tags: aws.managed_tags(&reply.tag_set).without(DISK_TAG),
                node: private_name(&aws.settings.region, &reply.private_ip_address),
                public_address: reply.ip_address.is_some(),
                user_data: String::new(),
                controllers_tag: aws.names().controllers_tag(),
            };
            found.add(instance, Handle::new(&reply.instance_id).with(reply.attributes()))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let own_tags = self.tags.clone().with(DISK_TAG, self.disk.tag());
        let attached_tags = self.volume_and_interface_tags();
        let request = json!({
            "MinCount": 1,
            "MaxCount": 1,
            "ImageId": self.image,
            "InstanceType": self.machine_type,
            "NetworkInterface": [{
                "DeviceIndex": 0,
                "SubnetId": dependencies.id::<Subnet>(&self.subnet)?,
                "PrivateIpAddress": self.address,
                "AssociatePublicIpAddress": self.public_address,
                "SecurityGroupId": dependencies.ids::<SecurityGroup>(&self.security_groups)?,
                "DeleteOnTermination": true,
            }],
            "IamInstanceProfile": {"Name": dependencies.id::<InstanceProfile>(&self.profile)?},
            "BlockDeviceMapping": self.disk.mapping(),
            "MetadataOptions": self.metadata.options(),
            "UserData": text::base64(&self.user_data),
            "TagSpecification": [
                own_tags.tag_specification("instance"),
                attached_tags.tag_specification("volume"),
                attached_tags.tag_specification("network-interface"),
            ],
        });
        let id: String =
            aws.client.create_in_ec2("RunInstances", &self.name(), request, "instancesSet/item/instanceId").await?;
        wait_until_running(&aws.client, &id).await?;
        Ok(Handle::new(id).with(Attributes::default()))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        aws: &Aws,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<Attributes>> {
        let client = &aws.client;
        let id = current.id.as_str();
        let previous = &current.resource;
        let Attributes { interface_id, boot_volume_id } = &current.attributes;
        let interface = interface_id.as_deref().with_context(|| format!("AWS lists no network interface for {id}"))?;
        if self.security_groups != previous.security_groups {
            let groups = dependencies.ids::<SecurityGroup>(&self.security_groups)?;
            let request = json!({"NetworkInterfaceId": interface, "SecurityGroupId": groups});
            client.ec2("ModifyNetworkInterfaceAttribute", request).execute().await?;
        }
        if self.metadata != previous.metadata {
            let mut request = self.metadata.options();
            request["InstanceId"] = json!(id);
            client.ec2("ModifyInstanceMetadataOptions", request).execute().await?;
        }
        // The machine's own tags come last, since only they are compared.
        let attached_ids = Vec::from_iter(boot_volume_id.as_deref().into_iter().chain([interface]));
        self.volume_and_interface_tags()
            .sync_in_ec2(&previous.volume_and_interface_tags(), &attached_ids, client)
            .await?;
        self.tags.sync_in_ec2(&previous.tags, &[id], client).await?;
        if !previous.running {
            let call = client.ec2("StartInstances", json!({"InstanceId": [id]}));
            call.blocked_by(&["IncorrectInstanceState"]).execute().await?;
        }
        wait_until_running(client, id).await?;
        if self.profile != previous.profile {
            set_profile(client, id, dependencies.id::<InstanceProfile>(&self.profile)?).await?;
        }
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        aws.client.ec2("TerminateInstances", json!({"InstanceId": [current.id]})).execute_delete().await?;
        let mut backoff = backoff();
        while state_of(&aws.client, &current.id).await?.is_some_and(|state| state.name != "terminated") {
            backoff.wait().await;
        }
        Ok(())
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self {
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
        } = self;
        let user_data = exporter.module.file(format!("user-data/{}.txt", self.name()), user_data);
        let disk_tag = format!("tags[\"{DISK_TAG}\"]");
        let set_once = [
            "ami",
            "instance_type",
            "user_data",
            "user_data_replace_on_change",
            "associate_public_ip_address",
            "root_block_device",
            &disk_tag,
        ];
        let block = exporter
            .block("aws_instance")
            .set("ami", image)
            .set("instance_type", machine_type)
            .set("subnet_id", exporter.subnet_id(subnet))
            .set("private_ip", address)
            .set("associate_public_ip_address", public_address)
            .set("iam_instance_profile", attribute("aws_iam_instance_profile", profile, "name"))
            .set("user_data", user_data)
            .set("vpc_security_group_ids", exporter.security_group_ids(security_groups))
            .set("tags", tags.clone().with(DISK_TAG, disk.tag()))
            .set("depends_on", exporter.routes_of([subnet]))
            .nest(metadata.export())
            .nest(disk.export("root_block_device").set("tags", self.volume_and_interface_tags()))
            .ignore_changes(
                "It holds etcd. Replace one at a time, with -replace, and run `keelyard apply` in between.",
                &set_once,
            );
        exporter.add(CONTROL_PLANE, block, import);
    }
}
