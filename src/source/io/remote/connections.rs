//! The connections, and the runtime that serves them, of which a process has one set.

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use lru::LruCache;
use object_store::ObjectStore;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

use super::file::Starts;
use super::{Failure, Remote, root_cause};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Each idle connection holds a file descriptor.
pub(super) const IDLE_PER_HOST: usize = 64;
const BUCKETS_KEPT: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// By the bucket's name and all the settings with which it is reached.
type Buckets = LruCache<(String, Remote), Arc<dyn ObjectStore>>;

pub(super) struct Connections {
    /// It has no threads of its own: those that read drive it.
    runtime: Runtime,
    pub client: reqwest::Client,
    pub buckets: Mutex<Buckets>,
    pub starts: Mutex<Starts>,
    process: u32,
    /// Set only in a forked child, to its own.
    of_child: OnceLock<&'static Self>,
}

impl Connections {
    /// A forked child gets a set of its own. It leaks its parent's, since to close those would also end
    /// the parent's sessions.
    pub fn of_this_process() -> Result<&'static Self, Failure> {
        static FIRST: OnceLock<&'static Connections> = OnceLock::new();
        // There is no lock here, since a fork could leave it held.
        let mut link = &FIRST;
        loop {
            match link.get() {
                Some(own) if own.process == std::process::id() && own.of_child.get().is_none() => {
                    return Ok(own);
                }
                Some(inherited) => link = &inherited.of_child,
                None => {
                    let fresh = Self::new()?;
                    link.get_or_init(|| Box::leak(fresh.into()));
                }
            }
        }
    }

    fn new() -> Result<Self, Failure> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let client = reqwest::Client::builder()
            .user_agent(concat!("miptail/", env!("CARGO_PKG_VERSION")))
            // After a redirect, that header would give a signed address away.
            .referer(false)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(IDLE_PER_HOST)
            .build();
        Ok(Self {
            runtime: runtime.map_err(|error| Failure::Passing(error.to_string()))?,
            client: client.map_err(|error| Failure::Lasting(root_cause(&error)))?,
            buckets: LruCache::new(BUCKETS_KEPT).into(),
            starts: Starts::new().into(),
            process: std::process::id(),
            of_child: OnceLock::new(),
        })
    }

    pub fn run<T: Send>(
        &self,
        work: impl Future<Output = Result<T, Failure>> + Send,
    ) -> Result<T, Failure> {
        let run = || self.runtime.block_on(work);
        if Handle::try_current().is_err() {
            return run();
        }
        // A thread of the host's own runtime may not drive ours.
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, run).ok()?.join().ok()
        })
        .unwrap_or_else(|| Err(Failure::Passing("no thread could read it".into())))
    }
}
