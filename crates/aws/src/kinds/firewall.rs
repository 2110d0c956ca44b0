//! Security groups and their rules.

use std::fmt;

use futures::future::try_join_all;
use keelyard_engine::Key;
use serde::Serialize;
use serde_json::json;

use super::{Tagged, Vpc, large_pages};
use crate::client::{Client, Xml, filter};
use crate::resource::{Context, Found, Handle, Kind};
use crate::tags::Tags;
use crate::{Aws, Result};

/// The group whose rules belong to the cluster's controllers.
pub const CONTROLLERS: &str = "controllers";
/// AWS's name for every protocol.
pub const ANY_PROTOCOL: &str = "-1";

#[derive(Clone, Debug, Serialize)]
pub struct SecurityGroup {
    pub name: String,
    /// It cannot change, and is no reason for a replacement.
    #[serde(skip)]
    pub description: String,
    pub vpc: String,
    pub tags: Tags,
}

impl Kind for SecurityGroup {
    const KIND: &'static str = "security-group";
    const CHANGEABLE: &'static [&'static str] = &["tags"];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        vec![Vpc::named(&self.vpc)]
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = json!({
            "GroupName": self.name,
            "GroupDescription": self.description,
            "VpcId": cx.id::<Vpc>(&self.vpc)?,
            "TagSpecification": [self.tags.on("security-group")],
        });
        Ok(Handle::new(cx.client.ec2("CreateSecurityGroup", request).once().xml().await?.required("groupId")?))
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        self.tags.put_in_ec2(&was.tags, &[&handle.id], cx.client).await.map(|()| handle.clone())
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.ec2("DeleteSecurityGroup", json!({"GroupId": handle.id})).remove().await
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Peer {
    Group(String),
    Range(String),
    /// An IPv6 range or a prefix list, which is only ever observed.
    Other(String),
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Group(text) | Self::Range(text) | Self::Other(text)) = self;
        f.write_str(text)
    }
}

/// Its handle's detail is its group's id.
#[derive(Clone, Debug, Serialize)]
pub struct Rule {
    pub group: String,
    pub outbound: bool,
    /// `tcp`, `udp`, `icmp`, a number, or [`ANY_PROTOCOL`].
    pub protocol: String,
    /// The first and the last; for ICMP, the type and the code. None for all.
    pub ports: Option<(i32, i32)>,
    pub peer: Peer,
    pub description: String,
}

impl Rule {
    fn read(item: &Xml, found: &Found) -> Self {
        let peer = match (item.optional("referencedGroupInfo/groupId"), item.optional("cidrIpv4")) {
            (Some(id), _) => Peer::Group(found.name(&id)),
            (_, Some(range)) => Peer::Range(range),
            _ => Peer::Other([item.text("cidrIpv6"), item.text("prefixListId")].concat()),
        };
        let protocol = item.string("ipProtocol");
        let has_ports = matches!(protocol.as_str(), "tcp" | "udp" | "icmp" | "icmpv6");
        Self {
            group: found.name(item.text("groupId")),
            outbound: item.flag("isEgress"),
            ports: item.number("fromPort").zip(item.number("toPort")).filter(|ports| has_ports && *ports != (-1, -1)),
            protocol,
            peer,
            description: item.string("description"),
        }
    }
}

impl Kind for Rule {
    const KIND: &'static str = "security-group-rule";
    const CHANGEABLE: &'static [&'static str] = &[];

    fn name(&self) -> String {
        let traffic = match (self.protocol.as_str(), self.ports) {
            (ANY_PROTOCOL, _) => "all".to_owned(),
            (protocol, None) if protocol.parse::<u8>().is_ok() => format!("protocol {protocol}"),
            (protocol, None) => protocol.to_owned(),
            (protocol, Some((first, last))) if first == last => format!("{first}/{protocol}"),
            (protocol, Some((first, last))) => format!("{first}-{last}/{protocol}"),
        };
        format!("{}: {traffic} {} {}", self.group, if self.outbound { "to" } else { "from" }, self.peer)
    }

    fn needs(&self) -> Vec<Key> {
        let peer = if let Peer::Group(name) = &self.peer { Some(name) } else { None };
        [&self.group].into_iter().chain(peer).map(|name| SecurityGroup::named(name)).collect()
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let group = cx.id::<SecurityGroup>(&self.group)?;
        let (first, last) = self.ports.unwrap_or((-1, -1));
        let mut permission = json!({"IpProtocol": self.protocol, "FromPort": first, "ToPort": last});
        match &self.peer {
            Peer::Group(name) => {
                permission["Groups"] =
                    json!([{"GroupId": cx.id::<SecurityGroup>(name)?, "Description": self.description}]);
            }
            range => permission["IpRanges"] = json!([{"CidrIp": range.to_string(), "Description": self.description}]),
        }
        let request = json!({"GroupId": group, "IpPermissions": [permission]});
        let call = match self.outbound {
            true => cx.client.ec2("AuthorizeSecurityGroupEgress", request),
            false => cx.client.ec2("AuthorizeSecurityGroupIngress", request),
        };
        // A new group lets everything out already.
        let made = call.unless(&["InvalidPermission.Duplicate"]).xml().await?;
        Ok(Handle::new(made.text("securityGroupRuleSet/item/securityGroupRuleId")).with(group))
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        revoke(client, &handle.detail, &handle.id, self.outbound).await
    }
}

pub async fn revoke(client: &Client, group: &str, rule: &str, outbound: bool) -> Result<()> {
    let request = json!({"GroupId": group, "SecurityGroupRuleId": [rule]});
    match outbound {
        true => client.ec2("RevokeSecurityGroupEgress", request).remove().await,
        false => client.ec2("RevokeSecurityGroupIngress", request).remove().await,
    }
}

pub async fn rules_of(client: &Client, groups: &[String]) -> Result<Vec<Xml>> {
    // A filter takes 200 values.
    let parts = groups.chunks(200).map(|ids| {
        let request = json!({"Filter": [filter("group-id", ids)], "MaxResults": 1000});
        client.ec2("DescribeSecurityGroupRules", request).list("securityGroupRuleSet")
    });
    Ok(try_join_all(parts).await?.concat())
}

pub struct Listing {
    groups: Vec<Tagged>,
    rules: Vec<Xml>,
}

pub async fn groups(aws: &Aws) -> Result<Vec<Tagged>> {
    aws.own_in_ec2("DescribeSecurityGroups", "securityGroupInfo", large_pages()).await
}

pub async fn list(aws: &Aws) -> Result<Listing> {
    let groups = groups(aws).await?;
    let ids = groups.iter().filter(|one| one.tags.name() != CONTROLLERS).map(|one| one.item.string("groupId"));
    let ids = Vec::from_iter(ids);
    Ok(Listing { rules: rules_of(&aws.client, &ids).await?, groups })
}

impl Listing {
    pub fn read(self, found: &mut Found) -> Result<()> {
        for Tagged { item, tags } in self.groups {
            let (name, description) = (item.string("groupName"), item.string("groupDescription"));
            let group = SecurityGroup { name, description, vpc: found.name(item.text("vpcId")), tags };
            found.add(group, Handle::new(item.text("groupId")))?;
        }
        for item in &self.rules {
            let handle = Handle::new(item.text("securityGroupRuleId")).with(item.text("groupId"));
            found.add(Rule::read(item, found), handle)?;
        }
        Ok(())
    }
}
