//! Launch templates. Groups use the latest version, so that is what is compared.

use std::collections::BTreeSet;

use keelyard_engine::Key;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::balancer::INTERNAL;
use super::{Disk, LoadBalancer, Metadata, Profile, SecurityGroup, Tagged};
use crate::client::{Client, Xml};
use crate::resource::{Context, Found, Handle, Kind};
use crate::tags::Tags;
use crate::{Aws, Result, text};

/// Stands in user data for the internal balancer's name, which is known only once that exists.
pub const JOIN_HOST: &str = "internal-load-balancer.keelyard.invalid";
pub const LATEST: &str = "$Latest";

/// The parts of a version that [`Launch`] has fields for.
const KNOWN: &[&str] = &[
    "imageId",
    "instanceType",
    "iamInstanceProfile",
    "securityGroupIdSet",
    "networkInterfaceSet",
    "blockDeviceMappingSet",
    "metadataOptions",
    "instanceMarketOptions",
    "userData",
    "tagSpecificationSet",
];

/// What a version of a template makes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    pub image: String,
    pub machine_type: String,
    pub spot: bool,
    pub disk: Disk,
    pub public_address: bool,
    pub security_groups: BTreeSet<String>,
    pub profile: String,
    pub metadata: Metadata,
    #[serde(serialize_with = "digest")]
    pub user_data: String,
    pub instance_tags: Tags,
    pub volume_tags: Tags,
    pub interface_tags: Tags,
    /// Whatever else was set by hand.
    pub other_settings: BTreeSet<String>,
}

fn digest<S: Serializer>(content: &str, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    let digest = hex::encode(text::sha256(content));
    serializer.serialize_str(&format!("{} bytes, SHA-256 {digest:.16}", content.len()))
}

impl Launch {
    pub(crate) fn read(version: &Xml, found: &Found) -> Self {
        let data = version.at("launchTemplateData");
        let (disk, interface) = (data.at("blockDeviceMappingSet/item"), data.at("networkInterfaceSet/item"));
        let tags = |kind: &str| {
            let own = data.list("tagSpecificationSet").find(|one| one.text("resourceType") == kind);
            own.map(Tags::of_ec2).unwrap_or_default()
        };
        let is_other = |part: &&Xml| match KNOWN.contains(&part.name.as_str()) {
            true => {
                matches!(part.name.as_str(), "blockDeviceMappingSet" | "networkInterfaceSet") && part.children.len() > 1
            }
            false => !part.children.is_empty() || !part.text.trim().is_empty(),
        };
        let mut user_data = text::from_base64(data.text("userData"));
        if let Some(balancer) = found.handle(&LoadBalancer::named(INTERNAL)).filter(|one| !one.detail.is_empty()) {
            user_data = user_data.replace(&balancer.detail, JOIN_HOST);
        }
        let groups = data.texts("securityGroupIdSet").chain(interface.texts("groupSet"));
        Self {
            image: data.string("imageId"),
            machine_type: data.string("instanceType"),
            spot: data.text("instanceMarketOptions/marketType") == "spot",
            disk: Disk {
                device: disk.string("deviceName"),
                kind: disk.string("ebs/volumeType"),
                size_gb: disk.number("ebs/volumeSize").unwrap_or_default(),
                iops: disk.number("ebs/iops"),
                encrypted: disk.flag("ebs/encrypted"),
            },
            public_address: interface.flag("associatePublicIpAddress"),
            security_groups: groups.map(|id| found.name(id)).collect(),
            profile: found.name(data.text("iamInstanceProfile/name")),
            metadata: Metadata::read(data),
            user_data,
            instance_tags: tags("instance"),
            volume_tags: tags("volume"),
            interface_tags: tags("network-interface"),
            other_settings: data.children.iter().filter(is_other).map(|part| part.name.clone()).collect(),
        }
    }

    fn data(&self, cx: &Context<'_>) -> Result<Value> {
        let host = &cx.handle(&LoadBalancer::named(INTERNAL))?.detail;
        let mut data = json!({
            "ImageId": self.image,
            "InstanceType": self.machine_type,
            "InstanceMarketOptions": self.spot.then(|| json!({"MarketType": "spot"})),
            "BlockDeviceMapping": self.disk.mapping(),
            "IamInstanceProfile": {"Name": cx.id::<Profile>(&self.profile)?},
            "MetadataOptions": self.metadata.options(),
            "UserData": text::base64(self.user_data.replace(JOIN_HOST, host)),
            "TagSpecification": [
                self.instance_tags.on("instance"),
                self.volume_tags.on("volume"),
                self.interface_tags.on("network-interface"),
            ],
        });
        let groups = cx.ids::<SecurityGroup>(&self.security_groups)?;
        if self.public_address {
            data["NetworkInterface"] = json!([{
                "DeviceIndex": 0,
                "AssociatePublicIpAddress": true,
                "SecurityGroupId": groups,
                "DeleteOnTermination": true,
            }]);
        } else {
            data["SecurityGroupId"] = json!(groups);
        }
        Ok(data)
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    pub name: String,
    pub launch: Launch,

    pub tags: Tags,
}

impl Kind for Template {
    const KIND: &'static str = "launch-template";
    const CHANGEABLE: &'static [&'static str] = &["launch", "tags"];
    const OUTLIVES: &'static [&'static str] = &[SecurityGroup::KIND, Profile::KIND, LoadBalancer::KIND];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        let groups = self.launch.security_groups.iter().map(|name| SecurityGroup::named(name));
        groups.chain([Profile::named(&self.launch.profile), LoadBalancer::named(INTERNAL)]).collect()
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = json!({
            "LaunchTemplateName": self.name,
            "LaunchTemplateData": self.launch.data(cx)?,
            "TagSpecification": [self.tags.on("launch-template")],
        });
        let made = cx.client.create_in_ec2("CreateLaunchTemplate", &self.name, request).await?;
        Ok(Handle::new(made.required("launchTemplate/launchTemplateId")?))
    }

    /// A version too many does no harm: members are judged by what theirs says, not by its number.
    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        let request = json!({"LaunchTemplateId": handle.id, "LaunchTemplateData": self.launch.data(cx)?});
        cx.client.ec2("CreateLaunchTemplateVersion", request).done().await?;
        self.tags.put_in_ec2(&was.tags, &[&handle.id], cx.client).await?;
        Ok(handle.clone())
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.ec2("DeleteLaunchTemplate", json!({"LaunchTemplateId": handle.id})).remove().await
    }
}

/// The latest version of every template in the region, which takes one call however many pools there are.
pub async fn latest_versions(client: &Client) -> Result<Vec<Xml>> {
    let request = json!({"LaunchTemplateVersion": [LATEST], "MaxResults": 200});
    client.ec2("DescribeLaunchTemplateVersions", request).list("launchTemplateVersionSet").await
}

/// Empty if the version is gone.
pub async fn version(client: &Client, template: &str, number: &str) -> Result<Xml> {
    let request = json!({"LaunchTemplateId": template, "LaunchTemplateVersion": [number]});
    let call = client.ec2("DescribeLaunchTemplateVersions", request).unless_gone();
    Ok(call.list("launchTemplateVersionSet").await?.pop().unwrap_or_default())
}

pub struct Listing {
    templates: Vec<Tagged>,
    versions: Vec<Xml>,
}

pub async fn list(aws: &Aws) -> Result<Listing> {
    let templates = aws.own_in_ec2("DescribeLaunchTemplates", "launchTemplates", json!({"MaxResults": 200}));
    let (templates, mut versions) = tokio::try_join!(templates, latest_versions(&aws.client))?;
    for template in &templates {
        let id = template.item.text("launchTemplateId");
        // It was made between the two listings.
        if versions.iter().all(|version| version.text("launchTemplateId") != id) {
            versions.push(version(&aws.client, id, LATEST).await?);
        }
    }
    Ok(Listing { templates, versions })
}

impl Listing {
    pub fn read(self, found: &mut Found) -> Result<()> {
        for Tagged { item, tags } in self.templates {
            let id = item.text("launchTemplateId");
            let Some(latest) = self.versions.iter().find(|one| one.text("launchTemplateId") == id) else { continue };
            let (name, launch) = (item.string("launchTemplateName"), Launch::read(latest, found));
            found.add(Template { name, launch, tags }, Handle::new(id))?;
        }
        Ok(())
    }
}
