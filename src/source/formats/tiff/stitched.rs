//! A level whose stored tiles are a camera's frames, which overlap, and so must be moved into place.
//!
//! A coarser level is the stored mosaic scaled down, so each frame is then a part of a stored tile. Frames
//! are placed to the nearest texel, and a later one covers an earlier one.

use std::ops::Range;
use std::sync::Arc;

use crate::codec::color::Color;
use crate::source::formats::page::Page;
use crate::source::formats::stack::Sheet;
use crate::source::{Bands, Prefetched, StoredLevel, zeroed};
use crate::texture::{Extent, Region};
use crate::{Result, TileCoding};

/// A rectangle of frames that was scanned in one go.
pub(super) struct Area {
    /// Its first stored tile, and how many it has, across and down.
    pub first: [u32; 2],
    pub count: [u32; 2],
    /// Where it starts in the picture.
    pub corner: [f64; 2],
}

/// All in texels of level 0.
pub(super) struct Stitching {
    /// The size of the stored mosaic.
    pub stored: Extent,
    pub tile: [u32; 2],
    /// From one frame to the next.
    pub advance: [f64; 2],
    pub areas: Vec<Area>,
}

impl Stitching {
    pub fn end(&self, area: &Area, axis: usize) -> f64 {
        area.corner[axis]
            + f64::from(area.count[axis] - 1) * self.advance[axis]
            + f64::from(self.tile[axis])
    }

    /// The size of the level that is smaller by `factor`.
    pub fn extent(&self, factor: u32) -> Extent {
        let side = |axis| {
            self.areas.iter().map(|area| self.end(area, axis)).fold(1.0, f64::max).ceil() as u32
        };
        Extent::new((side(0) / factor).max(1), (side(1) / factor).max(1))
    }

    pub fn has_gaps(&self) -> bool {
        let leaves_gaps = |axis: usize| self.advance[axis] > f64::from(self.tile[axis]);
        !matches!(self.areas[..], [Area { corner: [0.0, 0.0], .. }])
            || leaves_gaps(0)
            || leaves_gaps(1)
    }

    /// Whether each frame is in its place already.
    pub fn is_plain(&self) -> bool {
        !self.has_gaps()
            && self.advance == self.tile.map(f64::from)
            && self.areas[0].first == [0, 0]
            && self.extent(1) == self.stored
    }
}

pub(super) struct Stitched {
    page: Page,
    stitching: Arc<Stitching>,
    /// How many times smaller than level 0 it is.
    factor: u32,
}

/// For each column of a region, and then for each row, the stored one that an area puts there.
type Sources = [Vec<Option<u32>>; 2];

impl Stitched {
    pub fn new(page: Page, stitching: Arc<Stitching>) -> Self {
        // Each level is half the last, rounded or padded.
        let (own, full) = (page.stored_level().extent, stitching.stored);
        let ratio = (f64::from(full.width) / f64::from(own.width))
            .max(f64::from(full.height) / f64::from(own.height));
        Self { page, stitching, factor: 1 << (ratio.log2().round() as u32).min(24) }
    }

    /// The stored column or row that an area puts at `at`.
    fn source(&self, area: &Area, axis: usize, at: u32) -> Option<u32> {
        let (Stitching { tile, advance, .. }, factor) = (&*self.stitching, f64::from(self.factor));
        let centre = (f64::from(at) + 0.5) * factor - area.corner[axis];
        let frame = (centre / advance[axis]).floor().min(f64::from(area.count[axis] - 1));
        let (within, side) = (centre - frame * advance[axis], f64::from(tile[axis]));
        // The picture's size is rounded up, so its last texel may be only partly covered.
        let is_covered = centre >= 0.0 && within < side + 0.5;
        let stored = (f64::from(area.first[axis]) + frame) * side + within.min(side - 0.5);
        is_covered.then(|| {
            ((stored / factor) as u32).min(self.page.stored_level().extent.axes()[axis] - 1)
        })
    }

    /// For each area that a region shows, the stored region that it needs, and where its texels come from.
    fn parts(&self, region: Region) -> impl Iterator<Item = (Region, Sources)> {
        self.stitching.areas.iter().filter_map(move |area| {
            let sources: Sources = [0, 1].map(|axis| {
                (region.start()[axis]..region.end()[axis])
                    .map(|at| self.source(area, axis, at))
                    .collect()
            });
            let span = |axis: usize| {
                Some((
                    *sources[axis].iter().flatten().min()?,
                    *sources[axis].iter().flatten().max()? + 1,
                ))
            };
            let spans = [span(0)?, span(1)?, (0, 1)];
            Some((Region::from_spans(|axis| spans[axis]), sources))
        })
    }

    /// Fills `out` with texels of `size` bytes, which `read` gives as they are stored.
    fn assemble(
        &self,
        region: Region,
        out: &mut [u8],
        read: impl Fn(Region, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let size = out.len() / region.extent().texels() as usize;
        out.fill(0);
        for (needed, [columns, rows]) in self.parts(region) {
            let mut stored = zeroed(needed.extent().texels() * size as u64)?;
            read(needed, &mut stored)?;
            for (out, y) in out
                .chunks_mut(columns.len() * size)
                .zip(rows)
                .filter_map(|(out, y)| Some((out, y?)))
            {
                for (out, x) in
                    out.chunks_mut(size).zip(&columns).filter_map(|(out, x)| Some((out, (*x)?)))
                {
                    out.copy_from_slice(&stored[needed.index_of([x, y, 0]) * size..][..size]);
                }
            }
        }
        Ok(())
    }
}

impl Sheet for Stitched {
    fn stored_level(&self) -> StoredLevel {
        StoredLevel::new(self.stitching.extent(self.factor), self.page.stored_level().tile)
    }

    fn color(&self) -> &Color {
        self.page.color()
    }

    fn read(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        self.assemble(region, out, |stored, out| self.page.read(level, stored, out))
    }

    fn bands(&self) -> Option<Bands> {
        self.page.bands()
    }

    fn read_bands(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        self.assemble(region, out, |stored, out| self.page.read_bands(level, stored, out))
    }

    fn prefetch(&self, regions: &[Region]) -> Option<Prefetched> {
        let stored: Vec<_> =
            regions.iter().flat_map(|&region| self.parts(region)).map(|part| part.0).collect();
        self.page.prefetch(&stored)
    }

    fn coding(&self) -> Option<TileCoding> {
        None
    }

    fn read_coded(&self, _: &[Region], _: &mut [u8]) -> Result<Option<Vec<Range<usize>>>> {
        Ok(None)
    }
}
