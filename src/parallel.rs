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
pub(crate) struct Helpers(Option<ThreadPool>);

impl Helpers {
    /// Runs `work` on every item, and stops at the first error.
    pub fn try_for_each<I>(
        &mut self,
        mut items: I,
        work: impl Fn(I::Item) -> Result<()> + Sync,
    ) -> Result<()>
    where
        I: ExactSizeIterator + Send,
    {
        if items.len() <= 1 {
            return items.try_for_each(work);
        }
        let pool = match &mut self.0 {
            Some(pool) => pool,
            none => none.insert(start()?),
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

fn start() -> Result<ThreadPool> {
    let builder = ThreadPoolBuilder::new().num_threads((cores() - 1).max(1));
    builder.thread_name(|index| format!("miptail-help-{index}")).build().map_err(Error::other)
}
