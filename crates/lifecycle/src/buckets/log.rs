//! Logs each request to a bucket, also those that `object_store` repeats by itself.

use std::time::Instant;

use async_trait::async_trait;
use keelyard_engine::log_request;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

#[derive(Debug)]
pub struct LoggingConnector;

impl HttpConnector for LoggingConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(LoggingClient(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct LoggingClient(HttpClient);

#[async_trait]
impl HttpService for LoggingClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let call = format!("bucket {} {}", request.method(), request.uri().path());
        let started = Instant::now();
        let response = self.0.execute(request).await;
        log_request(&call, response.as_ref().ok().map(|response| response.status().as_u16()), started);
        response
    }
}
