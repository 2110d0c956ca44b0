//! The errors that the emulator replies with.

use serde_json::Value;

pub type ApiResult = Result<Value, ApiError>;

pub struct ApiError {
    pub status: u16,
    pub reason: &'static str,
    pub message: String,
}

impl ApiError {
    pub fn new(status: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { status, reason, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "invalid", message)
    }

    pub fn missing(path: &str) -> Self {
        Self::new(404, "notFound", format!("The resource '{path}' was not found"))
    }
}
