//! Charts give a hook's Job a random name, so that Helm does not find that of the last run in its way.
//!
//! keelyard deletes that Job itself, and must know the hook again at the next apply. So the Job gets a fixed name.

use keelyard_model::Object;
use serde_json::json;

use crate::hook::Role;

/// Takes two renderings of a chart, and gives the hooks whose names differ the same name in both.
pub(super) fn fix_random_names(first: &mut [Object], second: &mut [Object]) {
    let is_run = |object: &&mut Object| Role::of(&object.value).is_hook() && matches!(object.kind(), "Job" | "Pod");
    for (one, other) in first.iter_mut().filter(is_run).zip(second.iter_mut().filter(is_run)) {
        if one.name() != other.name() {
            let name = json!(fixed_name(one.name(), other.name()));
            one.value["metadata"]["name"] = name.clone();
            other.value["metadata"]["name"] = name;
        }
    }
}

/// Whole words only, since two random parts may begin alike by chance.
fn fixed_name(one: &str, other: &str) -> String {
    let shared = one.split('-').zip(other.split('-')).take_while(|(one, other)| one == other);
    let mut words: Vec<_> = shared.map(|(word, _)| word).collect();
    words.push("hook");
    words.join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fixed_name_keeps_the_words_before_the_random_one() {
        assert_eq!(fixed_name("shop-migrate-a8x2k", "shop-migrate-a8b7q"), "shop-migrate-hook");
        assert_eq!(fixed_name("x1", "y2"), "hook");
    }
}
