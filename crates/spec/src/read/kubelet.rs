//! Reads `pools[].kubelet`. Each value gets the type that the kubelet expects, so `cpu: 1` becomes a string.

use serde_json::{Map, Value};

use super::field::{Field, Fields};
use super::grammar;
use crate::kubelet::{FIELDS, FieldType, MANAGED_FIELDS};
use crate::syntax::{self, InvalidValue, require};

pub fn read(field: &Field) -> Map<String, Value> {
    field.object(|fields| {
        for (name, fix) in MANAGED_FIELDS {
            let managed = fields.get(name);
            if managed.node().is_some() {
                managed.refuse::<()>("keelyard sets this field, and the node depends on its value", *fix);
            }
        }
        known_fields(fields, FIELDS)
    })
}

fn known_fields(fields: &mut Fields, known: &'static [(&'static str, FieldType)]) -> Map<String, Value> {
    let mut values = Map::new();
    for (name, kind) in known {
        if let Some(value) = value(&fields.get(name), *kind) {
            values.insert((*name).to_owned(), value);
        }
    }
    values
}

fn value(field: &Field, kind: FieldType) -> Option<Value> {
    let node = field.node()?;
    match kind {
        FieldType::Boolean => field.boolean().map(Value::from),
        FieldType::Integer(min, max) => field.parse_with(|text| integer(text, min, max)).map(Value::from),
        FieldType::Decimal => field.parse_with(decimal).map(Value::from),
        FieldType::Text => field.parse_with(grammar::free_text).map(Value::from),
        FieldType::Choice(choices) => field.parse_with(|text| choice(text, choices)).map(Value::from),
        FieldType::Duration => field.parse_with(duration).map(Value::from),
        FieldType::Quantity => field.parse_with(quantity).map(Value::from),
        FieldType::Threshold => field.parse_with(threshold).map(Value::from),
        FieldType::List(item) => field.list(|field| value(&field, *item)).map(Value::from),
        FieldType::Map(keys, item) => {
            let key = |text: &str| if keys.is_empty() { syntax::line(text) } else { choice(text, keys) };
            Some(field.map(key, |field| value(&field, *item)).into_iter().collect())
        }
        FieldType::Object(known) => Some(field.object(|fields| known_fields(fields, known)).into()),
        FieldType::Any => Some(node.to_json()),
    }
}

fn integer(text: &str, min: i64, max: i64) -> Result<i64, InvalidValue> {
    let digits = text.strip_suffix(".0").unwrap_or(text).replace('_', "");
    if digits.len() > 1 && digits.starts_with('0') {
        return Err(InvalidValue::new(text, "starts with a zero, so it may be meant as octal", "remove the zero"));
    }
    let fix = format!("write a whole number from {min} to {max}");
    match digits.parse() {
        Ok(number) if (min..=max).contains(&number) => Ok(number),
        Ok(_) => Err(InvalidValue::new(text, "is out of range", fix)),
        Err(_) => Err(InvalidValue::new(text, "is not a whole number", fix)),
    }
}

fn decimal(text: &str) -> Result<f64, InvalidValue> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| InvalidValue::new(text, "is not a number", "write one such as 0.9"))
}

fn choice(text: &str, choices: &[&str]) -> Result<String, InvalidValue> {
    if choices.contains(&text) { Ok(text.to_owned()) } else { Err(InvalidValue::not_one_of(text, choices)) }
}

fn is_in_number(c: char) -> bool {
    c.is_ascii_digit() || c == '.'
}

/// The unit after the number that `text` starts with, and what follows that unit.
fn unit_after_number(text: &str) -> Option<(&str, &str)> {
    let (number, rest) = text.split_at(text.find(|c| !is_in_number(c)).unwrap_or(text.len()));
    number.parse::<f64>().ok()?;
    Some(rest.split_at(rest.find(is_in_number).unwrap_or(rest.len())))
}

fn duration(text: &str) -> Result<String, InvalidValue> {
    let mut rest = text;
    while let Some(("ns" | "us" | "µs" | "ms" | "s" | "m" | "h", after)) = unit_after_number(rest) {
        rest = after;
    }
    let is_valid = text == "0" || (rest.is_empty() && !text.is_empty());
    require(is_valid, text, "a duration", "write a number and a unit (ms, s, m, h), such as 90s or 1h30m")
}

fn is_quantity(text: &str) -> bool {
    const SUFFIXES: [&str; 14] = ["", "m", "k", "M", "G", "T", "P", "E", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    match unit_after_number(text) {
        Some((suffix, "")) => SUFFIXES.contains(&suffix),
        Some(("e" | "E", exponent)) => exponent.parse::<u8>().is_ok(),
        _ => false,
    }
}

fn quantity(text: &str) -> Result<String, InvalidValue> {
    require(is_quantity(text), text, "a quantity", "write one such as 500Mi, 2Gi or 250m")
}

fn threshold(text: &str) -> Result<String, InvalidValue> {
    let percent = text.strip_suffix('%').and_then(|number| number.parse::<f64>().ok());
    let is_valid = is_quantity(text) || percent.is_some_and(|percent| (0.0..=100.0).contains(&percent));
    require(is_valid, text, "a quantity or a percentage", "write one such as 500Mi or 10%")
}
