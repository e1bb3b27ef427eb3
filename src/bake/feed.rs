//! Reads a source that is stored in strips a band ahead, so that decoding overlaps encoding.

use crate::Result;
use crate::source::{Pyramid, Storage, zeroed};
use crate::texture::{Extent, Region};

/// A part of a band that is read on its own has at least this many rows.
const PART_ROWS: u32 = 16;

/// A band, and its texels.
pub(super) type Rows<'a> = Option<(Region, &'a [u8])>;

pub(super) struct Feed {
    extent: Extent,
    band_rows: u32,
    storage: Storage,
    /// The rows that one thread reads, or `None` if each tile reads its own part of the source.
    step: Option<u32>,
    /// How many bands have been read.
    count: u32,
    /// The last of them, and room for the next.
    buffers: [Vec<u8>; 2],
}

impl Feed {
    pub fn new(pyramid: &Pyramid, band_rows: u32, is_in_order: bool) -> Self {
        let extent = Extent { depth: 1, ..pyramid.desc().extent };
        let strip = pyramid.unit(0).filter(|unit| unit.width >= extent.width);
        let step = strip.map(|strip| {
            if is_in_order {
                band_rows
            } else {
                strip.height.clamp(PART_ROWS, band_rows).next_power_of_two()
            }
        });
        Self {
            extent,
            band_rows,
            storage: pyramid.storage(),
            step,
            count: 0,
            buffers: Default::default(),
        }
    }

    /// Whether a row of tiles of level 0 can be made in the next turn.
    pub fn has(&self, row: u32) -> bool {
        !self.band(row).is_empty() && (self.step.is_none() || row < self.count)
    }

    fn band(&self, index: u32) -> Region {
        Region::of_tile([0, index, 0], Extent::new(self.extent.width, self.band_rows), self.extent)
    }

    /// The tasks that read the next band, and the last one.
    pub fn advance<'a, T>(
        &'a mut self,
        task: impl Fn(Region, &'a mut [u8]) -> T,
    ) -> Result<(Vec<T>, Rows<'a>)> {
        let Some(step) = self.step else { return Ok((Vec::new(), None)) };
        let (last, next, storage) =
            (self.band(self.count.saturating_sub(1)), self.band(self.count), self.storage);
        self.count += 1;
        self.buffers.reverse();
        let ([held, room], bytes) = (&mut self.buffers, storage.bytes_for(next.extent()));
        if room.len() as u64 != bytes {
            *room = zeroed(bytes)?;
        }
        let parts = room
            .chunks_mut(storage.bytes_for(Extent::new(next.width, step)) as usize)
            .zip((next.y..).step_by(step as usize));
        let tasks = parts
            .map(|(texels, y)| task(Region { y, height: step, ..next }.intersect(next), texels));
        Ok((tasks.collect(), Some((last, held))))
    }
}
