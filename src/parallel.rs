//! Spreads one call's work over all cores, on threads that end with the call.

use parking_lot::Mutex;

use crate::Result;

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs `work` on every item, and stops at the first error.
pub(crate) fn try_for_each<I>(items: I, work: impl Fn(I::Item) -> Result<()> + Sync) -> Result<()>
where
    I: ExactSizeIterator + Send,
{
    let threads = if items.len() > 1 { cores().min(items.len()) } else { 1 };
    let queue = Mutex::new(Ok(items));
    let next = || queue.lock().as_mut().ok()?.next();
    let drain = || {
        while let Some(item) = next() {
            if let Err(error) = work(item) {
                *queue.lock() = Err(error);
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // If no thread can be had, this one does its share.
            let _ = std::thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
    queue.into_inner().map(drop)
}
