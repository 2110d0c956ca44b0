//! A minimal XML tree for moto's replies. It shares no code with the provider's reader, which the tests check.

use anyhow::{Context, Result};
use quick_xml::Reader;
use quick_xml::events::Event;

#[derive(Debug, Default)]
pub struct XmlElement {
    name: String,
    pub text: String,
    children: Vec<Self>,
}

impl XmlElement {
    pub fn parse(xml: &str) -> Result<Self> {
        let mut reader = Reader::from_str(xml);
        let mut open = Vec::<Self>::new();
        loop {
            match reader.read_event()? {
                Event::Start(tag) => {
                    let name = tag.local_name().as_ref().to_owned();
                    let start = usize::try_from(reader.buffer_position())?;
                    let raw = xml[start..].split('<').next().unwrap_or_default();
                    let text = quick_xml::escape::unescape(raw.trim())?.into_owned();
                    open.push(Self { name, text, children: Vec::new() });
                }
                Event::End(_) | Event::Eof => {
                    let closed = open.pop().context("the reply is not XML")?;
                    match open.last_mut() {
                        Some(parent) => parent.children.push(closed),
                        None => return Ok(closed),
                    }
                }
                _ => {}
            }
        }
    }

    /// The elements at a path such as `groupSet/item`, in which `*` is any name.
    pub fn all(&self, path: &str) -> Vec<&Self> {
        path.split('/').fold(vec![self], |found, step| {
            let children = found.into_iter().flat_map(|parent| &parent.children);
            children.filter(|child| step == "*" || child.name == step).collect()
        })
    }

    pub fn texts(&self, path: &str) -> Vec<String> {
        self.all(path).into_iter().map(|element| element.text.clone()).collect()
    }

    /// The text of the first element at the path, or an empty string if there is none.
    pub fn get(&self, path: &str) -> &str {
        self.all(path).first().map_or("", |element| &element.text)
    }
}
