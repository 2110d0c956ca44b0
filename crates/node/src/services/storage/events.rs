//! Warnings that `kubectl describe` shows on a claim or a volume.

use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use keelyard_kube::object::text;
use keelyard_kube::{Api, StatusError};
use keelyard_model::storage::PROVISIONER;
use serde_json::{Value, json};

/// The reference by which other objects name this one.
pub fn reference(object: &Value) -> Value {
    let metadata = &object["metadata"];
    json!({
        "apiVersion": object["apiVersion"],
        "kind": object["kind"],
        "namespace": metadata["namespace"],
        "name": metadata["name"],
        "uid": metadata["uid"],
    })
}

/// The Event's name follows from its message, so repeating a warning adds no second one while the first is kept.
pub async fn warn(api: &Api, about: &Value, reason: &str, message: &str) {
    let mut hasher = DefaultHasher::new();
    (text(&about["uid"]), message).hash(&mut hasher);
    let name = format!("keelyard-storage.{:016x}", hasher.finish());
    let now = Timestamp::now().strftime("%FT%TZ").to_string();
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name, "namespace": about["namespace"].as_str().unwrap_or("default")},
        "involvedObject": about,
        "type": "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": PROVISIONER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let subject = text(&about["name"]);
    match api.create(&event).await {
        Ok(_) => eprintln!("{subject}: {message}"),
        Err(error) if StatusError::has_code(&error, 409) => {}
        Err(error) => eprintln!("{subject}: {message} ({error:#})"),
    }
}
