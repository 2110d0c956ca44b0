//! The cluster spec: types, defaults, validation and JSON Schema.
