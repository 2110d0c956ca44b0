//! As much XML as AWS's answers need.

use anyhow::{Context, Result};
use quick_xml::Reader;
use quick_xml::events::Event;

#[derive(Default)]
pub struct Element {
    name: String,
    text: String,
    children: Vec<Element>,
}

impl Element {
    /// The root. Entities are left as they are written: no value that is looked at can hold one.
    pub fn parse(xml: &str) -> Result<Self> {
        let (mut reader, mut parents, mut current) = (Reader::from_str(xml), Vec::new(), Self::default());
        loop {
            match reader.read_event().context("the answer is not XML")? {
                Event::Start(tag) => {
                    let inner = Self { name: tag.local_name().to_string(), ..Self::default() };
                    parents.push(std::mem::replace(&mut current, inner));
                }
                Event::End(_) => {
                    let done = std::mem::replace(&mut current, parents.pop().context("the answer is not XML")?);
                    current.children.push(done);
                }
                Event::Text(text) => current.text += &text,
                Event::GeneralRef(entity) => current.text += &format!("&{};", &*entity),
                Event::Eof => return current.children.pop().filter(|_| parents.is_empty()).context("it is cut short"),
                _ => {}
            }
        }
    }

    /// The elements at a path of names with slashes between.
    pub fn all(&self, path: &str) -> Vec<&Self> {
        path.split('/').fold(vec![self], |found, name| {
            found.into_iter().flat_map(|parent| &parent.children).filter(|child| child.name == name).collect()
        })
    }

    /// Empty if there is no such element.
    pub fn text(&self, path: &str) -> &str {
        self.all(path).first().map_or("", |element| element.text.trim())
    }
}
