//! A reply as a tree, in which whatever is missing reads as empty.

use anyhow::{Context, Result, bail};
use quick_xml::Reader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::Event;

/// No reply of AWS's comes near it, and a tree is dropped by recursion.
const DEEPEST: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Xml {
    pub name: String,
    pub text: String,
    pub children: Vec<Xml>,
}

static MISSING: Xml = Xml { name: String::new(), text: String::new(), children: Vec::new() };

impl Xml {
    /// The root element.
    pub fn parse(text: &str) -> Result<Self> {
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let mut open = Vec::<Self>::new();
        loop {
            let more = match reader.read_event()? {
                Event::Start(_) if open.len() >= DEEPEST => bail!("the XML is nested too deeply"),
                Event::Start(start) => {
                    open.push(Self { name: start.local_name().into_inner().to_owned(), ..Self::default() });
                    continue;
                }
                Event::End(_) => {
                    let done = open.pop().context("the XML closes what it did not open")?;
                    match open.last_mut() {
                        Some(parent) => parent.children.push(done),
                        None => return Ok(done),
                    }
                    continue;
                }
                Event::Text(text) => text.xml10_content().into_owned(),
                Event::CData(text) => text.xml10_content().into_owned(),
                Event::GeneralRef(entity) => match entity.resolve_char_ref()? {
                    Some(letter) => letter.to_string(),
                    None => resolve_predefined_entity(&entity).context("the XML has an unknown entity")?.to_owned(),
                },
                Event::Eof => bail!("the XML ends early"),
                _ => continue,
            };
            if let Some(element) = open.last_mut() {
                element.text.push_str(&more);
            }
        }
    }

    /// The first element at a path such as `placement/availabilityZone`.
    pub fn at(&self, path: &str) -> &Self {
        path.split('/').fold(self, |at, name| at.children.iter().find(|child| child.name == name).unwrap_or(&MISSING))
    }

    pub fn exists(&self) -> bool {
        !self.name.is_empty()
    }

    pub fn text(&self, path: &str) -> &str {
        &self.at(path).text
    }

    pub fn string(&self, path: &str) -> String {
        self.text(path).to_owned()
    }

    pub fn optional(&self, path: &str) -> Option<String> {
        Some(self.string(path)).filter(|text| !text.is_empty())
    }

    pub fn required(&self, path: &str) -> Result<String> {
        self.optional(path).with_context(|| format!("AWS's {} lacks {path}", self.name))
    }

    pub fn number<T: std::str::FromStr>(&self, path: &str) -> Option<T> {
        self.text(path).parse().ok()
    }

    pub fn flag(&self, path: &str) -> bool {
        self.text(path).eq_ignore_ascii_case("true")
    }

    /// The items of a list.
    pub fn list(&self, path: &str) -> std::slice::Iter<'_, Self> {
        self.at(path).children.iter()
    }

    /// The items of a list of plain values.
    pub fn texts(&self, path: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.list(path).map(|item| item.text.as_str())
    }

    pub fn into_child(self, name: &str) -> Self {
        self.children.into_iter().find(|child| child.name == name).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_kept_exactly_and_damage_is_refused() -> Result<()> {
        let tree = Xml::parse("<?xml version=\"1.0\"?>\n<a xmlns=\"x\"><b><i> 1 &amp;&#x32; </i><i/></b></a>")?;
        assert_eq!(Vec::from_iter(tree.texts("b")), [" 1 &2 ", ""]);
        assert!(!tree.at("b/c/d").exists());
        for damaged in ["", "<a><b></a>", "<a>", "<a>&what;</a>", &"<a>".repeat(1000)] {
            assert!(Xml::parse(damaged).is_err(), "{damaged}");
        }
        Ok(())
    }
}
