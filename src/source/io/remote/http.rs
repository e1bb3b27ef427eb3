//! Range requests to a web server, with retries.

use std::time::{Duration, Instant};

use reqwest::header::{ACCEPT_ENCODING, CONTENT_RANGE, ETAG, RANGE};
use reqwest::{Client, Response, StatusCode};

use super::{Address, Failure, Part, Reply, Version, root_cause};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

pub(super) async fn request(
    client: &Client,
    address: &Address,
    part: &Part,
    limit: u64,
) -> Result<Reply, Failure> {
    let (started, patience) = (Instant::now(), address.remote.timeout.saturating_mul(2));
    let (mut retries_left, mut backoff) = (address.remote.retries, FIRST_BACKOFF);
    loop {
        match attempt(client, address, part, limit).await {
            Err(failure)
                if failure.may_pass() && retries_left > 0 && started.elapsed() < patience =>
            {
                tokio::time::sleep(backoff).await;
                (retries_left, backoff) = (retries_left - 1, MAX_BACKOFF.min(2 * backoff));
            }
            outcome => return outcome,
        }
    }
}

async fn attempt(
    client: &Client,
    address: &Address,
    part: &Part,
    limit: u64,
) -> Result<Reply, Failure> {
    // A user and password in the address become Basic authentication.
    let request = client.get(&address.url).timeout(address.remote.timeout);
    let request = request.header(ACCEPT_ENCODING, "identity").headers(address.remote.header_map()?);
    let request = match part {
        Part::Whole => request,
        Part::Range(range) => {
            request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1))
        }
        Part::Last(len) => request.header(RANGE, format!("bytes=-{len}")),
    };
    let response = request.send().await.map_err(failure)?;
    let tag = response.headers().get(ETAG).map(|tag| tag.as_bytes().to_vec());
    let version = |size| Version::new(size, tag.as_deref());
    match (response.status(), content_range(&response)) {
        (StatusCode::OK, _) => {
            let too_long = match part {
                Part::Whole => format!("it is over {limit} bytes"),
                _ => format!(
                    "the server does not send ranges, and the file is over {} MiB: download it",
                    limit >> 20
                ),
            };
            let bytes = body(response, limit, too_long).await?;
            Ok(Reply { start: 0, version: version(bytes.len() as u64), bytes })
        }
        (StatusCode::PARTIAL_CONTENT, Some((Some(start), size))) if start <= size => {
            let too_long = "the server sent more than was asked for".into();
            let bytes = body(response, limit.min(size - start), too_long).await?;
            Ok(Reply { start, bytes, version: version(size) })
        }
        (StatusCode::PARTIAL_CONTENT, _) => {
            Err(Failure::Lasting("the server does not say how long the file is".into()))
        }
        // The file is empty, or has shrunk.
        (StatusCode::RANGE_NOT_SATISFIABLE, Some((_, size))) => {
            Ok(Reply { start: size, bytes: Vec::new(), version: version(size) })
        }
        (status, _) => Err(Failure::Status(status)),
    }
}

/// Where the body starts in the file, and the file's size.
fn content_range(response: &Response) -> Option<(Option<u64>, u64)> {
    let text = response.headers().get(CONTENT_RANGE)?.to_str().ok()?;
    let (range, size) = text.strip_prefix("bytes")?.split_once('/')?;
    let start = range.split_once('-').and_then(|(start, _)| start.trim().parse().ok());
    Some((start, size.trim().parse().ok()?))
}

async fn body(mut response: Response, limit: u64, too_long: String) -> Result<Vec<u8>, Failure> {
    let promised = response.content_length().unwrap_or(0);
    if promised > limit {
        return Err(Failure::Lasting(too_long));
    }
    let mut bytes = Vec::with_capacity(promised.min(16 << 20) as usize);
    while let Some(chunk) = response.chunk().await.map_err(failure)? {
        if (bytes.len() + chunk.len()) as u64 > limit {
            return Err(Failure::Lasting(too_long));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

fn failure(error: reqwest::Error) -> Failure {
    let error = error.without_url();
    let cause = root_cause(&error);
    match () {
        () if error.is_timeout() => Failure::Passing("the server did not answer in time".into()),
        () if error.is_builder() => Failure::Lasting(format!("not a valid address: {cause}")),
        () if error.is_redirect() => Failure::Lasting(cause),
        () => Failure::Passing(format!("the connection failed: {cause}")),
    }
}
