//! Charts give a hook's Job a random name, or one with the time, so that Helm does not collide with the previous run's
//! Job.
//!
//! keelyard deletes that Job itself, and must know the hook again at the next apply. So the Job gets a fixed name.

use keelyard_model::Object;
use serde_json::json;

use crate::role::ObjectRole;

const FIXED_WORD: &str = "hook";
/// Seconds since 1970 have ten digits, and a date with its time has more.
const TIMESTAMP_DIGITS: usize = 10;

fn is_run(object: &Object) -> bool {
    ObjectRole::of(&object.value).is_hook() && matches!(object.kind(), "Job" | "Pod")
}

/// Two renderings within one second have the same timestamp, so comparing them does not find it.
pub(super) fn fix_timestamps(objects: &mut [Object]) {
    for object in objects.iter_mut().filter(|object| is_run(object)) {
        object.value["metadata"]["name"] = json!(without_timestamp(object.name()));
    }
}

fn without_timestamp(name: &str) -> String {
    let is_timestamp = |word: &str| word.len() >= TIMESTAMP_DIGITS && word.bytes().all(|byte| byte.is_ascii_digit());
    let words: Vec<_> = name.split('-').map(|word| if is_timestamp(word) { FIXED_WORD } else { word }).collect();
    words.join("-")
}

/// Takes two renderings of a chart, and gives the hooks whose names differ the same name in both.
pub(super) fn fix_random_names(first: &mut [Object], second: &mut [Object]) {
    let in_first = first.iter_mut().filter(|object| is_run(object));
    let in_second = second.iter_mut().filter(|object| is_run(object));
    for (one, other) in in_first.zip(in_second) {
        if one.name() != other.name() {
            let name = json!(fixed_name(one.name(), other.name()));
            one.value["metadata"]["name"] = name.clone();
            other.value["metadata"]["name"] = name;
        }
    }
}

/// The names are compared by whole words, since two random parts may begin alike by chance.
fn fixed_name(one: &str, other: &str) -> String {
    let is_shared = |(one, other): &(&str, &str)| one == other;
    let leading = one.split('-').zip(other.split('-')).take_while(is_shared).count();
    let trailing = one.rsplit('-').zip(other.rsplit('-')).take_while(is_shared).count();
    let words: Vec<&str> = one.split('-').collect();
    let last_words = &words[leading.max(words.len() - trailing)..];
    [&words[..leading], &[FIXED_WORD], last_words].concat().join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fixed_name_keeps_the_words_around_the_random_one() {
        assert_eq!(fixed_name("shop-migrate-a8x2k", "shop-migrate-a8b7q"), "shop-migrate-hook");
        assert_eq!(fixed_name("shop-a8x2k-seed", "shop-a8b7q-seed"), "shop-hook-seed");
        assert_eq!(fixed_name("x1", "y2"), "hook");
    }

    #[test]
    fn a_timestamp_is_replaced_and_a_version_stays() {
        assert_eq!(without_timestamp("migrate-20260101120000"), "migrate-hook");
        assert_eq!(without_timestamp("migrate-2-14"), "migrate-2-14");
    }
}
