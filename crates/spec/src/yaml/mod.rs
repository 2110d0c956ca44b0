//! YAML with source positions.
