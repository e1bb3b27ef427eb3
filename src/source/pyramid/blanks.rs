//! Knows stored tiles of one colour by their bytes, so that they can share a page although a GPU decodes them.
//!
//! Such tiles are small, and those of one colour and one file are the same to the byte. So when the same few bytes
//! come a second time, the host decodes them once to see.

use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;

use super::{Plane, Pyramid};
use crate::source::zeroed;
use crate::texture::{Region, Uniform};

/// A tile that has shrunk by less than this has more than one colour.
const LEAST_RATIO: u64 = 64;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(32).unwrap();

#[derive(Clone, Copy)]
enum Verdict {
    SeenOnce,
    Mixed,
    OneColor(Uniform),
}

#[derive(Default)]
pub(super) struct Blanks(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// By the stored level and the bytes. Most textures never need it.
    verdicts: Option<LruCache<(u32, Vec<u8>), Verdict>>,
    colors: u64,
}

impl Blanks {
    pub fn forget(&self) {
        self.0.lock().verdicts = None;
    }
}

impl Pyramid {
    /// The colour of a stored tile that has these bytes, if it is known to have only one.
    pub(super) fn color_of_stored(
        &self,
        plane: Plane,
        tile: Region,
        bytes: &[u8],
    ) -> Option<Uniform> {
        let len = self.planes.bytes(tile);
        if bytes.len() as u64 > len / LEAST_RATIO || self.planes.tile(plane) != Some(tile.extent())
        {
            return None;
        }
        let (key, invalidations) =
            ((self.planes.origin(plane), bytes.to_vec()), self.invalidations());
        let mut known = self.blanks.0.lock();
        let verdicts = known.verdicts.get_or_insert_with(|| LruCache::new(REMEMBERED));
        match verdicts.get(&key) {
            None => return verdicts.put(key, Verdict::SeenOnce).and(None),
            Some(Verdict::Mixed) => return None,
            Some(&Verdict::OneColor(color)) => return Some(color),
            Some(Verdict::SeenOnce) => drop(known),
        }
        let (mut texels, size) = (zeroed(len).ok()?, self.planes.storage.unit_bytes());
        self.source.read(key.0, tile, &mut texels).ok()?;
        let is_uniform = texels[size..] == texels[..texels.len() - size];

        let Known { verdicts, colors } = &mut *self.blanks.0.lock();
        let verdict =
            verdicts.as_mut()?.get_mut(&key).filter(|_| invalidations == self.invalidations())?;
        if matches!(verdict, Verdict::SeenOnce) {
            *colors += 1;
            *verdict = if is_uniform {
                Verdict::OneColor(Uniform::Stored(*colors))
            } else {
                Verdict::Mixed
            };
        }
        if let Verdict::OneColor(color) = *verdict { Some(color) } else { None }
    }
}
