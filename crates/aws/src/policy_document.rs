//! IAM's policy language.

use std::fmt;

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde_json::{Value, json};

/// A policy in a normalized form, since AWS may return any of several equivalent spellings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct PolicyDocument(pub Value);

impl PolicyDocument {
    pub fn new(mut policy: Value) -> Self {
        if let Some(statements) = policy.get_mut("Statement") {
            if !statements.is_array() {
                *statements = json!([statements.take()]);
            }
            statements.as_array_mut().into_iter().flatten().for_each(normalize);
        }
        Self(policy)
    }

    pub fn allowing(mut statement: Value) -> Self {
        statement["Effect"] = json!("Allow");
        Self::new(json!({"Version": "2012-10-17", "Statement": statement}))
    }

    /// IAM returns its policies percent-encoded, and the other services do not.
    pub fn parse(text: &str) -> Result<Self> {
        let decoded = || serde_json::from_str(&percent_decode_str(text).decode_utf8_lossy());
        Ok(Self::new(serde_json::from_str(text).or_else(|_| decoded()).context("its policy is not JSON")?))
    }

    /// The policy of a bucket or a queue, which may have none.
    pub fn parse_if_any(text: Option<&str>) -> Result<Self> {
        text.filter(|text| !text.is_empty()).map_or(Ok(Self::default()), Self::parse)
    }

    /// Whether a trust policy names an OIDC provider.
    pub fn is_federated(&self) -> bool {
        self.0["Statement"][0]["Principal"]["Federated"].is_string()
    }

    /// Whether a trust policy admits the tokens of this subject, and of no other.
    pub fn trusts(&self, subject: &str) -> bool {
        let conditions = self.0["Statement"][0]["Condition"]["StringEquals"].as_object();
        conditions.into_iter().flatten().any(|(key, value)| key.ends_with(":sub") && *value == subject)
    }
}

fn normalize(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(normalize),
        Value::Array(items) => {
            items.iter_mut().for_each(normalize);
            items.sort_by_key(Value::to_string);
            items.dedup();
            if let [only] = items.as_mut_slice() {
                *value = only.take();
            }
        }
        Value::Bool(_) | Value::Number(_) => *value = Value::String(value.to_string()),
        Value::Null | Value::String(_) => {}
    }
}

impl fmt::Display for PolicyDocument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_and_order_are_no_difference() {
        let sent =
            json!({"Statement": [{"Action": ["b", "a"], "Resource": ["*"], "Condition": {"Bool": {"x": true}}}]});
        let given = r#"{"Statement": {"Resource": "*", "Action": ["a", "b"], "Condition": {"Bool": {"x": "true"}}}}"#;
        assert_eq!(PolicyDocument::new(sent.clone()), PolicyDocument::parse(given).unwrap());
        assert_eq!(PolicyDocument::new(sent), PolicyDocument::parse(&given.replace('"', "%22")).unwrap());
    }
}
