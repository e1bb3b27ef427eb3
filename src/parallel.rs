//! Spreads one call's work over all cores.

use parking_lot::Mutex;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::{Error, Result};

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// A thread for each core but the caller's. They start at the first call that needs them, and end when
/// this is dropped.
#[derive(Default)]
pub(crate) struct Helpers {
    pool: Option<ThreadPool>,
    /// How many threads work, the caller's included, if not one for each core.
    threads: Option<usize>,
}

impl Helpers {
    pub fn new(threads: Option<usize>) -> Self {
        Self { pool: None, threads }
    }

    /// Runs `work` on every item, and stops at the first error.
    pub fn try_for_each<I>(
        &mut self,
        mut items: I,
        work: impl Fn(I::Item) -> Result<()> + Sync,
    ) -> Result<()>
    where
        I: ExactSizeIterator + Send,
    {
        if items.len() <= 1 || self.threads.is_some_and(|threads| threads <= 1) {
            return items.try_for_each(work);
        }
        let pool = match &mut self.pool {
            Some(pool) => pool,
            none => none.insert(start(self.threads.unwrap_or_else(cores))?),
        };
        let helpers = pool.current_num_threads().min(items.len() - 1);
        let queue = Mutex::new(Ok(items));
        let next = || queue.lock().as_mut().ok()?.next();
        let drain = || {
            while let Some(item) = next() {
                if let Err(error) = work(item) {
                    *queue.lock() = Err(error);
                }
            }
        };
        pool.in_place_scope(|scope| {
            (0..helpers).for_each(|_| scope.spawn(|_| drain()));
            drain();
        });
        queue.into_inner().map(drop)
    }
}

fn start(threads: usize) -> Result<ThreadPool> {
    let builder = ThreadPoolBuilder::new().num_threads((threads - 1).max(1));
    builder.thread_name(|index| format!("miptail-help-{index}")).build().map_err(Error::other)
}

/// How many requests to a server are kept in flight for one read, whatever the number of cores.
const IN_FLIGHT: usize = 32;

/// Runs work that waits on a network for all the items at once, and returns the results that it gives.
pub(crate) fn in_flight<I: Send, T: Send>(
    items: Vec<I>,
    work: impl Fn(I) -> Option<T> + Sync,
) -> Vec<T> {
    let results = Mutex::new(Vec::new());
    let keep = |item| {
        let result = work(item);
        results.lock().extend(result);
        Ok(())
    };
    // With no threads to be had there are no results, which callers allow for.
    Helpers::new(Some(items.len().min(IN_FLIGHT)))
        .try_for_each(items.into_iter(), keep)
        .unwrap_or_default();
    results.into_inner()
}
