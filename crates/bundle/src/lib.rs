//! Binaries and images of one Kubernetes version, stored by digest.
//!
//! A bundle consists of artifacts. Each artifact is fetched or built once, under a file lock, and is stored as
//! read-only blobs and a small record that lists them. The record is written last, so a killed run leaves only work
//! that the next one resumes.
//!
//! Start reading at [`Cache`]. `assembly` lists a bundle's artifacts, which come from `upstream` (official releases) or
//! `packages` (conda-forge and Debian), and `store` keeps them on disk. `remote` downloads add-ons' charts and
//! manifests, `root` builds the root file system of local nodes, and `export` carries a cache over an air gap.

mod addon_files;
mod artifact;
mod assembly;
mod cache;
mod digest;
mod download;
mod elf;
mod export;
mod job;
mod net;
mod node_image;
mod oci;
mod packages;
mod progress;
mod remote;
mod renderer;
mod root;
mod settings;
mod store;
mod types;
mod unpack;
mod upstream;
mod used_downloads;

pub use addon_files::AddonFiles;
pub use cache::Cache;
pub use digest::Sha256;
pub use node_image::{node_binary_advice, node_image_command};
pub use progress::{NoProgress, Progress, Task};
pub use remote::{DigestChanged, RemoteAccess};
pub use renderer::Renderer;
pub use settings::SourceSettings;
pub use store::remove_if_present;
pub use types::{Blob, Bundle, BundleRequest, CNI_PLUGINS, HELM_VERSION, Image, PinnedFile, RUNTIME_FILES};
