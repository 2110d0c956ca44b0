//! Reads the manual's pages into their anchors, links and code blocks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// Every file in a directory and its subdirectories, in order of path.
pub fn files_under(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs_err::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_under(&path));
        } else {
            files.push(path);
        }
    }
    files.sort();
    files
}

/// A file and a line, as a failure names them.
pub fn position(path: &Path, text: &str, offset: usize) -> String {
    let line = text[..offset].matches('\n').count() + 1;
    format!("{}:{line}", path.strip_prefix(repository()).unwrap().display())
}

pub struct Link {
    pub position: String,
    pub target: String,
}

pub struct CodeBlock {
    pub position: String,
    pub language: String,
    /// The words after the language on the opening fence. A rendered page does not show them.
    pub attributes: Vec<String>,
    pub text: String,
}

pub struct Page {
    pub path: PathBuf,
    pub anchors: BTreeSet<String>,
    pub links: Vec<Link>,
    pub code_blocks: Vec<CodeBlock>,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let mut paths = files_under(&repository().join("docs"));
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
        paths.extend(["README.md", "CONTRIBUTING.md", "SECURITY.md"].map(|name| repository().join(name)));
        paths.into_iter().map(Self::read).collect()
    }

    fn read(path: PathBuf) -> Self {
        let text = fs_err::read_to_string(&path).unwrap();
        let mut page = Self { path, anchors: BTreeSet::new(), links: Vec::new(), code_blocks: Vec::new() };
        // The text since the start of the last heading or code block.
        let mut content = String::new();
        let mut fence = String::new();
        for (event, range) in Parser::new_ext(&text, Options::ENABLE_TABLES).into_offset_iter() {
            match event {
                Event::Start(Tag::Heading { .. }) => content.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    content.clear();
                    fence = match kind {
                        CodeBlockKind::Fenced(info) => info.to_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                }
                Event::Text(part) | Event::Code(part) => content.push_str(&part),
                Event::End(TagEnd::Heading(_)) => page.add_anchor(&content),
                Event::End(TagEnd::CodeBlock) => {
                    let mut words = fence.split_whitespace().map(str::to_owned);
                    page.code_blocks.push(CodeBlock {
                        position: position(&page.path, &text, range.start),
                        language: words.next().unwrap_or_default(),
                        attributes: words.collect(),
                        text: content.clone(),
                    });
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    let position = position(&page.path, &text, range.start);
                    page.links.push(Link { position, target: dest_url.to_string() });
                }
                _ => {}
            }
        }
        page
    }

    /// Adds the anchor that GitHub gives a heading. A repeated heading gets a number.
    fn add_anchor(&mut self, heading: &str) {
        let mut slug = heading.to_lowercase().replace(' ', "-");
        slug.retain(|character| character.is_alphanumeric() || character == '-' || character == '_');
        let mut anchor = slug.clone();
        let mut repeats = 0;
        while self.anchors.contains(&anchor) {
            repeats += 1;
            anchor = format!("{slug}-{repeats}");
        }
        self.anchors.insert(anchor);
    }
}
