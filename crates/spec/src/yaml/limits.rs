//! The limits on a YAML file.

/// Limits on a file, which bound the time and memory that reading it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct YamlLimits {
    /// The file's size.
    pub bytes: usize,
    /// How deep lists and mappings nest, also through aliases.
    pub depth: usize,
    /// How many keys and values there are, with aliases expanded.
    pub nodes: usize,
    /// How much text aliases repeat.
    pub alias_bytes: usize,
}

impl YamlLimits {
    /// For a cluster spec.
    pub const SPEC: Self = Self { bytes: 4 << 20, depth: 64, nodes: 200_000, alias_bytes: 16 << 20 };
    /// For a file of Kubernetes objects, where CRDs are large and deep. As JSON, a key or value takes up to 350 bytes.
    pub const MANIFEST: Self = Self { bytes: 64 << 20, depth: 120, nodes: 2_000_000, alias_bytes: 64 << 20 };
}

/// Formats a limit for a message.
pub(super) fn format_size(bytes: usize) -> String {
    if bytes.is_multiple_of(1 << 20) { format!("{} MiB", bytes >> 20) } else { format!("{bytes} bytes") }
}
