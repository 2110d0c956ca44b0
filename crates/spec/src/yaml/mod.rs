//! YAML with source positions: [`decode`] bytes, [`parse`] them to a tree, and write with [`to_string`].

mod decode;
mod emit;
mod limits;
mod node;
mod non_yaml;
mod parser;
mod scalar;

pub use decode::decode;
pub(crate) use emit::inline;
pub use emit::to_string;
pub use limits::YamlLimits;
pub use node::{MappingEntry, Node, Value};
pub use non_yaml::find_non_yaml_line;
pub use parser::{DuplicateKeys, parse, parse_into};
pub(crate) use scalar::boolean;
