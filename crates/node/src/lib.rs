//! What runs on a machine: phases and small services.

pub mod services;
