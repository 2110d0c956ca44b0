//! Reads `cloudLabels`, of the cluster or of a pool.

use std::collections::BTreeMap;

use super::field::Field;
use super::grammar;
use crate::syntax;

pub fn read(field: &Field) -> BTreeMap<String, String> {
    field.map(syntax::line, |value| value.parse_verbatim(grammar::free_text))
}
