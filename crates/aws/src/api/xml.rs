//! Parses an XML reply into a tree.

use anyhow::{Context, Result, bail};
use quick_xml::Reader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::Event;

/// Limits the recursion with which a tree is dropped. No reply from AWS is nearly this deep.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Xml {
    pub name: String,
    pub text: String,
    pub children: Vec<Xml>,
}

impl Xml {
    /// The root element.
    pub fn parse(text: &str) -> Result<Self> {
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let mut open = Vec::<Self>::new();
        loop {
            let more = match reader.read_event()? {
                Event::Start(_) if open.len() >= MAX_DEPTH => bail!("the XML is nested too deeply"),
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
                    Some(character) => character.to_string(),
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

    /// The first element at a path such as `placement/availabilityZone`. The path `.` is this element.
    ///
    /// Case is ignored, because EC2 writes `tagSet` and `key` where the other services write `Tags` and `Key`.
    pub fn find(&self, path: &str) -> Option<&Self> {
        let mut names = path.split('/').filter(|name| *name != ".");
        names.try_fold(self, |parent, name| parent.children.iter().find(|child| child.name.eq_ignore_ascii_case(name)))
    }

    pub fn is_empty(&self) -> bool {
        self.children.is_empty() && self.text.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_kept_exactly_and_damage_is_refused() -> Result<()> {
        let tree = Xml::parse("<?xml version=\"1.0\"?>\n<a xmlns=\"x\"><b><i> 1 &amp;&#x32; </i><i/></b></a>")?;
        assert_eq!(tree.find("b/i").unwrap().text, " 1 &2 ");
        assert!(tree.find("b/c/d").is_none());
        for damaged in ["", "<a><b></a>", "<a>", "<a>&what;</a>", &"<a>".repeat(1000)] {
            assert!(Xml::parse(damaged).is_err(), "{damaged}");
        }
        Ok(())
    }
}
