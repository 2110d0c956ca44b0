//! Compute Engine's resources, by path, with the rules that all kinds share.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};

use keelyard_kube::object::{items, text};
use regex_lite::Regex;
use serde_json::{Value, json};

use super::error::{ApiError, ApiResult};
use super::faults::{CreationError, InjectedFaults};
use super::paths::{kind_of, name_of, path_in, scope_of, url};
use crate::web::HttpRequest;

/// The kinds that Google provides, which users do not create.
const GOOGLE_PROVIDED: [&str; 3] = ["machineTypes", "diskTypes", "images"];
/// The fields that hold the user's text or the resource's own location, and so no references.
const NO_REFERENCES: [&str; 6] = ["description", "metadata", "labels", "selfLink", "zone", "region"];

#[derive(Default)]
pub struct Store {
    pub all: BTreeMap<String, Value>,
    /// The instances of each group, managed or not.
    pub members: BTreeMap<String, BTreeSet<String>>,
    /// The resources whose operation is still running.
    pub unready: BTreeSet<String>,
    /// Why each managed group's last attempt to create a member failed.
    pub(super) last_attempts: BTreeMap<String, CreationError>,
    pub faults: InjectedFaults,
    serial: u64,
}

/// Turns every reference into a full URL, as in Google's replies, and returns their paths.
pub fn references(value: &mut Value) -> Vec<String> {
    match value {
        Value::Object(fields) => {
            let plain = fields.iter_mut().filter(|(name, _)| !NO_REFERENCES.contains(&name.as_str()));
            plain.flat_map(|(_, field)| references(field)).collect()
        }
        Value::Array(items) => items.iter_mut().flat_map(references).collect(),
        Value::String(given) => Vec::from_iter(path_in(given).inspect(|path| *value = url(path))),
        _ => Vec::new(),
    }
}

impl Store {
    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn get(&self, path: &str) -> ApiResult {
        self.all.get(path).cloned().ok_or_else(|| ApiError::missing(path))
    }

    pub fn of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.all.iter().filter(move |(path, _)| kind_of(path) == kind)
    }

    pub fn require_ready(&self, path: &str) -> Result<(), ApiError> {
        self.get(path)?;
        if self.unready.contains(path) {
            return Err(ApiError::new(400, "resourceNotReady", format!("The resource '{path}' is not ready")));
        }
        Ok(())
    }

    pub fn require_references(&self, item: &mut Value) -> Result<(), ApiError> {
        let is_user_created = |path: &&String| !GOOGLE_PROVIDED.contains(&kind_of(path)) && kind_of(path) != "family";
        references(item).iter().filter(is_user_created).try_for_each(|path| self.require_ready(path))
    }

    pub fn require_unused(&self, path: &str) -> Result<(), ApiError> {
        let item = self.get(path)?;
        let uses = |other: &Value| {
            let interface = &other["networkInterfaces"][0];
            let addresses =
                [(&other["IPAddress"], &other["subnetwork"]), (&interface["networkIP"], &interface["subnetwork"])];
            references(&mut other.clone()).iter().any(|used| used == path)
                || kind_of(path) == "addresses" && addresses.contains(&(&item["address"], &item["subnetwork"]))
        };
        match self.all.iter().find(|(other, found)| *other != path && uses(found)) {
            Some((user, _)) => {
                let message = format!("The resource '{path}' is already being used by '{user}'");
                Err(ApiError::new(400, "resourceInUseByAnotherResource", message))
            }
            None => Ok(()),
        }
    }

    /// Stores the resource with the fields that Google sets, and with new fingerprints.
    pub fn put(&mut self, path: &str, mut item: Value) {
        let serial = self.next_serial();
        let fingerprint = json!(format!("{serial:012}"));
        let kind = kind_of(path);
        let scope = scope_of(path);
        item["name"] = name_of(path).into();
        item["selfLink"] = url(path);
        item["id"] = self.all.get(path).map_or((7_000_000 + serial).to_string().into(), |was| was["id"].clone());
        item["creationTimestamp"] = "2026-01-01T00:00:00.000-00:00".into();
        match kind_of(&scope) {
            "zones" => item["zone"] = url(&scope),
            "regions" => item["region"] = url(&scope),
            _ => {}
        }
        if ["instances", "disks", "addresses", "forwardingRules"].contains(&kind) {
            item["labelFingerprint"] = fingerprint.clone();
        }
        if ["backendServices", "instanceGroupManagers", "subnetworks"].contains(&kind) {
            item["fingerprint"] = fingerprint.clone();
        }
        if kind == "instances" {
            item["tags"]["fingerprint"] = fingerprint.clone();
            item["metadata"]["fingerprint"] = fingerprint;
        }
        references(&mut item);
        self.all.insert(path.to_owned(), item);
    }

    /// One page of a collection, or of a kind in every scope.
    pub fn list(&self, path: &str, request: &HttpRequest) -> ApiResult {
        let kind = name_of(path);
        let is_aggregated = kind_of(path) == "aggregated";
        let filter = request.parameter("filter").unwrap_or_else(|| "name eq .*".into());
        let pattern = filter.strip_prefix("name eq ").and_then(|pattern| Regex::new(&format!("^(?:{pattern})$")).ok());
        let pattern = pattern.ok_or_else(|| ApiError::invalid(format!("Invalid list filter expression {filter}")))?;
        let found = self
            .of_kind(kind)
            .filter(|(own, _)| (is_aggregated || own.starts_with(path)) && pattern.is_match(name_of(own)));
        let mut reply = page("items", found.map(|(_, item)| item).collect(), request);
        if is_aggregated {
            for item in items(&std::mem::replace(&mut reply["items"], json!({}))) {
                let scope = scope_of(&path_in(text(&item["selfLink"])).unwrap_or_default());
                let list = &mut reply["items"][scope.splitn(3, '/').last().unwrap_or_default()][kind];
                match list {
                    Value::Array(list) => list.push(item.clone()),
                    _ => *list = json!([item]),
                }
            }
            for zone in &self.faults.unreachable_zones {
                reply["items"][format!("zones/{zone}")] = json!({"warning": {"code": "UNREACHABLE"}});
            }
        }
        Ok(reply)
    }
}

pub fn page(field: &str, all: Vec<impl Borrow<Value>>, request: &HttpRequest) -> Value {
    let number = |name| request.parameter(name).and_then(|text| text.parse::<usize>().ok());
    let start = number("pageToken").unwrap_or(0);
    let size = number("maxResults").or(number("pageSize")).unwrap_or(500);
    let mut reply = json!({});
    if all.len() > start + size {
        reply["nextPageToken"] = (start + size).to_string().into();
    }
    if all.len() > start {
        reply[field] = all.into_iter().skip(start).take(size).map(|item| item.borrow().clone()).collect();
    }
    reply
}
