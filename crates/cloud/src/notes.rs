//! Typed access to what a cloud keeps in state besides its slots and images.
//!
//! State holds a map of strings. A string, an address or a range is stored as it is, `None` as the empty string, and
//! anything else as JSON. Each key and its type are part of the stored format.

use std::borrow::Cow;
use std::marker::PhantomData;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::CloudChoices;

/// One stored value, declared as `const ACCOUNT: Note<String> = Note::new("account")`.
pub struct Note<T> {
    key: Cow<'static, str>,
    value: PhantomData<fn() -> T>,
}

impl<T> Note<T> {
    pub const fn new(key: &'static str) -> Self {
        Self { key: Cow::Borrowed(key), value: PhantomData }
    }
}

/// One stored value for each name, under keys that share a prefix.
pub struct NoteMap<T> {
    prefix: &'static str,
    value: PhantomData<fn() -> T>,
}

impl<T> NoteMap<T> {
    pub const fn new(prefix: &'static str) -> Self {
        Self { prefix, value: PhantomData }
    }

    pub fn of(&self, name: &str) -> Note<T> {
        Note { key: Cow::Owned(format!("{}{name}", self.prefix)), value: PhantomData }
    }
}

impl CloudChoices {
    pub fn has<T>(&self, note: &Note<T>) -> bool {
        self.notes.contains_key(&*note.key)
    }

    pub fn get<T: DeserializeOwned>(&self, note: &Note<T>) -> Result<Option<T>> {
        let value = self.notes.get(&*note.key).map(|text| decode(text)).transpose();
        value.with_context(|| format!("`{}` in the cluster's state is damaged", note.key))
    }

    pub fn require<T: DeserializeOwned>(&self, note: &Note<T>) -> Result<T> {
        self.get(note)?.with_context(|| format!("`{}` has not been looked up in the cloud", note.key))
    }

    pub fn set<T: Serialize>(&mut self, note: &Note<T>, value: T) -> Result<()> {
        self.notes.insert(note.key.to_string(), encode(&value)?);
        Ok(())
    }

    pub fn remove<T>(&mut self, note: &Note<T>) {
        self.notes.remove(&*note.key);
    }

    /// Adds the notes, images and slots that a lookup has found.
    pub fn merge(&mut self, found: Self) {
        self.notes.extend(found.notes);
        self.images.extend(found.images);
        self.slots.extend(found.slots);
    }

    /// Forgets the values of `map` whose names are not to be kept.
    pub fn retain<T>(&mut self, map: &NoteMap<T>, keep: impl Fn(&str) -> bool) {
        self.notes.retain(|key, _| key.strip_prefix(map.prefix).is_none_or(&keep));
    }
}

fn encode(value: &impl Serialize) -> serde_json::Result<String> {
    match serde_json::to_value(value)? {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text),
        // Unlike the `Value`, this keeps the order of a struct's fields.
        _ => serde_json::to_string(value),
    }
}

fn decode<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    if text.is_empty()
        && let Ok(none) = serde_json::from_value(Value::Null)
    {
        return Ok(none);
    }
    serde_json::from_value(Value::from(text)).or_else(|_| serde_json::from_str(text))
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;
    use std::net::Ipv4Addr;

    use super::*;

    #[track_caller]
    fn assert_stored_as<T: Serialize + DeserializeOwned + Clone + PartialEq + Debug>(value: T, text: &str) {
        let mut choices = CloudChoices::default();
        let note = Note::new("key");
        choices.set(&note, value.clone()).unwrap();
        assert_eq!(choices.notes["key"], text);
        assert_eq!(choices.require(&note).unwrap(), value);
    }

    #[test]
    fn values_are_stored_as_the_first_release_stored_them() {
        assert_stored_as("123456789012".to_owned(), "123456789012");
        assert_stored_as(String::new(), "");
        assert_stored_as(None::<String>, "");
        assert_stored_as(Some("null".to_owned()), "null");
        assert_stored_as(true, "true");
        assert_stored_as(Ipv4Addr::new(10, 0, 0, 9), "10.0.0.9");
        assert_stored_as(vec!["a".to_owned()], r#"["a"]"#);
    }

    #[test]
    fn a_damaged_value_is_an_error_and_not_an_absent_one() {
        let mut choices = CloudChoices::default();
        choices.set(&Note::new("address"), "ten").unwrap();
        let error = choices.get(&Note::<Ipv4Addr>::new("address")).unwrap_err();
        assert_eq!(error.to_string(), "`address` in the cluster's state is damaged");
    }

    #[test]
    fn a_map_forgets_only_its_own_keys() {
        const FLAVORS: NoteMap<u8> = NoteMap::new("flavor:");
        let mut choices = CloudChoices::default();
        for note in [FLAVORS.of("small"), FLAVORS.of("large"), Note::new("other")] {
            choices.set(&note, 1).unwrap();
        }
        choices.retain(&FLAVORS, |name| name == "small");
        assert_eq!(Vec::from_iter(choices.notes.keys()), ["flavor:small", "other"]);
    }
}
