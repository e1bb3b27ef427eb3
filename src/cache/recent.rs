//! The few tiles that a thread has read last. Nearly every lookup finds its own there, with no lock and no
//! write to memory that other threads read.

use std::cell::Cell;
use std::sync::Arc;

use super::tiles::{Key, Loaded, Owner};
use crate::Error;
use crate::filter::{Pages, Words};
use crate::texture::Tile;

const KEPT: usize = 8;

#[derive(Default)]
struct Kept {
    keys: [Key; KEPT],
    tiles: [Option<Arc<Loaded>>; KEPT],
    /// The one to replace next.
    oldest: usize,
}

thread_local! {
    /// A lookup takes this and puts it back, since a source may itself make lookups while it is read.
    static KEPT_BY_THREAD: Cell<Option<Box<Kept>>> = const { Cell::new(None) };
}

/// One lookup's way to its tiles.
pub(super) struct Recent<'a> {
    owner: &'a Owner,
    edition: u64,
    kept: Box<Kept>,
    failure: Option<Box<Error>>,
}

impl<'a> Recent<'a> {
    #[inline(always)]
    pub fn new(owner: &'a Owner) -> Self {
        let kept = KEPT_BY_THREAD.try_with(Cell::take).ok().flatten().unwrap_or_default();
        Self { owner, edition: owner.edition(), kept, failure: None }
    }

    /// Why a tile could not be read, if one could not.
    #[inline(always)]
    pub fn finish(self) -> Option<Box<Error>> {
        // A thread that is ending keeps nothing.
        let _ = KEPT_BY_THREAD.try_with(|own| own.set(Some(self.kept)));
        self.failure
    }

    #[cold]
    fn fetch(&mut self, key: Key) -> Option<usize> {
        if self.failure.is_some() {
            return None;
        }
        let (index, kept) = (self.kept.oldest, &mut *self.kept);
        (kept.keys[index], kept.tiles[index]) = Default::default();
        let loaded = self.owner.get(key).map_err(|error| self.failure = Some(error.into())).ok()?;
        (kept.keys[index], kept.tiles[index]) = (key, Some(loaded));
        kept.oldest = (index + 1) % KEPT;
        Some(index)
    }
}

impl Pages for Recent<'_> {
    #[inline(always)]
    fn page(&mut self, tile: Tile) -> Option<&Words> {
        let key = (self.edition, tile.0);
        let index =
            self.kept.keys.iter().position(|own| *own == key).or_else(|| self.fetch(key))?;
        self.kept.tiles[index].as_deref().map(Loaded::words)
    }
}
