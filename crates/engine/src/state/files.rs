//! The names of the files in which a document is stored.

use std::collections::BTreeSet;

use super::document::StateDocument;

const STATE_SUFFIX: &str = ".state.json";
const KEPT_SUFFIX: &str = ".kept.json";
const COPY_SUFFIX: &str = ".copy";
/// The suffix of the content that a repair overwrote. keelyard never reads it, but an operator may need it.
const REPLACED_SUFFIX: &str = ".replaced";

pub(super) fn file_of<D: StateDocument>() -> String {
    let suffix = if D::OUTLIVES_CLUSTER { KEPT_SUFFIX } else { STATE_SUFFIX };
    format!("{}{suffix}", D::NAME)
}

pub(super) fn copy_of(file: &str) -> String {
    format!("{file}{COPY_SUFFIX}")
}

pub(super) fn replaced_of(file: &str) -> String {
    format!("{file}{REPLACED_SUFFIX}")
}

/// Every file that a document may have, with the main file first.
pub(super) fn all_files_of(file: &str) -> [String; 3] {
    [file.to_owned(), copy_of(file), replaced_of(file)]
}

/// The documents that have a file or a copy in this listing, each by the name of its main file.
pub(super) fn documents(listing: &[String]) -> BTreeSet<&str> {
    let files = listing.iter().map(|file| file.strip_suffix(COPY_SUFFIX).unwrap_or(file));
    files.filter(|file| file.ends_with(STATE_SUFFIX) || file.ends_with(KEPT_SUFFIX)).collect()
}

/// Whether the listing has any document besides those that outlive a cluster.
pub(super) fn has_cluster(listing: &[String]) -> bool {
    documents(listing).iter().any(|file| file.ends_with(STATE_SUFFIX))
}
