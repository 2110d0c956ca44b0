//! One rule of a security group.

use std::fmt;

use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ResourceKey;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Listing, SecurityGroup};
use crate::api::{Client, filter};
use crate::terraform::{Exporter, FIREWALL};
use crate::{Aws, Result};

/// AWS's name for every protocol.
pub const ANY_PROTOCOL: &str = "-1";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum RulePeer {
    Group(String),
    Range(String),
    /// An IPv6 range or a prefix list, which is only ever observed.
    Other(String),
}

impl fmt::Display for RulePeer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Group(text) | Self::Range(text) | Self::Other(text)) = self;
        f.write_str(text)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct SecurityGroupRule {
    pub group: String,
    pub outbound: bool,
    /// `tcp`, `udp`, `icmp`, a number, or [`ANY_PROTOCOL`].
    pub protocol: String,
    /// The first and the last port, or for ICMP the type and the code. `None` means all.
    pub ports: Option<(i32, i32)>,
    pub peer: RulePeer,
    pub description: String,
}

#[derive(Clone)]
pub struct Attributes {
    group_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub security_group_rule_id: String,
    pub group_id: String,
    pub is_egress: bool,
    ip_protocol: String,
    from_port: Option<i32>,
    to_port: Option<i32>,
    #[serde(rename = "referencedGroupInfo/groupId")]
    pub peer_group_id: Option<String>,
    cidr_ipv4: Option<String>,
    cidr_ipv6: Option<String>,
    prefix_list_id: Option<String>,
    description: Option<String>,
}

impl Reply {
    fn peer(&self, found: &FoundResources) -> anyhow::Result<RulePeer> {
        match (&self.peer_group_id, &self.cidr_ipv4, self.cidr_ipv6.as_ref().or(self.prefix_list_id.as_ref())) {
            (Some(id), _, _) => Ok(RulePeer::Group(found.name_or_id(id))),
            (_, Some(range), _) => Ok(RulePeer::Range(range.clone())),
            (_, _, Some(other)) => Ok(RulePeer::Other(other.clone())),
            _ => anyhow::bail!("AWS lists no source or destination for {}", self.security_group_rule_id),
        }
    }
}

pub async fn list_of(client: &Client, groups: &[String]) -> Result<Vec<Reply>> {
    let mut rules = Vec::new();
    // A filter takes 200 values.
    for ids in groups.chunks(200) {
        let request = json!({"Filter": [filter("group-id", ids)], "MaxResults": 1000});
        rules.extend(client.ec2("DescribeSecurityGroupRules", request).list::<Reply>("securityGroupRuleSet").await?);
    }
    Ok(rules)
}

pub async fn revoke(client: &Client, group: &str, rule: &str, outbound: bool) -> Result<()> {
    let action = if outbound { "RevokeSecurityGroupEgress" } else { "RevokeSecurityGroupIngress" };
    client.ec2(action, json!({"GroupId": group, "SecurityGroupRuleId": [rule]})).execute_delete().await
}

impl ResourceKind for SecurityGroupRule {
    type Cloud = Aws;
    type Attributes = Attributes;

    const KIND: &'static str = "security-group-rule";
    const UPDATABLE: &'static [&'static str] = &[];
    /// A new description is not worth closing the port for.
    const IGNORED: &'static [&'static str] = &["description"];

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

    fn depends_on(&self) -> Vec<ResourceKey> {
        let mut keys = vec![SecurityGroup::key(&self.group)];
        if let RulePeer::Group(name) = &self.peer {
            keys.push(SecurityGroup::key(name));
        }
        keys
    }

    fn read(_: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for reply in &listing.security_groups.rules {
            let has_ports = matches!(reply.ip_protocol.as_str(), "tcp" | "udp" | "icmp" | "icmpv6");
            let rule = Self {
                group: found.name_or_id(&reply.group_id),
                outbound: reply.is_egress,
                protocol: reply.ip_protocol.clone(),
                ports: reply.from_port.zip(reply.to_port).filter(|ports| has_ports && *ports != (-1, -1)),
                peer: reply.peer(found)?,
                description: reply.description.clone().unwrap_or_default(),
            };
            let attributes = Attributes { group_id: reply.group_id.clone() };
            found.add(rule, Handle::new(&reply.security_group_rule_id).with(attributes))?;
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Attributes>> {
        let group = dependencies.id::<SecurityGroup>(&self.group)?;
        let (first, last) = self.ports.unwrap_or((-1, -1));
        let mut permission = json!({"IpProtocol": self.protocol, "FromPort": first, "ToPort": last});
        match &self.peer {
            RulePeer::Group(name) => {
                let peer = dependencies.id::<SecurityGroup>(name)?;
                permission["Groups"] = json!([{"GroupId": peer, "Description": self.description}]);
            }
            range => permission["IpRanges"] = json!([{"CidrIp": range.to_string(), "Description": self.description}]),
        }
        let action = if self.outbound { "AuthorizeSecurityGroupEgress" } else { "AuthorizeSecurityGroupIngress" };
        let call = aws.client.ec2(action, json!({"GroupId": group, "IpPermissions": [permission]}));
        // A new group lets everything out already. Nothing depends on a rule, so its id can wait for the next listing.
        call.ignore_errors(&["InvalidPermission.Duplicate"]).execute().await?;
        Ok(Handle::new(self.name()).with(Attributes { group_id: group.to_owned() }))
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        revoke(&aws.client, &current.attributes.group_id, &current.id, current.resource.outbound).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { group, outbound, protocol, ports, peer, description } = self;
        let kind = if *outbound { "aws_vpc_security_group_egress_rule" } else { "aws_vpc_security_group_ingress_rule" };
        let all_ports = if protocol == ANY_PROTOCOL { None } else { Some((-1, -1)) };
        let (first, last) = ports.or(all_ports).unzip();
        let block = exporter
            .block(kind)
            .set("security_group_id", attribute("aws_security_group", group, "id"))
            .set("description", description)
            .set("ip_protocol", protocol)
            .set("from_port", first)
            .set("to_port", last);
        let block = match peer {
            RulePeer::Group(name) => {
                block.set("referenced_security_group_id", attribute("aws_security_group", name, "id"))
            }
            RulePeer::Range(range) | RulePeer::Other(range) => block.set("cidr_ipv4", range),
        };
        exporter.add(FIREWALL, block, import);
    }
}
