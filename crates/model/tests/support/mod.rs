//! Builds blueprints from text.

use keelyard_model::{Blueprint, BlueprintOptions, UserObjects, manifest};
use keelyard_spec::{Arch, Parsed, Report, SourceFile, SpecContext};

/// Reads a spec, given without its name.
pub fn parsed(text: &str) -> Result<Parsed, Report> {
    let context = SpecContext { arch: Arch::Amd64, ..SpecContext::new("/srv/demo", "/home/ada") };
    keelyard_spec::parse(&SourceFile::new("cluster.yaml", format!("name: demo\n{text}")), &context, None)
}

/// With a manifest, the spec gets the add-on `extra`.
pub fn build(text: &str, objects: Option<&str>, options: BlueprintOptions) -> Result<Blueprint, Report> {
    let mut user_objects = UserObjects::new();
    let mut text = text.to_owned();
    if let Some(objects) = objects {
        text += "\naddons: [{name: extra, manifest: extra.yaml}]";
        user_objects.insert("extra".to_owned(), manifest::parse("extra.yaml", objects.as_bytes())?);
    }
    let Parsed { spec, spans, .. } = parsed(&text).unwrap_or_else(|report| panic!("{report}"));
    Blueprint::with_options(&spec, &spans, user_objects, options)
}

pub fn blueprint(text: &str) -> Blueprint {
    build(text, None, BlueprintOptions::default()).unwrap_or_else(|report| panic!("{report}"))
}
