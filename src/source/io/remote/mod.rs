//! Files on web servers and in S3 buckets.
//!
//! `http` and `s3` each make one kind of request, `connections` holds what the whole process shares,
//! and `file` makes a [`ByteSource`](super::ByteSource) of the replies.

mod connections;
mod file;
mod http;
mod s3;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use object_store::aws::AmazonS3ConfigKey;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use connections::Connections;
pub(super) use file::RemoteFile;

use super::place::{Part, without_secrets};
use crate::{Error, Result};

/// How to reach remote files. All files in a process share their connections to a server.
///
/// For `s3://`, what is not set here comes from the usual `AWS_` environment variables. With no
/// credentials from either, requests go unsigned.
#[derive(Clone, Hash, PartialEq, Eq)]
pub struct Remote {
    s3: Vec<(AmazonS3ConfigKey, String)>,
    headers: Vec<(String, String)>,
    asks_the_cloud: bool,
    timeout: Duration,
    retries: usize,
}

impl Default for Remote {
    fn default() -> Self {
        Self {
            s3: Vec::new(),
            headers: Vec::new(),
            asks_the_cloud: false,
            timeout: Duration::from_secs(30),
            retries: 3,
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

    fn changed(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// Sends a header with every request, such as `Authorization` with a bearer token. No message shows
    /// its value.
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.changed(|remote| remote.headers.push((name.into(), value.into())))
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

    fn header_map(&self) -> Result<HeaderMap, Failure> {
        let parse = |(name, value): &(String, String)| {
            let mut value = HeaderValue::from_bytes(value.trim().as_bytes()).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::from_bytes(name.trim().as_bytes()).ok()?, value))
        };
        let headers: Option<_> = self.headers.iter().map(parse).collect();
        headers.ok_or_else(|| Failure::Lasting("a header has characters that HTTP forbids".into()))
    }
}

/// What a server sent.
struct Reply {
    /// Where `bytes` start in the file. A server that ignores ranges sends all of it.
    start: u64,
    bytes: Vec<u8>,
    version: Version,
}

/// What tells that a file has been replaced. Mirrors of one file differ in their times and in their weak
/// entity tags, so those are left out.
struct Version {
    size: u64,
    strong_tag: Option<Vec<u8>>,
}

impl Version {
    fn new(size: u64, tag: Option<&[u8]>) -> Self {
        Self { size, strong_tag: tag.filter(|tag| !tag.starts_with(b"W/")).map(Into::into) }
    }

    fn matches(&self, other: &Self) -> bool {
        let tags = self.strong_tag.as_ref().zip(other.strong_tag.as_ref());
        self.size == other.size && tags.is_none_or(|(own, other)| own == other)
    }
}

/// Why a request failed. No text in it comes from the address or from the body of a reply.
enum Failure {
    Status(StatusCode),
    /// The network failed, and may recover.
    Passing(String),
    Lasting(String),
}

impl Failure {
    fn may_pass(&self) -> bool {
        match self {
            Self::Status(status) => {
                status.is_server_error() || matches!(status.as_u16(), 408 | 429)
            }
            Self::Passing(_) => true,
            Self::Lasting(_) => false,
        }
    }
}

/// The innermost cause, which says what happened. The outer ones repeat the address.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

/// An address, and how to reach it.
#[derive(Clone)]
pub(crate) struct Address {
    pub remote: Remote,
    /// As it was given, secrets included.
    pub url: String,
}

impl Address {
    pub fn name(&self) -> PathBuf {
        without_secrets(&self.url).into()
    }

    fn is_s3(&self) -> bool {
        self.url.get(..3).is_some_and(|scheme| scheme.eq_ignore_ascii_case("s3:"))
    }

    /// The address with its path changed, and its query kept: that may be the token for a whole folder.
    pub fn with_path(&self, change: impl FnOnce(&str) -> String) -> Self {
        let end = self.url.find(['?', '#']).filter(|_| !self.is_s3()).unwrap_or(self.url.len());
        let (path, query) = self.url.split_at(end);
        Self { remote: self.remote.clone(), url: change(path) + query }
    }

    /// A name that a file gives, as a part of this address's path.
    pub fn quote(&self, name: &str) -> String {
        match self.is_s3() {
            true => name.into(),
            false => name.replace('%', "%25").replace('?', "%3F").replace('#', "%23"),
        }
    }

    /// Part of the file, or `None` if the server says that there is no such file.
    pub fn read(&self, part: &Part, limit: u64) -> Result<Option<Vec<u8>>> {
        let Reply { start, mut bytes, version } = match self.request(part, limit) {
            Err(Failure::Status(StatusCode::NOT_FOUND)) => return Ok(None),
            reply => reply.map_err(|failure| self.error(failure))?,
        };
        let wanted = part.within(version.size);
        if wanted.start < start || wanted.end > start + bytes.len() as u64 {
            return Err(Error::file(self.name(), "the server sent less than was asked for"));
        }
        bytes.truncate((wanted.end - start) as usize);
        bytes.drain(..(wanted.start - start) as usize);
        Ok(Some(bytes))
    }

    /// `limit` is the most bytes that a reply may hold.
    fn request(&self, part: &Part, limit: u64) -> Result<Reply, Failure> {
        let connections = Connections::of_this_process()?;
        connections.run(async {
            match self.is_s3() {
                true => s3::request(connections, self, part, limit).await,
                false => http::request(&connections.client, self, part, limit).await,
            }
        })
    }

    fn error(&self, failure: Failure) -> Error {
        let (path, is_transient) = (self.name(), failure.may_pass());
        match failure {
            Failure::Status(own) => {
                let reason = format!("the server answered {own}");
                Error::File { path, reason, is_transient, status: Some(own.as_u16()) }
            }
            Failure::Passing(reason) => Error::transient(Error::file(path, reason)),
            Failure::Lasting(reason) => Error::file(path, reason),
        }
    }
}
