//! The listeners of a load balancer.

use anyhow::anyhow;
use keelyard_cloud::terraform::{Block, attribute};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Listing, LoadBalancer, TargetGroup, name_if_any};
use crate::api::Client;
use crate::ownership::{Tags, elb_tags};
use crate::terraform::{BALANCERS, Exporter};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    pub balancer: String,
    pub port: u16,
    pub protocol: String,
    pub target_group: String,
    pub tags: Tags,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    listener_arn: String,
    port: u16,
    protocol: String,
    /// An action that forwards to several groups has none.
    #[serde(rename = "DefaultActions/member/TargetGroupArn")]
    target_group_arn: Option<String>,
}

#[derive(Deserialize)]
struct BalancerState {
    #[serde(rename = "State/Code")]
    code: String,
    #[serde(rename = "State/Reason")]
    reason: Option<String>,
}

pub struct Listed {
    reply: Reply,
    tags: Tags,
}

pub async fn list_of(client: &Client, balancer: &str) -> Result<Vec<Listed>> {
    let call = client.elb("DescribeListeners", json!({"LoadBalancerArn": balancer})).ignore_not_found();
    let listeners: Vec<Reply> = call.list("Listeners").await?;
    let arns = Vec::from_iter(listeners.iter().map(|listener| listener.listener_arn.clone()));
    let mut tags = elb_tags(client, arns).await?;
    let with_tags = |reply: Reply| Listed { tags: tags.remove(&reply.listener_arn).unwrap_or_default(), reply };
    Ok(listeners.into_iter().map(with_tags).collect())
}

/// The listener waits for the load balancer, so that templates and groups can be created while that is provisioning.
async fn require_active(client: &Client, balancer: &str) -> Result<()> {
    let call = client.elb("DescribeLoadBalancers", json!({"LoadBalancerArns": [balancer]})).ignore_not_found();
    match call.first::<BalancerState>("LoadBalancers").await? {
        Some(BalancerState { code, reason }) if code == "failed" => {
            Err(anyhow!("AWS could not set up its balancer: {}", reason.as_deref().unwrap_or("it gives no reason"))
                .into())
        }
        Some(state) if state.code != "provisioning" => Ok(()),
        _ => Err(ProviderError::NotYet { last_seen: "its balancer is provisioning".into() }),
    }
}

impl ResourceKind for Listener {
    type Cloud = Aws;
    type Attributes = ();

    const KIND: &'static str = "listener";
    const UPDATABLE: &'static [&'static str] = &["tags"];

    fn name(&self) -> String {
        format!("{}:{}", self.balancer, self.port)
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![LoadBalancer::key(&self.balancer), TargetGroup::key(&self.target_group)]
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for balancer in &listing.balancers {
            for Listed { reply, tags } in &balancer.listeners {
                let listener = Self {
                    balancer: balancer.tags.name(),
                    port: reply.port,
                    protocol: reply.protocol.clone(),
                    target_group: name_if_any(found, reply.target_group_arn.as_deref()),
                    tags: aws.managed_tags(tags),
                };
                found.add(listener, Handle::new(&reply.listener_arn))?;
            }
        }
        Ok(())
    }

    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle> {
        let balancer = dependencies.id::<LoadBalancer>(&self.balancer)?;
        let group = dependencies.id::<TargetGroup>(&self.target_group)?;
        require_active(&aws.client, balancer).await?;
        let request = json!({
            "LoadBalancerArn": balancer,
            "Port": self.port,
            "Protocol": self.protocol,
            "DefaultActions": [{"Type": "forward", "TargetGroupArn": group}],
            "Tags": self.tags.list(),
        });
        let arn: String =
            aws.client.elb("CreateListener", request).not_idempotent().read("Listeners/member/ListenerArn").await?;
        Ok(Handle::new(arn))
    }

    async fn update(&self, current: &Existing<Self>, aws: &Aws, _: &Dependencies<'_>) -> Result<Handle> {
        self.tags.sync_in_elb(&current.resource.tags, &current.id, &aws.client).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        aws.client.elb("DeleteListener", json!({"ListenerArn": current.id})).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { balancer, port, protocol, target_group, tags } = self;
        let action = Block::new("default_action")
            .set("type", "forward")
            .set("target_group_arn", attribute("aws_lb_target_group", target_group, "arn"));
        let block = exporter
            .block("aws_lb_listener")
            .set("load_balancer_arn", attribute("aws_lb", balancer, "arn"))
            .set("port", port)
            .set("protocol", protocol)
            .set("tags", tags)
            .nest(action);
        exporter.add(BALANCERS, block, import);
    }
}
