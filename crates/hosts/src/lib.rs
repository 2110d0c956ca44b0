//! The hosts provider: Linux machines reached by SSH.
