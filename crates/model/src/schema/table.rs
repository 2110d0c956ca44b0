//! The kinds and types of one minor version, as `scripts/schema-tables` writes them.
//!
//! A table has two sorts of line. `on` and `off` say whether the API server serves the kind by default.
//!
//! ```text
//! kind apps/v1 Deployment namespaced on apps.v1.Deployment
//! type core.v1.Container args:[]string name:string ports:[containerPort,protocol=TCP]core.v1.ContainerPort
//! ```
//!
//! `{}T` is a map and `[]T` a list. The brackets hold the fields that identify an item, with their defaults.
//! `[set]T` is a list whose items must all differ.

use std::collections::{BTreeMap, HashMap};
use std::sync::OnceLock;

use keelyard_spec::Version;

struct Source {
    minor: u32,
    text: &'static str,
    parsed: OnceLock<SchemaTable>,
}

macro_rules! sources {
    ($($minor:literal)+) => {
        [$(Source { minor: $minor, text: include_str!(concat!("tables/1.", $minor, ".txt")), parsed: OnceLock::new() }),+]
    };
}

static SOURCES: [Source; 7] = sources!(31 32 33 34 35 36 37);

/// The newest table that was read from a running API server.
pub(crate) const NEWEST_FROM_SERVER: Version = Version::new(1, 34, 0);

/// What a value must look like.
#[derive(Debug)]
pub(crate) enum Type {
    Any,
    String,
    /// A string in base64.
    Bytes,
    Boolean,
    Int32,
    Int64,
    Number,
    IntOrString,
    Quantity,
    List(Box<Type>, Unique<'static>),
    Map(Box<Type>),
    /// One of the table's [`Fields`].
    Named(&'static str),
}

pub(crate) type Fields = BTreeMap<&'static str, Type>;

/// What must differ between the items of a list.
#[derive(Debug)]
pub(crate) enum Unique<'a> {
    Nothing,
    Items,
    Keys(Vec<ListKey<'a>>),
}

#[derive(Debug)]
pub(crate) struct ListKey<'a> {
    pub field: &'a str,
    pub default: Option<serde_json::Value>,
}

#[derive(Debug)]
pub(crate) struct ResourceKind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub is_namespaced: bool,
    pub is_on_by_default: bool,
    pub schema: Type,
}

impl ResourceKind {
    pub fn group(&self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

#[derive(Debug, Default)]
pub(crate) struct SchemaTable {
    /// By `apiVersion` and name.
    kinds: BTreeMap<(&'static str, &'static str), ResourceKind>,
    types: HashMap<&'static str, Fields>,
}

impl SchemaTable {
    /// The table of the nearest minor version. It is parsed on first use.
    pub fn of(version: Version) -> &'static Self {
        let nearest = SOURCES.iter().min_by_key(|source| source.minor.abs_diff(version.minor)).unwrap_or(&SOURCES[0]);
        nearest.parsed.get_or_init(|| Self::parse(nearest.text))
    }

    fn parse(text: &'static str) -> Self {
        let mut table = Self::default();
        for line in text.lines() {
            match *line.split(' ').collect::<Vec<_>>() {
                ["kind", api_version, name, scope, served, schema] => {
                    let is_namespaced = scope == "namespaced";
                    let is_on_by_default = served == "on";
                    let kind = ResourceKind {
                        api_version,
                        name,
                        is_namespaced,
                        is_on_by_default,
                        schema: Type::Named(schema),
                    };
                    table.kinds.insert((api_version, name), kind);
                }
                ["type", name, ref fields @ ..] => {
                    let fields = fields.iter().filter_map(|field| field.split_once(':'));
                    table.types.insert(name, fields.map(|(field, text)| (field, parse_type(text))).collect());
                }
                _ => {}
            }
        }
        table
    }

    pub fn kinds(&self) -> impl Iterator<Item = &ResourceKind> {
        self.kinds.values()
    }

    pub fn kind<'a>(&'a self, api_version: &'a str, name: &'a str) -> Option<&'a ResourceKind> {
        let kinds: &BTreeMap<(&'a str, &'a str), ResourceKind> = &self.kinds;
        kinds.get(&(api_version, name))
    }

    pub fn fields(&self, type_name: &str) -> Option<&Fields> {
        self.types.get(type_name)
    }
}

fn parse_type(text: &'static str) -> Type {
    if let Some(values) = text.strip_prefix("{}") {
        return Type::Map(Box::new(parse_type(values)));
    }
    if let Some((keys, items)) = text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        let unique = match keys {
            "" => Unique::Nothing,
            "set" => Unique::Items,
            _ => Unique::Keys(keys.split(',').map(parse_list_key).collect()),
        };
        return Type::List(Box::new(parse_type(items)), unique);
    }
    match text {
        "any" => Type::Any,
        "string" => Type::String,
        "bytes" => Type::Bytes,
        "boolean" => Type::Boolean,
        "int32" => Type::Int32,
        "int64" => Type::Int64,
        "number" => Type::Number,
        "intOrString" => Type::IntOrString,
        "quantity" => Type::Quantity,
        name => Type::Named(name),
    }
}

fn parse_list_key(text: &'static str) -> ListKey<'static> {
    match text.split_once('=') {
        Some((field, default)) => ListKey { field, default: Some(default.into()) },
        None => ListKey { field: text, default: None },
    }
}

#[cfg(test)]
mod tests {
    use keelyard_spec::release;

    use super::*;

    #[test]
    fn every_supported_minor_version_has_a_table() {
        for version in keelyard_spec::BundleSource::ALL.iter().flat_map(|source| release::known(*source)) {
            assert!(SOURCES.iter().any(|source| source.minor == version.minor), "run scripts/schema-tables: {version}");
        }
    }

    #[test]
    fn a_table_defines_every_type_that_it_names() {
        for source in &SOURCES {
            let table = SchemaTable::parse(source.text);
            let is_from_server = source.text.lines().next().unwrap().contains("kube-apiserver");
            assert_eq!(is_from_server, source.minor <= NEWEST_FROM_SERVER.minor);
            let roots = table.kinds().map(|kind| &kind.schema);
            for mut named in table.types.values().flat_map(Fields::values).chain(roots) {
                while let Type::List(inner, _) | Type::Map(inner) = named {
                    named = inner;
                }
                if let Type::Named(name) = named {
                    assert!(table.fields(name).is_some(), "1.{} lacks {name}", source.minor);
                }
            }
        }
    }
}
