//! The Google Compute Engine provider.
