//! Files on web servers and in S3 buckets, through `object_store`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::http::HttpBuilder;
use object_store::{
    BackoffConfig, ClientOptions, GetOptions, ObjectMeta, ObjectStore, RetryConfig,
};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::runtime::{Builder, Handle, Runtime};

use super::ByteSource;
use crate::{Error, Result};

/// The first request takes this much, which tells the size and usually holds the headers.
const HEAD: u64 = 64 << 10;

/// How to reach remote files. Files opened with one of these, or with clones, share its connections.
///
/// For `s3://`, what is not set here comes from the usual `AWS_` environment variables. With no
/// credentials from either, requests go unsigned.
#[derive(Clone)]
pub struct Remote {
    s3: Vec<(AmazonS3ConfigKey, String)>,
    asks_the_cloud: bool,
    timeout: Duration,
    retries: usize,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// It has no threads: those that read drive it.
    runtime: Mutex<Option<Arc<Driver>>>,
    /// By bucket, or by scheme and host.
    stores: Mutex<FxHashMap<String, Arc<dyn ObjectStore>>>,
}

struct Driver(Option<Runtime>);

impl Drop for Driver {
    fn drop(&mut self) {
        // Dropping it plainly would panic inside the host's own runtime.
        self.0.take().map(Runtime::shutdown_background).unwrap_or_default();
    }
}

impl Driver {
    fn run<T: Send>(&self, work: impl Future<Output = T> + Send) -> Option<T> {
        let run = || self.0.as_ref().map(|runtime| runtime.block_on(work));
        match Handle::try_current() {
            // A thread of the host's runtime may not drive ours.
            Ok(_) => std::thread::scope(|scope| {
                std::thread::Builder::new().spawn_scoped(scope, run).ok()?.join().ok()?
            }),
            Err(_) => run(),
        }
    }
}

impl Default for Remote {
    fn default() -> Self {
        Self {
            s3: Vec::new(),
            asks_the_cloud: false,
            timeout: Duration::from_secs(30),
            retries: 3,
            shared: Arc::default(),
        }
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Remote")
            .field("timeout", &self.timeout)
            .field("retries", &self.retries)
            .finish_non_exhaustive()
    }
}

impl Remote {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Connections made with other settings are not shared.
    fn changed(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        Self { shared: Arc::default(), ..self }
    }

    /// The time limit of one request. 30 s by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.changed(|remote| remote.timeout = timeout)
    }

    /// How often a request that fails is sent again. 3 by default.
    pub fn retries(self, retries: usize) -> Self {
        self.changed(|remote| remote.retries = retries)
    }

    /// The address of an S3 server other than Amazon's.
    pub fn endpoint(self, url: impl Into<String>) -> Self {
        self.changed(|remote| remote.s3.push((AmazonS3ConfigKey::S3Endpoint, url.into())))
    }

    /// The S3 region.
    pub fn region(self, region: impl Into<String>) -> Self {
        self.changed(|remote| remote.s3.push((AmazonS3ConfigKey::Region, region.into())))
    }

    /// Signs S3 requests with these keys.
    pub fn credentials(
        self,
        key_id: impl Into<String>,
        secret: impl Into<String>,
        session_token: Option<String>,
    ) -> Self {
        self.changed(|remote| {
            remote.s3.extend([
                (AmazonS3ConfigKey::AccessKeyId, key_id.into()),
                (AmazonS3ConfigKey::SecretAccessKey, secret.into()),
            ]);
            remote.s3.extend(session_token.map(|token| (AmazonS3ConfigKey::Token, token)));
        })
    }

    /// Where no keys are given, gets them from the cloud: from instance or container metadata, or by
    /// a web identity.
    pub fn cloud_credentials(self) -> Self {
        self.changed(|remote| remote.asks_the_cloud = true)
    }

    fn store(&self, base: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
        let client = ClientOptions::new()
            .with_allow_http(true)
            .with_timeout(self.timeout)
            .with_connect_timeout(self.timeout.min(Duration::from_secs(10)));
        let backoff =
            BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
        let retry = RetryConfig {
            backoff,
            max_retries: self.retries,
            retry_timeout: self.timeout.saturating_mul(2),
        };
        if !base.starts_with("s3:") {
            return Ok(Arc::new(
                HttpBuilder::new()
                    .with_url(base)
                    .with_client_options(client)
                    .with_retry(retry)
                    .build()?,
            ));
        }
        let has_own_keys = self.s3.iter().any(|(key, _)| *key == AmazonS3ConfigKey::AccessKeyId);
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        let environment =
            std::env::vars_os().filter_map(text).filter(|(name, _)| name.starts_with("AWS_"));
        let settings = environment
            .filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)));
        // The environment's token belongs to the environment's keys.
        let settings = settings
            .filter(|(key, _)| !(has_own_keys && *key == AmazonS3ConfigKey::Token))
            .chain(self.s3.iter().cloned());
        let builder = AmazonS3Builder::new().with_client_options(client).with_retry(retry);
        let builder = settings
            .fold(builder, |builder, (key, value)| builder.with_config(key, value))
            .with_url(base);
        let is_unsigned = builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).is_none()
            && !self.asks_the_cloud;
        Ok(Arc::new(if is_unsigned { builder.with_skip_signature(true) } else { builder }.build()?))
    }

    pub(crate) fn open(&self, url: &str, name: &Path) -> Result<RemoteFile> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (scheme, (host, path)) =
            (scheme.to_ascii_lowercase(), rest.split_once('/').unwrap_or((rest, "")));
        let query =
            rest.split_once('?').filter(|_| scheme != "s3").map(|(_, query)| query.to_owned());
        let error = |error: &dyn std::error::Error| describe(name, query.as_deref(), error);
        let base = format!("{scheme}://{host}");
        let (store, path) = if query.is_some() {
            // The address may be signed, so it must go out exactly as it is.
            (self.store(url).map_err(|e| error(&e))?, Default::default())
        } else {
            let store = match self.shared.stores.lock().entry(base) {
                std::collections::hash_map::Entry::Occupied(known) => known.get().clone(),
                std::collections::hash_map::Entry::Vacant(new) => {
                    let store = self.store(new.key()).map_err(|e| error(&e))?;
                    new.insert(store).clone()
                }
            };
            let path = if scheme == "s3" {
                object_store::path::Path::parse(path)
            } else {
                object_store::path::Path::from_url_path(path)
            };
            (store, path.map_err(|e| error(&e))?)
        };
        let driver = match &mut *self.shared.runtime.lock() {
            Some(driver) => driver.clone(),
            none => none
                .insert(Driver(Some(Builder::new_current_thread().enable_all().build()?)).into())
                .clone(),
        };
        let mut file = RemoteFile {
            name: name.into(),
            query,
            store,
            path,
            driver,
            version: Default::default(),
            head: Mutex::default(),
        };
        let (meta, head) = file.get(0..HEAD)?;
        (file.version, file.head) =
            ((meta.size, meta.e_tag, meta.last_modified.timestamp()), head.into());
        Ok(file)
    }
}

/// An error with its causes, and without a query, which may be a secret.
fn describe(name: &Path, query: Option<&str>, error: &dyn std::error::Error) -> Error {
    let (mut text, mut cause) = (error.to_string(), error.source());
    while let Some(error) = cause {
        if !text.contains(&error.to_string()) {
            text = format!("{text}: {error}");
        }
        cause = error.source();
    }
    Error::file(
        name,
        query
            .filter(|query| !query.is_empty())
            .map_or(text.clone(), |query| text.replace(query, "…")),
    )
}

pub(crate) struct RemoteFile {
    name: PathBuf,
    query: Option<String>,
    store: Arc<dyn ObjectStore>,
    path: object_store::path::Path,
    driver: Arc<Driver>,
    /// The size, entity tag and time that it was opened with.
    version: (u64, Option<String>, i64),
    /// Its start, until it is first released.
    head: Mutex<Vec<u8>>,
}

impl RemoteFile {
    fn get(&self, range: std::ops::Range<u64>) -> Result<(ObjectMeta, Vec<u8>)> {
        let get = async {
            let options = GetOptions { range: Some(range.into()), ..GetOptions::default() };
            let result = self.store.get_opts(&self.path, options).await?;
            object_store::Result::<_>::Ok((result.meta.clone(), result.bytes().await?.into()))
        };
        let result = self
            .driver
            .run(get)
            .ok_or_else(|| Error::file(&self.name, "no thread could read it"))?;
        result.map_err(|error| {
            let described = describe(&self.name, self.query.as_deref(), &error);
            // The other kinds are the server's considered answers, such as 403 and 404.
            let may_pass = matches!(error, object_store::Error::Generic { .. });
            if may_pass { Error::transient(described) } else { described }
        })
    }
}

impl ByteSource for RemoteFile {
    fn size(&self) -> u64 {
        self.version.0
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if self.head.lock().read_at(offset, out).is_ok() || out.is_empty() {
            return Ok(());
        }
        let (meta, bytes) = self.get(offset..offset + out.len() as u64)?;
        if (meta.size, meta.e_tag, meta.last_modified.timestamp()) != self.version {
            return Err(Error::file(
                &self.name,
                "the file has changed since it was opened; open it again",
            ));
        }
        bytes
            .read_at(0, out)
            .map_err(|_| Error::file(&self.name, "the server sent less than was asked for"))
    }

    fn is_distant(&self) -> bool {
        true
    }

    fn release(&self) {
        *self.head.lock() = Vec::new();
    }
}
