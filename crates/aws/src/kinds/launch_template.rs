//! Launch templates. Groups use the latest version, so that is what is compared.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_cloud::terraform::{Block, attribute, function_call};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ResourceKey};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::load_balancer::INTERNAL;
use super::{Disk, InstanceProfile, Listing, LoadBalancer, MetadataOptions, SecurityGroup, name_if_any};
use crate::api::Client;
use crate::ownership::Tags;
use crate::terraform::{Exporter, WORKERS};
use crate::{Aws, Result, text};

/// A placeholder in user data for the internal load balancer's DNS name, which is known only once that exists.
pub const JOIN_HOST: &str = "internal-load-balancer.keelyard.invalid";
pub const LATEST: &str = "$Latest";

/// The parts of a version that [`LaunchSettings`] has fields for.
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

#[derive(Clone, Debug, Serialize)]
pub struct LaunchTemplate {
    pub name: String,
    pub launch: LaunchSettings,
    pub tags: Tags,
}

/// The settings of one version of a launch template.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LaunchSettings {
    pub image: String,
    pub machine_type: String,
    /// False for a spot pool with several machine types, whose group asks for spot capacity.
    pub spot: bool,
    pub disk: Disk,
    pub public_address: bool,
    pub security_groups: BTreeSet<String>,
    pub profile: String,
    pub metadata: MetadataOptions,
    #[serde(serialize_with = "digest")]
    pub user_data: String,
    pub instance_tags: Tags,
    pub volume_tags: Tags,
    pub interface_tags: Tags,
    /// The names of any other settings that were added by hand.
    pub other_settings: BTreeSet<String>,
}

fn digest<S: Serializer>(content: &str, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    let digest = hex::encode(text::sha256(content));
    serializer.serialize_str(&format!("{} bytes, SHA-256 {digest:.16}", content.len()))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    launch_template_id: String,
    launch_template_name: String,
    tag_set: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub launch_template_id: String,
    pub version_number: String,
    launch_template_data: Data,
}

/// A version may leave out any of these, so what is missing reads as a difference and not as an error.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    image_id: Option<String>,
    instance_type: Option<String>,
    #[serde(rename = "instanceMarketOptions/marketType")]
    market_type: Option<String>,
    #[serde(rename = "iamInstanceProfile/name")]
    profile: Option<String>,
    security_group_id_set: Vec<String>,
    network_interface_set: Vec<InterfaceData>,
    block_device_mapping_set: Vec<DiskData>,
    metadata_options: MetadataOptions,
    user_data: Option<String>,
    tag_specification_set: Vec<TagData>,
    /// Every part by its name, with `None` for one that is empty.
    #[serde(rename = ".")]
    parts: BTreeMap<String, Option<IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InterfaceData {
    associate_public_ip_address: bool,
    group_set: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DiskData {
    device_name: Option<String>,
    #[serde(rename = "ebs/volumeType")]
    kind: Option<String>,
    #[serde(rename = "ebs/volumeSize")]
    size_gb: Option<u32>,
    #[serde(rename = "ebs/iops")]
    iops: Option<u32>,
    #[serde(rename = "ebs/encrypted")]
    encrypted: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TagData {
    resource_type: Option<String>,
    tag_set: Tags,
}

impl Data {
    fn tags(&self, resource_type: &str) -> Tags {
        let own = self.tag_specification_set.iter().find(|tags| tags.resource_type.as_deref() == Some(resource_type));
        own.map(|tags| tags.tag_set.clone()).unwrap_or_default()
    }

    fn other_settings(&self) -> BTreeSet<String> {
        let unknown = self.parts.iter().filter(|(name, content)| content.is_some() && !KNOWN.contains(&name.as_str()));
        let mut names = BTreeSet::from_iter(unknown.map(|(name, _)| name.clone()));
        if self.block_device_mapping_set.len() > 1 {
            names.insert("blockDeviceMappingSet".to_owned());
        }
        if self.network_interface_set.len() > 1 {
            names.insert("networkInterfaceSet".to_owned());
        }
        names
    }
}

impl Version {
    pub fn launch(&self, found: &FoundResources) -> LaunchSettings {
        let data = &self.launch_template_data;
        let interface = data.network_interface_set.first();
        let groups = data.security_group_id_set.iter().chain(interface.into_iter().flat_map(|own| &own.group_set));
        let disk = data.block_device_mapping_set.first().map(|disk| Disk {
            device: disk.device_name.clone().unwrap_or_default(),
            kind: disk.kind.clone().unwrap_or_default(),
            size_gb: disk.size_gb.unwrap_or_default(),
            iops: disk.iops,
            encrypted: disk.encrypted,
        });
        let mut user_data = data.user_data.as_deref().map(text::from_base64).unwrap_or_default();
        if let Some(balancer) = found.all::<LoadBalancer>().find(|balancer| balancer.resource.name() == INTERNAL) {
            user_data = user_data.replace(&balancer.attributes.dns_name, JOIN_HOST);
        }
        LaunchSettings {
            image: data.image_id.clone().unwrap_or_default(),
            machine_type: data.instance_type.clone().unwrap_or_default(),
            spot: data.market_type.as_deref() == Some("spot"),
            disk: disk.unwrap_or_default(),
            public_address: interface.is_some_and(|own| own.associate_public_ip_address),
            security_groups: groups.map(|id| found.name_or_id(id)).collect(),
            profile: name_if_any(found, data.profile.as_deref()),
            metadata: data.metadata_options.clone(),
            user_data,
            instance_tags: data.tags("instance"),
            volume_tags: data.tags("volume"),
            interface_tags: data.tags("network-interface"),
            other_settings: data.other_settings(),
        }
    }
}

pub struct Listed {
    reply: Reply,
    latest: Version,
}

/// The latest version of each of the cluster's templates, which takes one call however many pools there are.
pub async fn latest_versions(aws: &Aws) -> Result<Vec<Version>> {
    let request = json!({"LaunchTemplateVersion": [LATEST], "MaxResults": 200});
    let call =
        aws.client.ec2("DescribeLaunchTemplateVersions", request).with_name_suffix("launchTemplateName", &aws.id);
    call.list("launchTemplateVersionSet").await
}

/// `None` if the version is gone.
pub async fn version(client: &Client, template: &str, number: &str) -> Result<Option<Version>> {
    let request = json!({"LaunchTemplateId": template, "LaunchTemplateVersion": [number]});
    client.ec2("DescribeLaunchTemplateVersions", request).ignore_not_found().first("launchTemplateVersionSet").await
}

pub async fn list(aws: &Aws) -> Result<Vec<Listed>> {
    let call = aws.client.ec2("DescribeLaunchTemplates", aws.own_resources_filter(Some(200)));
    let (mut templates, mut versions) = tokio::try_join!(call.list::<Reply>("launchTemplates"), latest_versions(aws))?;
    templates.retain(|template| aws.owns(&template.tag_set));
    let mut listed = Vec::new();
    for reply in templates {
        let index = versions.iter().position(|version| version.launch_template_id == reply.launch_template_id);
        let latest = match index {
            Some(index) => Some(versions.swap_remove(index)),
            // The template was created between the two listings.
            None => version(&aws.client, &reply.launch_template_id, LATEST).await?,
        };
        if let Some(latest) = latest {
            listed.push(Listed { reply, latest });
        }
    }
    Ok(listed)
}

impl LaunchSettings {
    fn request(&self, dependencies: &Dependencies<'_>) -> anyhow::Result<Value> {
        let host = &dependencies.get::<LoadBalancer>(INTERNAL)?.attributes.dns_name;
        let mut data = json!({
            "ImageId": self.image,
            "InstanceType": self.machine_type,
            "InstanceMarketOptions": self.spot.then(|| json!({"MarketType": "spot"})),
            "BlockDeviceMapping": self.disk.mapping(),
            "IamInstanceProfile": {"Name": dependencies.id::<InstanceProfile>(&self.profile)?},
            "MetadataOptions": self.metadata.options(),
            "UserData": text::base64(self.user_data.replace(JOIN_HOST, host)),
            "TagSpecification": [
                self.instance_tags.tag_specification("instance"),
                self.volume_tags.tag_specification("volume"),
                self.interface_tags.tag_specification("network-interface"),
            ],
        });
        let groups = dependencies.ids::<SecurityGroup>(&self.security_groups)?;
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

impl ResourceKind for LaunchTemplate {
    type Cloud = Aws;
    type Attributes = ();

    const KIND: &'static str = "launch-template";
    const UPDATABLE: &'static [&'static str] = &["launch", "tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        let groups = self.launch.security_groups.iter().map(|name| SecurityGroup::key(name));
        groups.chain([InstanceProfile::key(&self.launch.profile), LoadBalancer::key(INTERNAL)]).collect()
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Update
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for Listed { reply, latest } in &listing.templates {
            let template = Self {
                name: reply.launch_template_name.clone(),
                launch: latest.launch(found),
                tags: aws.managed_tags(&reply.tag_set),
            };
            found.add(template, Handle::new(&reply.launch_template_id))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle> {
        let request = json!({
            "LaunchTemplateName": self.name,
            "LaunchTemplateData": self.launch.request(dependencies)?,
            "TagSpecification": [self.tags.tag_specification("launch-template")],
        });
        let id_path = "launchTemplate/launchTemplateId";
        let id: String = aws.client.create_in_ec2("CreateLaunchTemplate", &self.name, request, id_path).await?;
        Ok(Handle::new(id))
    }

    /// A duplicate version does no harm: members are compared by their version's settings, not by its number.
    async fn update(&self, current: &Existing<Self>, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle> {
        let request = json!({"LaunchTemplateId": current.id, "LaunchTemplateData": self.launch.request(dependencies)?});
        aws.client.ec2("CreateLaunchTemplateVersion", request).execute().await?;
        self.tags.sync_in_ec2(&current.resource.tags, &[&current.id], &aws.client).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        aws.client.ec2("DeleteLaunchTemplate", json!({"LaunchTemplateId": current.id})).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { name, launch, tags } = self;
        let LaunchSettings {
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
        let user_data = exporter.module.file(format!("user-data/{}.txt", self.name()), user_data);
        let host = attribute("aws_lb", INTERNAL, "dns_name");
        let user_data = function_call("replace", &[json!(user_data), json!(JOIN_HOST), json!(host)]);
        let groups = exporter.security_group_ids(security_groups);
        let interface = Block::new("network_interfaces")
            .set("device_index", 0)
            .set("associate_public_ip_address", true)
            .set("delete_on_termination", true)
            .set("security_groups", &groups);
        let profile = attribute("aws_iam_instance_profile", profile, "name");
        let parts = [("instance", instance_tags), ("volume", volume_tags), ("network-interface", interface_tags)];
        let parts =
            parts.map(|(kind, tags)| Block::new("tag_specifications").set("resource_type", kind).set("tags", tags));
        let block = exporter
            .block("aws_launch_template")
            .set("name", name)
            .set("image_id", image)
            .set("instance_type", machine_type)
            .set("user_data", function_call("base64encode", &[json!(user_data)]))
            .set("vpc_security_group_ids", (!public_address).then_some(groups))
            .set("tags", tags)
            .nest_all(public_address.then_some(interface))
            .nest_all(spot.then(|| Block::new("instance_market_options").set("market_type", "spot")))
            .nest(Block::new("iam_instance_profile").set("name", profile))
            .nest(metadata.export())
            .nest(Block::new("block_device_mappings").set("device_name", &disk.device).nest(disk.export("ebs")))
            .nest_all(parts);
        exporter.add(WORKERS, block, import);
    }
}
