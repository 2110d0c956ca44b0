//! Damages good input, for the fuzz tests of several crates.
#![allow(dead_code, reason = "no crate uses all of it")]

use std::fmt;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

/// Calls `round` once with a fixed seed, or repeatedly with random seeds for `KEELYARD_FUZZ_SECONDS`.
pub fn rounds(cases: u32, mut round: impl FnMut(TestRunner)) {
    let runner = |rng_seed| TestRunner::new(Config { cases, rng_seed, failure_persistence: None, ..Config::default() });
    let Ok(seconds) = std::env::var("KEELYARD_FUZZ_SECONDS") else { return round(runner(RngSeed::Fixed(1))) };
    let end = Instant::now() + Duration::from_secs(seconds.parse().expect("KEELYARD_FUZZ_SECONDS is a number"));
    let mut tried = 0;
    while Instant::now() < end {
        round(runner(RngSeed::Random));
        tried += u64::from(cases);
    }
    eprintln!("{}: {tried} inputs", std::thread::current().name().unwrap_or_default());
}

/// `check` panics if it finds a bug. The failure then shows the simplest input that triggers it.
pub fn run<S: Strategy>(cases: u32, inputs: S, check: impl Fn(S::Value)) {
    rounds(cases, |runner| once(runner, &inputs, &check));
}

pub fn once<S: Strategy>(mut runner: TestRunner, inputs: S, check: impl Fn(S::Value)) {
    let result = runner.run(&inputs, |input| {
        check(input);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

/// Bytes whose `Debug` form can be pasted into a test.
#[derive(Clone)]
pub struct Bytes(pub Vec<u8>);

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.0.escape_ascii())
    }
}

pub const YAML_WORDS: &[&str] = &[
    ": ",
    "- ",
    "? ",
    ",",
    "[",
    "]",
    "{",
    "}",
    "\n",
    "\n  ",
    "\n---\n",
    "\n...\n",
    " ",
    "\t",
    "\r",
    " #",
    "'",
    "\"",
    "\\",
    " &a ",
    " *a",
    "<<: ",
    " !",
    " !!int ",
    " |\n",
    " >-\n",
    "%YAML 1.1\n",
    "~",
    "no",
    "0",
    "-1",
    ".",
    "/",
    "1e999",
    "4294967296",
    "é",
    "\u{A0}",
    "\u{FEFF}",
    "\u{85}",
    "\u{2028}",
    "\u{1F600}",
    "\\ud800",
    "{{",
    "//",
];

/// One of the samples, with up to three parts cut, changed, repeated, or replaced by one of the tokens.
pub fn damaged(samples: Vec<Vec<u8>>, tokens: &'static [&'static str]) -> impl Strategy<Value = Bytes> {
    let edit = (0..8u8, any::<Index>(), any::<Index>(), 0..24usize, select(tokens), any::<u8>());
    (select(samples), prop::collection::vec(edit, 1..4)).prop_map(|(mut bytes, edits)| {
        for (edit_kind, to, from, length, token, byte) in edits {
            let [to, from] = [to, from].map(|place| place.index(bytes.len() + 1));
            let part = |start: usize| start..bytes.len().min(start + length);
            let (old, new) = match edit_kind {
                0 => (part(to), Vec::new()),
                1 => (to..bytes.len().min(to + 1), vec![byte]),
                2 => (to..to, bytes[part(from)].to_vec()),
                3 if length < 6 => (to..bytes.len(), Vec::new()),
                3 => (to..to, token.repeat(length * length).into()),
                4 => (part(to), token.into()),
                _ => (to..to, token.into()),
            };
            bytes.splice(old, new);
        }
        Bytes(bytes)
    })
}

/// One of the samples, with up to three values left out, repeated, swapped for another of any sample, or made extreme.
/// It stays well-formed, and so gets past the parser.
pub fn reshaped(samples: Vec<Value>) -> impl Strategy<Value = Value> {
    let extremes = json!([
        null, true, 0, 1, -1, 0.5, 22, 5000, 6443, 30000, 65535, 65536, u32::MAX, u64::MAX, i64::MIN, 1e300, "", " ", "é",
        "0", "0%", "100%", "18446744073709551615%", "-", ".", "/", "../..", "a\nb", "a".repeat(64), "é".repeat(200),
        "0.0.0.0/0", "255.255.255.255/32", "::", "1-65535", [], {}, [null], [[]], [{}], {"": ""},
    ]);
    let extremes = extremes.as_array().unwrap().clone();
    let places = samples.iter().flat_map(|sample| pointers(sample).into_iter().map(move |pointer| (sample, pointer)));
    let parts: Vec<_> =
        places.map(|(sample, at)| (last_step(&at).1.to_owned(), sample.pointer(&at).unwrap().clone())).collect();
    let edit = (0..6u8, any::<Index>(), any::<Index>());
    (select(samples), prop::collection::vec(edit, 1..4)).prop_map(move |(mut whole, edits)| {
        for (edit_kind, place, choice) in edits {
            let all = pointers(&whole);
            let pointer = place.get(&all);
            let (parent, step) = last_step(pointer);
            let (key, part) = choice.get(&parts).clone();
            let alike: Vec<_> = parts.iter().filter(|(key, _)| key == step).collect();
            let new = match (edit_kind, whole.pointer_mut(parent).unwrap()) {
                (0, Value::Object(fields)) => {
                    fields.remove(step);
                    continue;
                }
                (1, Value::Object(fields)) => {
                    fields.insert(key.replace(['~', '/'], "-"), part);
                    continue;
                }
                (0 | 1, Value::Array(items)) if !items.is_empty() => {
                    items.push(choice.get(items).clone());
                    continue;
                }
                (2, _) => part,
                (3, _) if !alike.is_empty() => choice.get(&alike).1.clone(),
                _ => choice.get(&extremes).clone(),
            };
            *whole.pointer_mut(pointer).unwrap() = new;
        }
        whole
    })
}

fn last_step(pointer: &str) -> (&str, &str) {
    pointer.rsplit_once('/').unwrap_or_default()
}

/// The JSON pointers of the value itself and of everything in it.
fn pointers(value: &Value) -> Vec<String> {
    let steps: Vec<(String, &Value)> = match value {
        Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.replace('~', "~0").replace('/', "~1"), value)).collect()
        }
        _ => Vec::new(),
    };
    let inner =
        steps.iter().flat_map(|(step, value)| pointers(value).into_iter().map(move |rest| format!("/{step}{rest}")));
    inner.chain([String::new()]).collect()
}
