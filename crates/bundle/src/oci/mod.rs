//! The OCI image format, as far as keelyard reads and writes it.

mod archive;
mod format;
mod layer;
mod reference;
mod tar_entry;

pub use archive::{Archive, BuiltImage, Content, ImageConfig, read_layers};
pub use format::{DOCKER_INDEX, DOCKER_MANIFEST, Descriptor, INDEX, Index, MANIFEST, Manifest, Platform};
pub use layer::LayerFiles;
pub use reference::Reference;
pub use tar_entry::append;
