//! The component catalog, and all that is derived from it.
