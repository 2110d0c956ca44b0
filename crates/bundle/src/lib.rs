//! Binaries and images of one Kubernetes version, stored by digest.
//!
//! A bundle is made of pieces. Each piece is made once, under a file lock, and ends as read-only blobs and a small
//! record that lists them. The record is written last, so a killed run leaves only work that the next one resumes.

mod cache;
mod digest;
mod elf;
mod export;
mod job;
mod net;
mod node_image;
mod oci;
mod packages;
mod piece;
mod progress;
mod remote;
mod renderer;
mod root;
mod store;
mod types;
mod unpack;
mod upstream;

pub use cache::{Cache, Settings};
pub use node_image::{how_to_get_node_program, node_image_command};
pub use progress::{Progress, Silent, Task};
pub use remote::{Access, DigestChanged};
pub use renderer::{HELM_VERSION, Renderer};
pub use store::remove_if_present;
pub use types::{AddonFiles, Blob, Bundle, CNI_PLUGINS, Image, Pinned, RUNTIME_FILES, Request};
