//! Cloud DNS, with one managed zone.

use std::collections::BTreeMap;

use keelyard_kube::object::{items, text};
use serde_json::{Value, json};

use super::error::{ApiError, ApiResult};
use super::store::page;
use super::{DNS_DOMAIN, DNS_ZONE};
use crate::web::HttpRequest;

#[derive(Default)]
pub struct Dns {
    /// The record sets, by `rrsets/<type> <name>`.
    pub records: BTreeMap<String, Value>,
}

fn key(record: &Value) -> String {
    format!("rrsets/{} {}", text(&record["type"]), text(&record["name"]))
}

impl Dns {
    /// Handles a request for the method with this id.
    pub fn answer(&mut self, id: &str, path: &str, body: &Value, request: &HttpRequest) -> ApiResult {
        if !path.split('/').any(|step| step == DNS_ZONE) {
            return Err(ApiError::missing(path));
        }
        match id {
            "dns.managedZones.get" => Ok(json!({"name": DNS_ZONE, "dnsName": format!("{DNS_DOMAIN}.")})),
            "dns.resourceRecordSets.list" => {
                let matches =
                    |record: &Value, field| request.parameter(field).is_none_or(|wanted| record[field] == wanted);
                let found = self.records.values().filter(|record| matches(record, "name") && matches(record, "type"));
                Ok(page("rrsets", found.collect(), request))
            }
            "dns.changes.create" => self.change(body),
            "dns.changes.get" => Ok(json!({"id": "1", "status": "done"})),
            _ => Err(ApiError::invalid(format!("{id} is not possible here"))),
        }
    }

    /// Applies a change atomically. A deletion must match its record exactly.
    fn change(&mut self, change: &Value) -> ApiResult {
        let mut records = self.records.clone();
        for record in items(&change["deletions"]) {
            let present = records.remove(&key(record)).ok_or_else(|| ApiError::missing(&key(record)))?;
            if ["rrdatas", "ttl"].iter().any(|field| present[field] != record[field]) {
                return Err(ApiError::new(
                    412,
                    "conditionNotMet",
                    "Precondition not met for 'entity.change.deletions'",
                ));
            }
        }
        for record in items(&change["additions"]) {
            if !text(&record["name"]).ends_with(&format!("{DNS_DOMAIN}.")) {
                return Err(ApiError::invalid(format!(
                    "Invalid value for 'entity.change.additions': {}",
                    record["name"]
                )));
            }
            if records.insert(key(record), record.clone()).is_some() {
                return Err(ApiError::new(
                    409,
                    "alreadyExists",
                    format!("The resource '{}' already exists", key(record)),
                ));
            }
        }
        self.records = records;
        Ok(json!({"id": "1", "status": "pending"}))
    }
}
