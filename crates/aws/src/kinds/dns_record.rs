//! The Route 53 alias record that gives the API the user's DNS name.
//!
//! A record has no tags. It belongs to the cluster if it points to a load balancer whose name holds the cluster's id.

use keelyard_cloud::terraform::{Block, attribute};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ResourceKey};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use quick_xml::escape::escape;
use reqwest::Method;
use serde::{Deserialize, Serialize};

use super::{Listing, LoadBalancer};
use crate::api::{AwsCall, Client, DENIED, RestRequest};
use crate::notes::{DnsName, plain_dns_name};
use crate::terraform::{BALANCERS, Exporter};
use crate::{Aws, Result};

#[derive(Clone, Debug, Serialize)]
pub struct DnsRecord {
    pub zone: String,
    pub name: String,
    pub balancer: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Alias {
    hosted_zone_id: String,
    dns_name: String,
    evaluate_target_health: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    name: String,
    #[serde(rename = "Type")]
    kind: String,
    alias_target: Option<Alias>,
}

/// The record that holds one of the cluster's names.
pub struct Listed {
    name: DnsName,
    /// `None` unless it is an alias for one of the cluster's balancers.
    own_alias: Option<Alias>,
}

impl Listed {
    pub fn is_own(&self) -> bool {
        self.own_alias.is_some()
    }
}

fn zone_path(zone: &str) -> String {
    format!("/2013-04-01/hostedzone/{}", utf8_percent_encode(zone, NON_ALPHANUMERIC))
}

/// The domain of a hosted zone, or `None` if there is no such zone.
pub async fn domain_of(client: &Client, zone: &str) -> Result<Option<String>> {
    let call = client
        .route53("GetHostedZone", RestRequest { path_and_query: zone_path(zone), ..RestRequest::default() })
        .ignore_not_found();
    Ok(call.read_if_any::<String>("HostedZone/Name").await?.map(|name| plain_dns_name(&name)))
}

/// The records for the spec's name and for those that it had before.
pub async fn list(aws: &Aws) -> Result<Vec<Listed>> {
    let names = aws.managed().dns_names.clone();
    let mut records = Vec::new();
    for name in names {
        records.extend(describe(aws, name).await?);
    }
    Ok(records)
}

pub async fn describe(aws: &Aws, name: DnsName) -> Result<Option<Listed>> {
    // The listing starts at the name, and one name has far fewer records than this.
    let start: String = url::form_urlencoded::byte_serialize(name.name.as_bytes()).collect();
    let path_and_query = format!("{}/rrset?maxitems=100&name={start}.", zone_path(&name.zone));
    let mut call = aws
        .client
        .route53("ListResourceRecordSets", RestRequest { path_and_query, ..RestRequest::default() })
        .ignore_not_found();
    if DnsName::of(&aws.spec).as_ref() != Some(&name) {
        // The operator's policy may no longer cover a zone that has left the spec.
        call = call.ignore_errors(DENIED);
    }
    let records = call.read_if_any::<Vec<Reply>>("ResourceRecordSets").await?.unwrap_or_default();
    let holds_name =
        |record: &Reply| plain_dns_name(&record.name) == name.name && matches!(record.kind.as_str(), "A" | "CNAME");
    let Some(record) = records.into_iter().find(holds_name) else { return Ok(None) };
    let own_alias = record.alias_target.filter(|alias| alias.dns_name.contains(&format!("-{}", aws.id)));
    Ok(Some(Listed { name, own_alias }))
}

impl DnsRecord {
    fn change<'c>(&self, client: &'c Client, action: &str, alias: &Alias) -> AwsCall<'c> {
        let alias = format!(
            "<HostedZoneId>{}</HostedZoneId><DNSName>{}</DNSName><EvaluateTargetHealth>{}</EvaluateTargetHealth>",
            escape(alias.hosted_zone_id.as_str()),
            escape(alias.dns_name.as_str()),
            alias.evaluate_target_health,
        );
        let name = escape(self.name.as_str());
        let record = format!("<Name>{name}.</Name><Type>A</Type><AliasTarget>{alias}</AliasTarget>");
        let change =
            format!("<Change><Action>{action}</Action><ResourceRecordSet>{record}</ResourceRecordSet></Change>");
        let body = format!(
            "<ChangeResourceRecordSetsRequest xmlns=\"https://route53.amazonaws.com/doc/2013-04-01/\">\
             <ChangeBatch><Changes>{change}</Changes></ChangeBatch></ChangeResourceRecordSetsRequest>"
        );
        let request = RestRequest {
            method: Method::POST,
            bucket: None,
            path_and_query: format!("{}/rrset/", zone_path(&self.zone)),
            headers: vec![("content-type", "application/xml".to_owned())],
            body,
        };
        client.route53("ChangeResourceRecordSets", request)
    }

    fn alias(&self, dependencies: &Dependencies<'_>) -> anyhow::Result<Alias> {
        let balancer = &dependencies.get::<LoadBalancer>(&self.balancer)?.attributes;
        Ok(Alias {
            hosted_zone_id: balancer.canonical_hosted_zone_id.clone(),
            dns_name: balancer.dns_name.clone(),
            evaluate_target_health: false,
        })
    }

    /// The id is the one by which Terraform imports it.
    fn handle(&self, alias: Option<Alias>) -> Handle<Option<Alias>> {
        Handle::new(format!("{}_{}_A", self.zone, self.name)).with(alias)
    }
}

impl ResourceKind for DnsRecord {
    type Cloud = Aws;
    type Attributes = Option<Alias>;

    const KIND: &'static str = "dns-record";
    const UPDATABLE: &'static [&'static str] = &["balancer"];

    fn name(&self) -> String {
        format!("{}: {}", self.zone, self.name)
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![LoadBalancer::key(&self.balancer)]
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Update
    }

    fn read(aws: &Aws, listing: &Listing, found: &mut FoundResources) -> anyhow::Result<()> {
        for Listed { name, own_alias } in &listing.dns_records {
            let target = own_alias.as_ref().map(|alias| plain_dns_name(&alias.dns_name)).unwrap_or_default();
            let balancer = found.all::<LoadBalancer>().find(|own| plain_dns_name(&own.attributes.dns_name) == target);
            let balancer = balancer.map_or(target.clone(), |own| own.resource.name());
            let record = Self { zone: name.zone.clone(), name: name.name.clone(), balancer };
            let handle = record.handle(own_alias.clone());
            found.add_owned_by(own_alias.is_some().then(|| aws.id.clone()), record, handle)?;
        }
        Ok(())
    }

    /// Unlike an update, this fails if somebody has taken the name since the plan.
    async fn create(&self, aws: &Aws, dependencies: &Dependencies<'_>) -> Result<Handle<Option<Alias>>> {
        let alias = self.alias(dependencies)?;
        self.change(&aws.client, "CREATE", &alias).not_idempotent().execute().await?;
        Ok(self.handle(Some(alias)))
    }

    async fn update(
        &self,
        _: &Existing<Self>,
        aws: &Aws,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<Option<Alias>>> {
        let alias = self.alias(dependencies)?;
        self.change(&aws.client, "UPSERT", &alias).execute().await?;
        Ok(self.handle(Some(alias)))
    }

    /// Route 53 deletes a record only if the request repeats all its values, so one that was changed since stays.
    async fn delete(current: &Existing<Self>, aws: &Aws) -> Result<()> {
        let Some(alias) = &current.attributes else { return Ok(()) };
        let call = current.resource.change(&aws.client, "DELETE", alias);
        call.ignore_errors(&["InvalidChangeBatch: not found"]).execute_delete().await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter) {
        let Self { zone, name, balancer } = self;
        let alias = Block::new("alias")
            .set("name", attribute("aws_lb", balancer, "dns_name"))
            .set("zone_id", attribute("aws_lb", balancer, "zone_id"))
            .set("evaluate_target_health", false);
        let block =
            Block::resource("aws_route53_record", "api").set("zone_id", zone).set("name", name).set("type", "A");
        exporter.add(BALANCERS, block.nest(alias), import);
    }
}
