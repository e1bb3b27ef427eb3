//! Sources made of another: decoded from blocks or from sRGB, turned upright, or only relabelled.
//!
//! Each must implement every method of `TileSource`, or a default would hide the inner source's. A lint
//! holds them to that.

use std::ops::Range;
use std::sync::Arc;

use image::metadata::Orientation;

use super::{Metadata, PixelSize, Prefetched, SourceInfo, StoredLevel, TileSource, zeroed};
use crate::codec::blocks;
use crate::texture::{Channels, Encoding, Extent, Format, Hints, Region, srgb};
use crate::{Result, TileCoding};

/// The calls that an adapter passes on as they are.
macro_rules! pass_on {
    ($inner:tt) => {
        fn advise(&self, hints: Hints) {
            self.$inner.advise(hints);
        }

        fn release(&self) {
            self.$inner.release();
        }
    };
}

/// For an adapter that changes texels, and so cannot let a GPU decode the inner source's tiles.
macro_rules! hide_coding {
    () => {
        fn coding(&self, _: u32) -> Option<TileCoding> {
            None
        }

        fn read_coded(
            &self,
            _: u32,
            _: &[Region],
            _: &mut [u8],
        ) -> Result<Option<Vec<Range<usize>>>> {
            Ok(None)
        }
    };
}

pub(crate) struct Relabelled(pub Arc<dyn TileSource>, pub Metadata);

#[deny(clippy::missing_trait_methods)]
impl TileSource for Relabelled {
    fn info(&self) -> SourceInfo {
        self.0.info()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.0.read(level, region, out)
    }

    fn metadata(&self) -> Metadata {
        self.1.clone()
    }

    fn prefetch(&self, level: u32, tiles: &[Region]) -> Option<Prefetched> {
        self.0.prefetch(level, tiles)
    }

    fn coding(&self, level: u32) -> Option<TileCoding> {
        self.0.coding(level)
    }

    fn read_coded(
        &self,
        level: u32,
        tiles: &[Region],
        out: &mut [u8],
    ) -> Result<Option<Vec<Range<usize>>>> {
        self.0.read_coded(level, tiles, out)
    }

    pass_on!(0);
}

/// The same levels and tiles in another format.
struct Converted {
    inner: Arc<dyn TileSource>,
    from: Format,
    info: SourceInfo,
    /// Whether colour is also decoded from sRGB.
    linearises: bool,
    note: String,
}

/// The source itself unless it is block-compressed. `why` ends a sentence.
pub(crate) fn decompressed(inner: Arc<dyn TileSource>, why: &str) -> Arc<dyn TileSource> {
    let mut info = inner.info();
    let from = info.desc.format;
    if from.block().is_none() || info.validate().is_err() {
        return inner;
    }
    info.desc.format = from.decompressed();
    let note = format!("It is decoded from {from} to {}, {why}.", info.desc.format);
    Arc::new(Converted { inner, from, info, linearises: false, note })
}

/// For sRGB values that the hardware cannot decode, which is all but plain 8-bit ones and BC colour.
pub(super) fn linearised(inner: Arc<dyn TileSource>) -> Arc<dyn TileSource> {
    let format = inner.info().desc.format;
    if format.encoding() == Encoding::Srgb8 || format.channels() == Channels::Rg {
        return inner;
    }
    let inner = decompressed(inner, "since it is sRGB");
    let mut info = inner.info();
    let from = info.desc.format;
    info.desc.format = Format::new(
        from.channels(),
        if from.encoding() == Encoding::F32 { Encoding::F32 } else { Encoding::F16 },
    );
    let note = format!("It is decoded from sRGB {from} to linear {}.", info.desc.format);
    Arc::new(Converted { inner, from, info, linearises: true, note })
}

impl Converted {
    fn whole_blocks(&self, level: u32, region: Region) -> Region {
        let (side, extent) = (self.from.block_side(), self.info.levels[level as usize].extent);
        let block = Extent::new(side, side);
        let blocks = region.in_tiles(block);
        Region::from_spans(|i| {
            (blocks.start()[i] * block.axes()[i], blocks.end()[i] * block.axes()[i])
        })
        .intersect(extent.into())
    }
}

#[deny(clippy::missing_trait_methods)]
impl TileSource for Converted {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.info.check_read(level, region, out)?;
        let (stored, to) = (self.whole_blocks(level, region), self.info.desc.format);
        let mut bytes = zeroed(self.from.bytes_for(stored.extent()))?;
        self.inner.read(level, stored, &mut bytes)?;
        if !self.linearises {
            blocks::decompress(self.from, stored, &bytes, region, out);
            return Ok(());
        }
        let (width, count) = (region.width as usize, to.channels().count());
        let mut values = vec![0.0; width * count];
        for (from, out) in bytes
            .chunks(width * self.from.unit_bytes())
            .zip(out.chunks_mut(width * to.unit_bytes()))
        {
            self.from.decode(from, &mut values);
            let colors = values
                .chunks_mut(count)
                .flat_map(|texel| &mut texel[..count - usize::from(to.has_alpha())]);
            colors.for_each(|value| *value = srgb::to_linear(*value));
            to.encode(&values, out);
        }
        Ok(())
    }

    fn metadata(&self) -> Metadata {
        let mut metadata = self.inner.metadata();
        metadata.notes.push(self.note.clone());
        metadata
    }

    fn prefetch(&self, level: u32, tiles: &[Region]) -> Option<Prefetched> {
        self.inner.prefetch(level, tiles)
    }

    pass_on!(inner);
    hide_coding!();
}

struct Upright {
    inner: Arc<dyn TileSource>,
    stored: SourceInfo,
    info: SourceInfo,
    /// Rows are stored as columns.
    transposes: bool,
    /// Each stored axis runs backwards.
    flips: [bool; 2],
}

pub(super) fn upright(inner: Arc<dyn TileSource>, orientation: Orientation) -> Arc<dyn TileSource> {
    let (transposes, flips) = match orientation {
        Orientation::NoTransforms => return inner,
        Orientation::FlipHorizontal => (false, [true, false]),
        Orientation::Rotate180 => (false, [true, true]),
        Orientation::FlipVertical => (false, [false, true]),
        Orientation::Rotate90FlipH => (true, [false, false]),
        Orientation::Rotate90 => (true, [false, true]),
        Orientation::Rotate270FlipH => (true, [true, true]),
        Orientation::Rotate270 => (true, [true, false]),
    };
    let inner = decompressed(inner, "since it must be turned");
    let turn =
        |e: Extent| if transposes { Extent { width: e.height, height: e.width, ..e } } else { e };
    let (stored, mut info) = (inner.info(), inner.info());
    info.desc.extent = turn(info.desc.extent);
    for level in &mut info.levels {
        let tile = if level.is_in_order { Some(level.extent) } else { level.tile };
        *level = StoredLevel::new(turn(level.extent), tile.map(turn));
    }
    Arc::new(Upright { inner, stored, info, transposes, flips })
}

impl Upright {
    /// Exchanges the axes if rows are stored as columns. Like `flip`, it is its own inverse.
    fn swap(&self, [x, y, z]: [u32; 3]) -> [u32; 3] {
        if self.transposes { [y, x, z] } else { [x, y, z] }
    }

    /// Reverses the stored axes that run backwards.
    fn flip(&self, level: usize, at: [u32; 3]) -> [u32; 3] {
        let size = self.stored.levels[level].extent.axes();
        std::array::from_fn(|i| if i < 2 && self.flips[i] { size[i] - 1 - at[i] } else { at[i] })
    }

    /// Where a region of the upright picture lies in the stored one.
    fn stored_region(&self, level: usize, region: Region) -> Region {
        let corners = [region.start(), region.end().map(|end| end - 1)];
        let [a, b] = corners.map(|corner| self.flip(level, self.swap(corner)));
        Region::from_spans(|i| (a[i].min(b[i]), a[i].max(b[i]) + 1))
    }

    /// The reads of the inner source that cover a stored region.
    fn stored_parts(&self, level: usize, region: Region) -> Vec<Region> {
        let StoredLevel { extent, tile: Some(tile), .. } = self.stored.levels[level] else {
            return vec![region];
        };
        region
            .in_tiles(tile)
            .positions()
            .map(|index| Region::of_tile(index, tile, extent))
            .collect()
    }
}

#[deny(clippy::missing_trait_methods)]
impl TileSource for Upright {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.info.check_read(level, region, out)?;
        let (level_index, format) = (level as usize, self.info.desc.format);
        let needed = self.stored_region(level_index, region);
        let parts = self.stored_parts(level_index, needed);
        let size = format.unit_bytes();
        for part in parts {
            let mut texels = zeroed(format.bytes_for(part.extent()))?;
            self.inner.read(level, part, &mut texels)?;
            for at in part.intersect(needed).positions() {
                out[region.index_of(self.swap(self.flip(level_index, at))) * size..][..size]
                    .copy_from_slice(&texels[part.index_of(at) * size..][..size]);
            }
        }
        Ok(())
    }

    fn metadata(&self) -> Metadata {
        let mut metadata = self.inner.metadata();
        if let Some(PixelSize::Metres(size) | PixelSize::MapUnits(size)) = &mut metadata.pixel_size
            && self.transposes
        {
            size.reverse();
        }
        metadata.notes.push("It is turned upright, as its orientation says.".into());
        metadata
    }

    fn prefetch(&self, level: u32, tiles: &[Region]) -> Option<Prefetched> {
        let index = level as usize;
        let extent = self.info.levels.get(index)?.extent;
        let sound = tiles.iter().filter(|tile| tile.is_within(extent));
        let mut parts: Vec<_> = sound
            .flat_map(|&tile| self.stored_parts(index, self.stored_region(index, tile)))
            .collect();
        parts.sort_unstable_by_key(|part| [part.z, part.y, part.x]);
        parts.dedup();
        self.inner.prefetch(level, &parts)
    }

    pass_on!(inner);
    hide_coding!();
}
