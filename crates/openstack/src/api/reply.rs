//! Reading what a service answers.

use std::fmt;

use anyhow::anyhow;
use keelyard_engine::Failure;
use serde_json::Value;

/// Services leave out, or set to null, what is empty.
pub trait Fields {
    fn text(&self, name: &str) -> &str;
    fn list(&self, name: &str) -> &[Value];
    fn texts(&self, name: &str) -> impl Iterator<Item = &str>;

    fn id(&self) -> &str {
        self.text("id")
    }
}

impl Fields for Value {
    fn text(&self, name: &str) -> &str {
        self[name].as_str().unwrap_or_default()
    }

    fn list(&self, name: &str) -> &[Value] {
        self[name].as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self, name: &str) -> impl Iterator<Item = &str> {
        self.list(name).iter().filter_map(Value::as_str)
    }
}

/// An answer that is no success.
#[derive(Debug)]
pub struct Refusal {
    pub call: String,
    pub status: u16,
    /// Neutron's name for the error.
    pub kind: String,
    pub message: String,
}

impl Refusal {
    /// Each service wraps its message in another way, and a proxy in front of it answers in HTML.
    pub fn new(call: String, status: u16, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let mut places = [&json].into_iter().chain(json.as_object().into_iter().flat_map(|fields| fields.values()));
        let message = places.find_map(|place| place["message"].as_str().or(place["faultstring"].as_str()));
        let words: Vec<&str> = message.unwrap_or(body).split_whitespace().take(80).collect();
        Self { call, status, kind: json["NeutronError"].text("type").to_owned(), message: words.join(" ") }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} answered {}: {}", self.call, self.status, self.message)
    }
}

impl std::error::Error for Refusal {}

pub fn refusal(failure: &Failure) -> Option<&Refusal> {
    if let Failure::Fatal(error) = failure { error.downcast_ref() } else { None }
}

/// For a caller that repeats nothing.
pub fn into_error(failure: Failure) -> anyhow::Error {
    match failure {
        Failure::Fatal(error) | Failure::Uncertain(error) => error,
        Failure::NotYet { last_seen } => anyhow!(last_seen),
        Failure::Throttled(_) => anyhow!("OpenStack keeps answering that there are too many requests"),
    }
}

pub trait Tolerant<T> {
    /// Gives `None` for a refusal with one of these statuses.
    fn unless(self, statuses: &[u16]) -> Result<Option<T>, Failure>;
}

impl<T> Tolerant<T> for Result<T, Failure> {
    fn unless(self, statuses: &[u16]) -> Result<Option<T>, Failure> {
        match self {
            Err(failure) if refusal(&failure).is_some_and(|refusal| statuses.contains(&refusal.status)) => Ok(None),
            other => other.map(Some),
        }
    }
}
