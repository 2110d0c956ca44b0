//! One rule of a security group. Every rule of the cluster's groups is the cluster's, whoever added it.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use keelyard_cloud::reply::{empty_as_none, null_as_default};
use keelyard_cloud::terraform::{Block, attribute};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ProviderError, ResourceKey};
use keelyard_spec::Protocol;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Listing, Reference, SecurityGroup, neutron};
use crate::Openstack;
use crate::api::Service::Neutron;
use crate::api::{Id, api_error};
use crate::terraform::{Exporter, file};

pub(super) const COLLECTION: &str = "security-group-rules";
const TERRAFORM_TYPE: &str = "openstack_networking_secgroup_rule_v2";

/// A rule in a normalized form, so that equivalent rules compare equal.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SecurityGroupRule {
    pub group: String,
    pub direction: String,
    pub ethertype: String,
    /// `None` for any.
    pub protocol: Option<String>,
    /// `None` for all.
    pub ports: Option<(u16, u16)>,
    pub remote: Remote,
    pub reason: String,
    /// The id of an observed rule, if an earlier rule of the group means the same.
    #[serde(skip)]
    pub duplicate_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Remote {
    Anywhere,
    Range(IpNet),
    Group(Reference),
}

impl Remote {
    pub fn range(range: IpNet) -> Self {
        if range.prefix_len() == 0 { Self::Anywhere } else { Self::Range(range.trunc()) }
    }
}

#[derive(Deserialize)]
pub struct RuleReply {
    pub id: String,
    direction: String,
    ethertype: String,
    #[serde(default, deserialize_with = "empty_as_none")]
    protocol: Option<String>,
    port_range_min: Option<u16>,
    port_range_max: Option<u16>,
    #[serde(default, deserialize_with = "empty_as_none")]
    remote_ip_prefix: Option<String>,
    #[serde(default, deserialize_with = "empty_as_none")]
    remote_group_id: Option<String>,
    #[serde(default, deserialize_with = "empty_as_none")]
    remote_address_group_id: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    description: String,
}

impl RuleReply {
    /// Whether it is one of the egress rules that a new group has by default.
    pub(super) fn is_open_egress(&self) -> bool {
        let goes_anywhere = self.remote_id().is_none() && matches!(self.remote_range(), Ok(Remote::Anywhere));
        self.direction == "egress" && self.normalized_protocol().is_none() && goes_anywhere
    }

    fn normalized_protocol(&self) -> Option<String> {
        let spelled = self.protocol.as_ref()?.to_lowercase();
        let known = Protocol::ALL.iter().find(|one| one.as_str() == spelled || one.number().to_string() == spelled);
        known.map(|one| one.to_string()).or(Some(spelled)).filter(|name| name != "any")
    }

    fn remote_id(&self) -> Option<&str> {
        self.remote_group_id.as_deref().or(self.remote_address_group_id.as_deref())
    }

    fn remote_range(&self) -> Result<Remote> {
        let Some(prefix) = &self.remote_ip_prefix else { return Ok(Remote::Anywhere) };
        let range = prefix.parse::<IpNet>().or_else(|_| prefix.parse::<IpAddr>().map(IpNet::from));
        Ok(Remote::range(range.with_context(|| format!("the rule {} has the range `{prefix}`", self.id))?))
    }

    fn to_rule(&self, group: &str, found: &FoundResources) -> Result<SecurityGroupRule> {
        let ports = self.port_range_min.map(|first| (first, self.port_range_max.unwrap_or(first)));
        let remote = match self.remote_id() {
            Some(id) => Remote::Group(Reference::read(found, Some(id))),
            None => self.remote_range()?,
        };
        Ok(SecurityGroupRule {
            protocol: self.normalized_protocol(),
            ports: ports.filter(|ports| *ports != (1, u16::MAX)),
            remote,
            ..SecurityGroupRule::open(group, &self.direction, &self.ethertype, &self.description)
        })
    }
}

impl SecurityGroupRule {
    /// For any protocol and any remote address.
    pub fn open(group: &str, direction: &str, ethertype: &str, reason: &str) -> Self {
        Self {
            group: group.to_owned(),
            direction: direction.to_owned(),
            ethertype: ethertype.to_owned(),
            protocol: None,
            ports: None,
            remote: Remote::Anywhere,
            reason: reason.to_owned(),
            duplicate_id: None,
        }
    }

    /// Older releases know IP-in-IP only by its number.
    fn protocol_for_neutron(&self) -> Option<String> {
        let ipip = Protocol::Ipip;
        self.protocol.clone().map(|name| if name == ipip.as_str() { ipip.number().to_string() } else { name })
    }
}

/// As in `worker: 8472/udp from control-plane`.
impl fmt::Display for SecurityGroupRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.group)?;
        match self.ports {
            Some((first, last)) if first == last => write!(f, "{first}/")?,
            Some((first, last)) => write!(f, "{first}-{last}/")?,
            None => {}
        }
        let way = if self.direction == "egress" { "to" } else { "from" };
        write!(f, "{} {way} ", self.protocol.as_deref().unwrap_or("all"))?;
        match &self.remote {
            Remote::Anywhere => f.write_str(if self.ethertype == "IPv6" { "::/0" } else { "0.0.0.0/0" }),
            Remote::Range(range) => write!(f, "{range}"),
            Remote::Group(Reference::Own(name) | Reference::PreExisting(name)) => f.write_str(name),
            Remote::Group(Reference::Missing) => f.write_str("no group"),
        }
    }
}

impl ResourceKind for SecurityGroupRule {
    type Cloud = Openstack;
    type Attributes = ();

    const KIND: &'static str = "security-group-rule";
    const UPDATABLE: &'static [&'static str] = &[];
    const IGNORED: &'static [&'static str] = &["reason"];

    fn name(&self) -> String {
        match &self.duplicate_id {
            Some(id) => format!("{self} ({id})"),
            None => self.to_string(),
        }
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        let mut keys = vec![SecurityGroup::key(&self.group)];
        if let Remote::Group(remote) = &self.remote {
            keys.extend(remote.key::<SecurityGroup>());
        }
        keys
    }

    fn read(cloud: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for group in &listing.security_groups {
            let Some(logical_name) = cloud.logical_name_of(&group.common) else { continue };
            let mut seen = BTreeSet::new();
            for reply in &group.security_group_rules {
                let mut rule = reply.to_rule(&logical_name, found)?;
                if !seen.insert(rule.to_string()) {
                    rule.duplicate_id = Some(reply.id.clone());
                }
                found.add(rule, Handle::new(&reply.id))?;
            }
        }
        Ok(())
    }

    async fn create(&self, cloud: &Openstack, dependencies: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let mut fields = json!({
            "security_group_id": dependencies.id::<SecurityGroup>(&self.group)?,
            "direction": self.direction,
            "ethertype": self.ethertype,
            "protocol": self.protocol_for_neutron(),
            "port_range_min": self.ports.map(|(first, _)| first),
            "port_range_max": self.ports.map(|(_, last)| last),
            "description": self.reason,
        });
        match &self.remote {
            Remote::Anywhere if self.direction == "egress" => {}
            Remote::Anywhere => fields["remote_ip_prefix"] = "0.0.0.0/0".into(),
            Remote::Range(range) => fields["remote_ip_prefix"] = range.to_string().into(),
            Remote::Group(group) => fields["remote_group_id"] = group.id::<SecurityGroup>(dependencies)?.into(),
        }
        match cloud.api()?.post(Neutron, COLLECTION, json!({"security_group_rule": fields})).await {
            Ok(reply) => Ok(Handle::new(reply.field::<Id>("security_group_rule")?.id)),
            Err(failure) => id_of_equal_rule(&failure).map(Handle::new).ok_or(failure),
        }
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        neutron::delete(cloud, COLLECTION, &current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { group, direction, ethertype, protocol: _, ports, remote, reason, duplicate_id: _ } = self;
        let block = Block::resource(TERRAFORM_TYPE, &self.name())
            .set("security_group_id", attribute(SecurityGroup::TERRAFORM_TYPE, group, "id"))
            .set("description", reason)
            .set("direction", direction)
            .set("ethertype", ethertype)
            .set("protocol", self.protocol_for_neutron())
            .set("port_range_min", ports.map(|(first, _)| first))
            .set("port_range_max", ports.map(|(_, last)| last));
        let block = match remote {
            Remote::Anywhere => block.set("remote_ip_prefix", (direction == "ingress").then_some("0.0.0.0/0")),
            Remote::Range(range) => block.set("remote_ip_prefix", range),
            Remote::Group(remote) => block.set("remote_group_id", remote.exported(SecurityGroup::TERRAFORM_TYPE)),
        };
        let block = block.ignore_changes("Another description is not worth closing the port for.", &["description"]);
        exporter.add(file::FIREWALL, block, import);
    }
}

/// If the group has the rule already, Neutron's message ends in its id.
fn id_of_equal_rule(failure: &ProviderError) -> Option<String> {
    let error = api_error(failure).filter(|error| error.kind.as_deref() == Some("SecurityGroupRuleExists"))?;
    error.message.trim_end_matches('.').rsplit(' ').next().map(str::to_owned)
}
