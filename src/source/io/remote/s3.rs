//! Requests to an S3 bucket, which `object_store` signs and retries.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{
    BackoffConfig, ClientOptions, Error, GetOptions, GetRange, ObjectStore, RetryConfig,
};
use reqwest::StatusCode;

use super::connections::{CONNECT_TIMEOUT, Connections, IDLE_PER_HOST};
use super::{Address, Failure, Part, Remote, Reply, Version, root_cause};

pub(super) async fn request(
    connections: &Connections,
    address: &Address,
    part: &Part,
    limit: u64,
) -> Result<Reply, Failure> {
    let (_, rest) = address.url.split_once("://").unwrap_or_default();
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let remote = with_environment(&address.remote);
    let store = (connections.buckets.lock())
        .try_get_or_insert((bucket.into(), remote.clone()), || store(bucket, &remote))?
        .clone();
    let key = object_store::path::Path::parse(key)
        .map_err(|_| Failure::Lasting("its key has a part that is empty or is only dots".into()))?;
    let range = match part {
        Part::Whole => None,
        Part::Range(range) => Some(GetRange::Bounded(range.clone())),
        Part::Last(len) => Some(GetRange::Suffix(*len)),
    };
    let reply = store
        .get_opts(&key, GetOptions { range, ..GetOptions::default() })
        .await
        .map_err(failure)?;
    if reply.range.end - reply.range.start > limit {
        return Err(Failure::Lasting(format!("it is over {limit} bytes")));
    }
    let version = Version::new(reply.meta.size, reply.meta.e_tag.as_deref().map(str::as_bytes));
    Ok(Reply {
        start: reply.range.start,
        version,
        bytes: reply.bytes().await.map_err(failure)?.into(),
    })
}

/// The caller's settings, after those of the `AWS_` variables.
fn with_environment(remote: &Remote) -> Remote {
    let has_own_keys = remote.s3.iter().any(|(key, _)| *key == AmazonS3ConfigKey::AccessKeyId);
    let settings = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with("AWS_"))?;
        Some((name.to_ascii_lowercase().parse().ok()?, value.into_string().ok()?))
    });
    // The environment's token belongs to the environment's keys.
    let settings = settings.filter(|(key, _)| !(has_own_keys && *key == AmazonS3ConfigKey::Token));
    Remote { s3: settings.chain(remote.s3.iter().cloned()).collect(), ..remote.clone() }
}

fn store(bucket: &str, remote: &Remote) -> Result<Arc<dyn ObjectStore>, Failure> {
    let client = ClientOptions::new()
        .with_allow_http(true)
        .with_default_headers(remote.header_map()?)
        .with_timeout(remote.timeout)
        .with_connect_timeout(remote.timeout.min(CONNECT_TIMEOUT))
        .with_pool_max_idle_per_host(IDLE_PER_HOST);
    let retry = RetryConfig {
        backoff: BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() },
        max_retries: remote.retries,
        retry_timeout: remote.timeout.saturating_mul(2),
    };
    let builder = AmazonS3Builder::new().with_client_options(client).with_retry(retry);
    let builder = (remote.s3.iter())
        .fold(builder, |builder, (key, value)| builder.with_config(*key, value))
        .with_bucket_name(bucket);
    let is_unsigned = builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_none()
        && !remote.asks_the_cloud;
    let builder = if is_unsigned { builder.with_skip_signature(true) } else { builder };
    Ok(Arc::new(builder.build().map_err(|error| Failure::Lasting(root_cause(&error)))?))
}

fn failure(error: Error) -> Failure {
    // The crate ends its text with the body of the reply, which is markup and can quote a key.
    let cause = root_cause(&error);
    let cause = cause.split('<').next().unwrap_or_default().trim_end_matches([':', ' ']).into();
    match error {
        Error::NotFound { .. } => Failure::Status(StatusCode::NOT_FOUND),
        Error::PermissionDenied { .. } => Failure::Status(StatusCode::FORBIDDEN),
        Error::Unauthenticated { .. } => Failure::Status(StatusCode::UNAUTHORIZED),
        Error::Generic { .. } => Failure::Passing(cause),
        _ => Failure::Lasting(cause),
    }
}
