//! A block-compressed source, decoded.

use std::sync::Arc;

use crate::codec::blocks;
use crate::source::{Metadata, SourceInfo, TileSource, zeroed};
use crate::{Extent, Format, Region, Result};

struct Decompressed {
    inner: Arc<dyn TileSource>,
    from: Format,
    info: SourceInfo,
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
    Arc::new(Decompressed { inner, from, info, note })
}

impl Decompressed {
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
impl TileSource for Decompressed {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.info.check_read(level, region, out)?;
        let stored = self.whole_blocks(level, region);
        let mut bytes = zeroed(self.from.bytes_for(stored.extent()))?;
        self.inner.read(level, stored, &mut bytes)?;
        blocks::decompress(self.from, stored, &bytes, region, out);
        Ok(())
    }

    fn metadata(&self) -> Metadata {
        let mut metadata = self.inner.metadata();
        metadata.notes.push(self.note.clone());
        metadata
    }

    pass_on!(inner: bands, read_bands, prefetch, no_coding);
}
