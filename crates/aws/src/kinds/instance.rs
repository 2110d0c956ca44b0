//! The control plane's machines.

use std::collections::BTreeSet;

use anyhow::anyhow;
use keelyard_engine::Key;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Profile, SecurityGroup, Subnet};
use crate::client::{Client, Pauses, Xml, filter};
use crate::resource::{Context, Found, Handle, Kind};
use crate::tags::{RESOURCE_TAG, Tags, carrying};
use crate::{Aws, Result, text};

/// Holds the disk that a machine was made with, so that growing its volume by hand does not cost it its life.
pub const DISK_TAG: &str = "keelyard.io/disk";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Disk {
    pub device: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(rename = "sizeGB")]
    pub size_gb: u32,
    pub iops: Option<u32>,
    pub encrypted: bool,
}

impl Disk {
    pub(super) fn mapping(&self) -> Value {
        let volume = json!({
            "VolumeType": self.kind,
            "VolumeSize": self.size_gb,
            "Iops": self.iops,
            "Encrypted": self.encrypted,
            "DeleteOnTermination": true,
        });
        json!([{"DeviceName": self.device, "Ebs": volume}])
    }

    pub fn tag(&self) -> String {
        let encryption = if self.encrypted { "encrypted" } else { "plain" };
        format!("{} {} {} {} {encryption}", self.device, self.kind, self.size_gb, self.iops.unwrap_or_default())
    }

    fn from_tag(tag: &str) -> Option<Self> {
        let [device, kind, size, iops, encryption] = Vec::from_iter(tag.split(' ')).try_into().ok()?;
        Some(Self {
            device: device.to_owned(),
            kind: kind.to_owned(),
            size_gb: size.parse().ok()?,
            iops: iops.parse().ok().filter(|iops| *iops > 0),
            encrypted: encryption == "encrypted",
        })
    }
}

/// Who can use the instance metadata service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub endpoint: String,
    pub tokens: String,
    pub hop_limit: u32,
}

impl Metadata {
    pub(super) fn read(item: &Xml) -> Self {
        Self {
            endpoint: item.string("metadataOptions/httpEndpoint"),
            tokens: item.string("metadataOptions/httpTokens"),
            hop_limit: item.number("metadataOptions/httpPutResponseHopLimit").unwrap_or_default(),
        }
    }

    pub(super) fn options(&self) -> Value {
        json!({"HttpEndpoint": self.endpoint, "HttpTokens": self.tokens, "HttpPutResponseHopLimit": self.hop_limit})
    }
}

/// Its handle's detail is its network interface, and the parts are its boot volume.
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
    pub metadata: Metadata,
    pub running: bool,
    pub tags: Tags,
    /// Its name in Kubernetes.
    #[serde(skip)]
    pub node: String,
    /// A machine that is stopped has none, so it cannot be compared.
    #[serde(skip)]
    pub public_address: bool,
    /// It is read only at the first boot.
    #[serde(skip)]
    pub user_data: String,
    /// The one tag that its volume lacks, or the controllers would take that for theirs.
    #[serde(skip)]
    pub controllers_tag: String,
}

impl Instance {
    pub fn tags_of_parts(&self) -> Tags {
        self.tags.clone().without(&self.controllers_tag)
    }

    async fn set_profile(&self, id: &str, cx: &Context<'_>) -> Result<()> {
        let profile = json!({"Name": cx.id::<Profile>(&self.profile)?});
        let request = json!({"Filter": [filter("instance-id", [id]), filter("state", ["associating", "associated"])]});
        let call = cx.client.ec2("DescribeIamInstanceProfileAssociations", request);
        let call = match call.list("iamInstanceProfileAssociationSet").await?.first() {
            Some(old) => cx.client.ec2(
                "ReplaceIamInstanceProfileAssociation",
                json!({"AssociationId": old.text("associationId"), "IamInstanceProfile": profile}),
            ),
            None => {
                cx.client.ec2("AssociateIamInstanceProfile", json!({"InstanceId": id, "IamInstanceProfile": profile}))
            }
        };
        call.once().awaiting(&["InvalidParameterValue: instance profile"]).done().await
    }
}

impl Kind for Instance {
    const KIND: &'static str = "instance";
    const CHANGEABLE: &'static [&'static str] = &["securityGroups", "profile", "metadata", "running", "tags"];
    const OUTLIVES: &'static [&'static str] = &[SecurityGroup::KIND, Profile::KIND];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        let groups = self.security_groups.iter().map(|name| SecurityGroup::named(name));
        groups.chain([Subnet::named(&self.subnet), Profile::named(&self.profile)]).collect()
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let (own, parts) = (self.tags.clone().with(DISK_TAG, self.disk.tag()), self.tags_of_parts());
        let request = json!({
            "MinCount": 1,
            "MaxCount": 1,
            "ImageId": self.image,
            "InstanceType": self.machine_type,
            "NetworkInterface": [{
                "DeviceIndex": 0,
                "SubnetId": cx.id::<Subnet>(&self.subnet)?,
                "PrivateIpAddress": self.address,
                "AssociatePublicIpAddress": self.public_address,
                "SecurityGroupId": cx.ids::<SecurityGroup>(&self.security_groups)?,
                "DeleteOnTermination": true,
            }],
            "IamInstanceProfile": {"Name": cx.id::<Profile>(&self.profile)?},
            "BlockDeviceMapping": self.disk.mapping(),
            "MetadataOptions": self.metadata.options(),
            "UserData": text::base64(&self.user_data),
            "TagSpecification": [own.on("instance"), parts.on("volume"), parts.on("network-interface")],
        });
        let made = cx.client.create_in_ec2("RunInstances", &self.name(), request).await?;
        running(cx.client, &made.required("instancesSet/item/instanceId")?).await
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        let (client, id) = (cx.client, handle.id.as_str());
        if self.security_groups != was.security_groups {
            let groups = cx.ids::<SecurityGroup>(&self.security_groups)?;
            let request = json!({"NetworkInterfaceId": handle.detail, "SecurityGroupId": groups});
            client.ec2("ModifyNetworkInterfaceAttribute", request).done().await?;
        }
        if self.metadata != was.metadata {
            let mut request = self.metadata.options();
            request["InstanceId"] = json!(id);
            client.ec2("ModifyInstanceMetadataOptions", request).done().await?;
        }
        // The machine's own tags come last, since only they are compared.
        let parts = Vec::from_iter(handle.parts.iter().chain([&handle.detail]).map(String::as_str));
        self.tags_of_parts().put_in_ec2(&was.tags_of_parts(), &parts, client).await?;
        self.tags.put_in_ec2(&was.tags, &[id], client).await?;
        if !was.running {
            let call = client.ec2("StartInstances", json!({"InstanceId": [id]}));
            call.blocked_by(&["IncorrectInstanceState"]).done().await?;
        }
        let handle = running(client, id).await?;
        if self.profile != was.profile {
            self.set_profile(id, cx).await?;
        }
        Ok(handle)
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.ec2("TerminateInstances", json!({"InstanceId": [handle.id]})).remove().await?;
        wait(client, &handle.id, |state| matches!(state, "" | "terminated")).await.map(drop)
    }
}

async fn running(client: &Client, id: &str) -> Result<Handle> {
    let item = wait(client, id, |state| matches!(state, "running" | "shutting-down" | "terminated")).await?;
    match item.text("instanceState/name") {
        "running" => Ok(handle(&item)),
        _ => Err(anyhow!("AWS ended {id} as it started: {}", item.text("stateReason/message")).into()),
    }
}

/// The state of an instance that AWS does not list is empty.
async fn wait(client: &Client, id: &str, is_awaited: fn(&str) -> bool) -> Result<Xml> {
    let mut pauses = Pauses::default();
    loop {
        let reply =
            client.ec2("DescribeInstances", json!({"InstanceId": [id]})).unless_gone().only("reservationSet").await?;
        let item = reply.at("instancesSet/item");
        if is_awaited(item.text("instanceState/name")) {
            return Ok(item.clone());
        }
        pauses.wait().await;
    }
}

fn interface(item: &Xml) -> &Xml {
    let first = item.list("networkInterfaceSet").find(|one| one.text("attachment/deviceIndex") == "0");
    first.unwrap_or(item.at("networkInterfaceSet/item"))
}

fn handle(item: &Xml) -> Handle {
    let boot = item.list("blockDeviceMapping").filter(|one| one.text("deviceName") == item.text("rootDeviceName"));
    let parts = boot.map(|one| one.string("ebs/volumeId")).collect();
    Handle { parts, ..Handle::new(item.text("instanceId")).with(interface(item).text("networkInterfaceId")) }
}

pub fn is_running(item: &Xml) -> bool {
    matches!(item.text("instanceState/name"), "pending" | "running")
}

/// The cluster's instances that are not ending, each as `trim` leaves it.
async fn living(aws: &Aws, only: Option<Value>, trim: fn(Xml) -> Xml) -> Result<Vec<Xml>> {
    let states = filter("instance-state-name", ["pending", "running", "stopping", "stopped"]);
    let filters = Vec::from_iter([carrying(&aws.id), states].into_iter().chain(only));
    let call = aws.client.ec2("DescribeInstances", json!({"Filter": filters, "MaxResults": 1000}));
    call.list_as("reservationSet", |one| one.into_child("instancesSet").children.into_iter().map(trim)).await
}

/// With the groups' members. There may be thousands, so only who and where each is.
pub async fn all_in_brief(aws: &Aws) -> Result<Vec<Xml>> {
    const KEPT: [&str; 7] =
        ["instanceId", "instanceState", "tagSet", "placement", "subnetId", "privateIpAddress", "ipAddress"];
    let brief = |mut item: Xml| {
        item.children.retain(|part| KEPT.contains(&part.name.as_str()));
        item.children.shrink_to_fit();
        item
    };
    living(aws, None, brief).await
}

pub struct Listing(Vec<Xml>);

pub async fn list(aws: &Aws) -> Result<Listing> {
    living(aws, Some(filter("tag-key", [RESOURCE_TAG])), std::convert::identity).await.map(Listing)
}

impl Listing {
    pub fn read(self, aws: &Aws, found: &mut Found) -> Result<()> {
        for item in &self.0 {
            let (tags, address) = (Tags::of_ec2(item), item.string("privateIpAddress"));
            let instance = Instance {
                subnet: found.name(item.text("subnetId")),
                image: item.string("imageId"),
                machine_type: item.string("instanceType"),
                disk: tags.get(DISK_TAG).and_then(Disk::from_tag).unwrap_or_default(),
                security_groups: interface(item).list("groupSet").map(|one| found.name(one.text("groupId"))).collect(),
                profile: found.name(item.text("iamInstanceProfile/arn").rsplit('/').next().unwrap_or_default()),
                metadata: Metadata::read(item),
                running: is_running(item),
                tags: tags.without(DISK_TAG),
                node: private_name(&aws.settings.region, &address),
                address,
                public_address: item.at("ipAddress").exists(),
                user_data: String::new(),
                controllers_tag: aws.names().controllers_tag(),
            };
            found.add(instance, handle(item))?;
        }
        Ok(())
    }
}

/// The private DNS name that EC2 gives to this address.
pub fn private_name(region: &str, address: &str) -> String {
    let domain = if region == "us-east-1" { "ec2.internal".to_owned() } else { format!("{region}.compute.internal") };
    format!("ip-{}.{domain}", address.replace('.', "-"))
}
