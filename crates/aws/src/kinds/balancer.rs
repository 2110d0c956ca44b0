//! Network load balancers and their listeners.

use std::collections::{BTreeSet, HashMap};

use anyhow::anyhow;
use futures::future::try_join_all;
use keelyard_engine::{Failure, Key};
use serde::Serialize;
use serde_json::json;

use super::{Instance, SecurityGroup, Subnet, Tagged, TargetGroup};
use crate::client::{Client, Xml};
use crate::resource::{Context, Found, Handle, Kind};
use crate::tags::Tags;
use crate::{Aws, Result};

/// The balancer at which users reach the API, unless that is private.
pub const PUBLIC: &str = "api";
/// The balancer at which workers join.
pub const INTERNAL: &str = "internal";

/// Its handle's detail is its DNS name.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadBalancer {
    pub name: String,
    pub internal: bool,
    pub subnets: BTreeSet<String>,
    pub security_groups: BTreeSet<String>,
    /// The instances that must have their fixed addresses before it picks its own.
    #[serde(skip)]
    pub after: Vec<String>,
    pub tags: Tags,
}

impl Kind for LoadBalancer {
    const KIND: &'static str = "load-balancer";
    const CHANGEABLE: &'static [&'static str] = &["subnets", "securityGroups", "tags"];
    const OUTLIVES: &'static [&'static str] = &[SecurityGroup::KIND];

    fn name(&self) -> String {
        self.tags.name()
    }

    fn needs(&self) -> Vec<Key> {
        let subnets = self.subnets.iter().map(|name| Subnet::named(name));
        let groups = self.security_groups.iter().map(|name| SecurityGroup::named(name));
        subnets.chain(groups).chain(self.after.iter().map(|name| Instance::named(name))).collect()
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        let request = json!({
            "Name": self.name,
            "Type": "network",
            "Scheme": if self.internal { "internal" } else { "internet-facing" },
            "Subnets": cx.ids::<Subnet>(&self.subnets)?,
            "SecurityGroups": cx.ids::<SecurityGroup>(&self.security_groups)?,
            "Tags": self.tags.list(),
        });
        let call = cx.client.elb("CreateLoadBalancer", request).once().awaiting(&["InvalidSecurityGroup"]);
        let made = call.xml().await?;
        let made = made.at("LoadBalancers/member");
        Ok(Handle::new(made.required("LoadBalancerArn")?).with(made.required("DNSName")?))
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        if self.subnets != was.subnets {
            let request = json!({"LoadBalancerArn": handle.id, "Subnets": cx.ids::<Subnet>(&self.subnets)?});
            cx.client.elb("SetSubnets", request).done().await?;
        }
        if self.security_groups != was.security_groups {
            let groups = cx.ids::<SecurityGroup>(&self.security_groups)?;
            let request = json!({"LoadBalancerArn": handle.id, "SecurityGroups": groups});
            cx.client.elb("SetSecurityGroups", request).awaiting(&["InvalidSecurityGroup"]).done().await?;
        }
        retag(&self.tags, &was.tags, handle, cx.client).await
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.elb("DeleteLoadBalancer", json!({"LoadBalancerArn": handle.id})).remove().await
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    pub balancer: String,
    pub port: u16,
    pub protocol: String,
    pub target_group: String,
    pub tags: Tags,
}

impl Kind for Listener {
    const KIND: &'static str = "listener";
    const CHANGEABLE: &'static [&'static str] = &["tags"];

    fn name(&self) -> String {
        format!("{}:{}", self.balancer, self.port)
    }

    fn needs(&self) -> Vec<Key> {
        vec![LoadBalancer::named(&self.balancer), TargetGroup::named(&self.target_group)]
    }

    async fn create(&self, cx: &Context<'_>) -> Result<Handle> {
        // Waiting here, and not for the balancer itself, lets templates and groups be made meanwhile.
        let balancer = cx.id::<LoadBalancer>(&self.balancer)?;
        let call = cx.client.elb("DescribeLoadBalancers", json!({"LoadBalancerArns": [balancer]}));
        let described = call.unless_gone().only("LoadBalancers").await?;
        let state = described.at("State");
        match state.text("Code") {
            "" | "provisioning" => return Err(Failure::NotYet { last_seen: "its balancer is provisioning".into() }),
            "failed" => return Err(anyhow!("AWS could not set up its balancer: {}", state.text("Reason")).into()),
            _ => {}
        }
        let request = json!({
            "LoadBalancerArn": balancer,
            "Port": self.port,
            "Protocol": self.protocol,
            "DefaultActions": [{"Type": "forward", "TargetGroupArn": cx.id::<TargetGroup>(&self.target_group)?}],
            "Tags": self.tags.list(),
        });
        let made = cx.client.elb("CreateListener", request).once().xml().await?;
        Ok(Handle::new(made.required("Listeners/member/ListenerArn")?))
    }

    async fn update(&self, was: &Self, handle: &Handle, cx: &Context<'_>) -> Result<Handle> {
        retag(&self.tags, &was.tags, handle, cx.client).await
    }

    async fn delete(&self, handle: &Handle, client: &Client) -> Result<()> {
        client.elb("DeleteListener", json!({"ListenerArn": handle.id})).remove().await
    }
}

pub(super) async fn retag(now: &Tags, was: &Tags, handle: &Handle, client: &Client) -> Result<Handle> {
    if let Some(keys) = now.dropped_since(was) {
        client.elb("RemoveTags", json!({"ResourceArns": [handle.id], "TagKeys": keys})).done().await?;
    }
    if let Some(new) = now.added_since(was) {
        client.elb("AddTags", json!({"ResourceArns": [handle.id], "Tags": new.list()})).done().await?;
    }
    Ok(handle.clone())
}

/// Adds their tags to the items of a listing, in which `arn` is the ARN's field.
pub async fn with_tags(client: &Client, items: Vec<Xml>, arn: &str) -> Result<Vec<Tagged>> {
    let arns = Vec::from_iter(items.iter().map(|item| item.string(arn)));
    let described = try_join_all(arns.chunks(20).map(|arns| describe_tags(client, arns))).await?.concat();
    let mut tags: HashMap<&str, Tags> =
        described.iter().map(|one| (one.text("ResourceArn"), Tags::of(one.at("Tags")))).collect();
    Ok(items.into_iter().map(|item| Tagged { tags: tags.remove(item.text(arn)).unwrap_or_default(), item }).collect())
}

async fn describe_tags(client: &Client, arns: &[String]) -> Result<Vec<Xml>> {
    let ask = |arns: &[String]| client.elb("DescribeTags", json!({"ResourceArns": arns})).unless_gone();
    let mut all = ask(arns).list("TagDescriptions").await?;
    // One that has just been deleted fails the whole call.
    if all.is_empty() && arns.len() > 1 {
        for one in arns.chunks(1) {
            all.extend(ask(one).list("TagDescriptions").await?);
        }
    }
    Ok(all)
}

pub async fn all_balancers(client: &Client) -> Result<Vec<Xml>> {
    client.elb("DescribeLoadBalancers", json!({"PageSize": 400})).list("LoadBalancers").await
}

pub struct Listing(Vec<(Tagged, Vec<Tagged>)>);

pub async fn list(aws: &Aws) -> Result<Listing> {
    let client = &aws.client;
    let mut balancers = all_balancers(client).await?;
    balancers.retain(|item| aws.may_own(item.text("LoadBalancerName")));
    let mut balancers = with_tags(client, balancers, "LoadBalancerArn").await?;
    balancers.retain(|one| one.tags.mark(&aws.id));
    let with_listeners = balancers.into_iter().map(|balancer| async move {
        let call = client.elb("DescribeListeners", json!({"LoadBalancerArn": balancer.item.text("LoadBalancerArn")}));
        let listeners = call.unless_gone().list("Listeners").await?;
        Result::Ok((balancer, with_tags(client, listeners, "ListenerArn").await?))
    });
    Ok(Listing(try_join_all(with_listeners).await?))
}

impl Listing {
    pub fn read(self, found: &mut Found) -> Result<()> {
        for (Tagged { item, tags }, listeners) in self.0 {
            let name = tags.name();
            let balancer = LoadBalancer {
                name: item.string("LoadBalancerName"),
                internal: item.text("Scheme") == "internal",
                subnets: item.list("AvailabilityZones").map(|zone| found.name(zone.text("SubnetId"))).collect(),
                security_groups: item.texts("SecurityGroups").map(|id| found.name(id)).collect(),
                after: Vec::new(),
                tags,
            };
            found.add(balancer, Handle::new(item.text("LoadBalancerArn")).with(item.text("DNSName")))?;
            for Tagged { item, tags } in listeners {
                let listener = Listener {
                    balancer: name.clone(),
                    port: item.number("Port").unwrap_or_default(),
                    protocol: item.string("Protocol"),
                    target_group: found.name(item.text("DefaultActions/member/TargetGroupArn")),
                    tags,
                };
                found.add(listener, Handle::new(item.text("ListenerArn")))?;
            }
        }
        Ok(())
    }
}
