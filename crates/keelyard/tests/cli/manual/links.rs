//! Every relative link in the manual, and every page that the source code names, must exist.

use std::path::Path;

use regex_lite::Regex;

use super::page::{Page, files_under, position, repository};

/// Checks a link such as `../day-2.md#backups`, which starts from `directory`.
fn resolve(pages: &[Page], directory: &Path, target: &str) -> Result<(), &'static str> {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let path = directory.join(file).canonicalize().map_err(|_| "there is no such file")?;
    if anchor.is_empty() {
        return Ok(());
    }
    let page = pages.iter().find(|page| page.path == path).ok_or("that file is no page of the manual")?;
    if page.anchors.contains(anchor) { Ok(()) } else { Err("that page has no such heading") }
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let pages = Page::all();
    let mut checked = 0;
    let mut failures = Vec::new();
    for page in &pages {
        for link in page.links.iter().filter(|link| !link.target.contains("://")) {
            let mut target = link.target.clone();
            if target.starts_with('#') {
                target.insert_str(0, page.path.file_name().unwrap().to_str().unwrap());
            }
            if let Err(cause) = resolve(&pages, page.path.parent().unwrap(), &target) {
                failures.push(format!("{}: {}: {cause}", link.position, link.target));
            }
            checked += 1;
        }
    }
    assert!(failures.is_empty(), "broken links:\n{}", failures.join("\n"));
    assert!(checked > 100, "only {checked} links were found");
}

#[test]
fn every_page_that_the_source_code_names_exists() {
    let pages = Page::all();
    let reference = Regex::new(r"docs/[\w/-]+\.md(#[\w-]+)?").unwrap();
    let directories = ["crates", "examples", "scripts", ".ci", ".github"];
    let mut checked = 0;
    let mut failures = Vec::new();
    for path in directories.iter().flat_map(|directory| files_under(&repository().join(directory))) {
        let text = String::from_utf8_lossy(&fs_err::read(&path).unwrap()).into_owned();
        // The substring search is much faster than the regular expression in an unoptimised build.
        if !text.contains("docs/") {
            continue;
        }
        for found in reference.find_iter(&text) {
            if let Err(cause) = resolve(&pages, &repository(), found.as_str()) {
                failures.push(format!("{}: {}: {cause}", position(&path, &text, found.start()), found.as_str()));
            }
            checked += 1;
        }
    }
    assert!(failures.is_empty(), "broken references:\n{}", failures.join("\n"));
    assert!(checked > 0, "no reference was found");
}

#[test]
fn a_missing_file_or_heading_is_noticed() {
    let pages = Page::all();
    let docs = repository().join("docs");
    assert_eq!(resolve(&pages, &docs, "../CONTRIBUTING.md#fuzzing"), Ok(()));
    assert_eq!(resolve(&pages, &docs, "CONTRIBUTING.md"), Err("there is no such file"));
    assert_eq!(resolve(&pages, &docs, "spec.md#fuzzing"), Err("that page has no such heading"));
}
