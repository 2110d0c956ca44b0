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
pub use limits::Limits;
pub use node::{Entry, Node, Value};
pub use non_yaml::stray_line;
pub use parser::{Repeats, parse, parse_into};
pub(crate) use scalar::boolean;
