//! Reads a cloud's replies into types. A required field that is missing is an error, never an empty string.
//!
//! A reply's type names only the fields that keelyard uses. A field is an `Option`, or has `#[serde(default)]`, only
//! where the cloud's documents say that it may be absent.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

/// Reads from any serde format, or from a `serde_json::Value`. The error names `call` and the path of the field.
pub fn read<'de, T: Deserialize<'de>>(call: &str, reply: impl Deserializer<'de>) -> Result<T> {
    serde_path_to_error::deserialize(reply).map_err(|error| {
        let cause = error.inner();
        match error.path().iter().next() {
            Some(_) => anyhow!("cannot read the reply to {call}: {}: {cause}", error.path()),
            None => anyhow!("cannot read the reply to {call}: {cause}"),
        }
    })
}

pub fn read_json<T: DeserializeOwned>(call: &str, body: &[u8]) -> Result<T> {
    read(call, &mut serde_json::Deserializer::from_slice(body))
}

/// For `#[serde(default, deserialize_with)]`: a list or a map that the cloud sets to null when it is empty.
pub fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(field: D) -> Result<T, D::Error> {
    Ok(Option::<T>::deserialize(field)?.unwrap_or_default())
}

/// For `#[serde(default, deserialize_with)]`: a string that the cloud leaves out, sets to null or sets to "".
pub fn empty_as_none<'de, D: Deserializer<'de>>(field: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(field)?.filter(|text| !text.is_empty()))
}

/// For `#[serde(deserialize_with)]`: a number that comes as a number or, as Google's 64-bit ones do, as text.
pub fn number<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(field: D) -> Result<T, D::Error> {
    NumberOrText::deserialize(field)?.parse()
}

/// Like [`number`], for `#[serde(default, deserialize_with)]`.
pub fn optional_number<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(field: D) -> Result<Option<T>, D::Error> {
    Option::<NumberOrText>::deserialize(field)?.map(NumberOrText::parse).transpose()
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number")]
enum NumberOrText {
    Number(serde_json::Number),
    Text(String),
}

impl NumberOrText {
    fn parse<T: FromStr<Err: Display>, E: Error>(self) -> Result<T, E> {
        let text = match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text,
        };
        text.parse().map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    struct Disk {
        id: String,
        #[serde(deserialize_with = "number")]
        size: u32,
        #[serde(default, deserialize_with = "optional_number")]
        iops: Option<u32>,
        #[serde(default, deserialize_with = "empty_as_none")]
        zone: Option<String>,
        #[serde(default, deserialize_with = "null_as_default")]
        tags: Vec<String>,
    }

    fn disks(reply: Value) -> Result<Vec<Disk>> {
        read("ListDisks", reply)
    }

    #[test]
    fn each_way_to_say_nothing_reads_alike() {
        let expected = || Disk { id: "a".to_owned(), size: 20, iops: None, zone: None, tags: Vec::new() };
        let reply = json!([
            {"id": "a", "size": 20},
            {"id": "a", "size": "20", "iops": null, "zone": "", "tags": null, "unused": true},
        ]);
        assert_eq!(disks(reply).unwrap(), [expected(), expected()]);
    }

    #[test]
    fn a_missing_or_malformed_field_names_the_call_and_its_place() {
        let error = disks(json!([{"id": "a", "size": 1}, {"size": 1}])).unwrap_err();
        assert_eq!(error.to_string(), "cannot read the reply to ListDisks: [1]: missing field `id`");
        let error = disks(json!([{"id": "a", "size": "large"}])).unwrap_err();
        assert!(error.to_string().starts_with("cannot read the reply to ListDisks: [0].size: "), "{error}");
        let error = read_json::<Disk>("GetDisk", b"<html>").unwrap_err();
        assert!(error.to_string().starts_with("cannot read the reply to GetDisk: expected value"), "{error}");
    }
}
