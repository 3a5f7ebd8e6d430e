//! Serves `/metrics`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::output::metrics;

/// A further one takes the place of the oldest, so that silent clients shut nobody out.
const MOST_CLIENTS: usize = 256;
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);

pub fn start(listener: std::net::TcpListener, page: watch::Receiver<String>) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let mut clients: VecDeque<JoinHandle<_>> = VecDeque::new();
    tokio::spawn(async move {
        loop {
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
            clients.retain(|client| !client.is_finished());
            if clients.len() == MOST_CLIENTS {
                clients.pop_front().inspect(JoinHandle::abort);
            }
            clients.push_back(tokio::spawn(timeout(CLIENT_PATIENCE, connection)));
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
