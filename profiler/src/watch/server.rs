//! Serves `/metrics`.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use crate::output::metrics;

const MOST_CLIENTS: usize = 64;
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

pub fn start(listener: std::net::TcpListener, page: watch::Receiver<String>) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let seats = Arc::new(Semaphore::new(MOST_CLIENTS));
    tokio::spawn(async move {
        while let Ok(seat) = seats.clone().acquire_owned().await {
            let Ok((client, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let page = page.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &page)))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(client), service);
            tokio::spawn(async move {
                let _ = timeout(CLIENT_PATIENCE, connection).await;
                drop(seat);
            });
        }
    });
    Ok(())
}

fn answer(path: &str, page: &watch::Receiver<String>) -> Response<Full<Bytes>> {
    let (status, text) = match path {
        "/metrics" => (StatusCode::OK, page.borrow().clone()),
        _ => (
            StatusCode::NOT_FOUND,
            "The metrics are at /metrics\n".to_owned(),
        ),
    };
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::from_static(metrics::CONTENT_TYPE),
    );
    response
}
