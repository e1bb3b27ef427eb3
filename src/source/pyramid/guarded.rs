//! Calls a source that the host may have written: one call at a time if it needs that, and with every
//! panic caught, including those in its destructors.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::FairMutex;

use crate::source::{Prefetched, TileSource};
use crate::texture::Region;
use crate::{Error, Result};

/// Held across each call of a source that takes one at a time.
pub(crate) type Turn = Arc<FairMutex<()>>;

pub(super) struct Guarded {
    /// It is `None` only while this is being dropped.
    source: Option<Arc<dyn TileSource>>,
    pub turn: Option<Turn>,
}

fn catching<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| {
        // The payload's own destructor could panic too.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(std::mem::forget);
        Err(Error::other("the source panicked"))
    })
}

impl Guarded {
    pub fn new(source: Arc<dyn TileSource>, is_serial: bool) -> Self {
        Self { source: Some(source), turn: is_serial.then(Turn::default) }
    }

    pub fn source(&self) -> &Arc<dyn TileSource> {
        self.source.as_ref().expect("the source is taken only on drop")
    }

    fn call<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let _turn = self.turn.as_ref().map(|turn| turn.lock());
        catching(call)
    }

    pub fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.call(|| self.source().read(level, region, out))
    }

    pub fn read_bands(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.call(|| self.source().read_bands(level, region, out))
    }

    pub fn read_coded(
        &self,
        level: u32,
        tiles: &[Region],
        out: &mut [u8],
    ) -> Result<Option<Vec<Range<usize>>>> {
        self.call(|| self.source().read_coded(level, tiles, out))
    }

    /// A prefetch that panics has merely fetched nothing.
    pub fn prefetch(&self, level: u32, tiles: &[Region]) -> Option<Prefetched> {
        self.call(|| Ok(self.source().prefetch(level, tiles))).ok()?
    }

    pub fn drop_prefetched(&self, prefetched: Prefetched) -> Result<()> {
        self.call(|| {
            drop(prefetched);
            Ok(())
        })
    }

    /// Has the source close what it holds open, unless that would mean waiting for a read.
    pub fn release(&self) {
        let turn = self.turn.as_ref().map(|turn| turn.try_lock());
        if !matches!(turn, Some(None)) {
            let _ = catching(|| {
                self.source().release();
                Ok(())
            });
        }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let _ = catching(|| {
            self.source = None;
            Ok(())
        });
    }
}
