//! A crop of a source, as a source.

use super::{Crop, PixelType, RegionReader};
use crate::Result;
use crate::source::{Bands, Metadata, SourceInfo, StoredLevel, TileSource};
use crate::texture::{Extent, Region, TextureDesc};

/// It is read in bands of whole rows, each of which the reader spreads over its threads.
const BAND_ROWS: u32 = 256;

pub(super) struct Cropped {
    reader: RegionReader,
    crop: Crop,
    info: SourceInfo,
    metadata: Metadata,
}

impl Cropped {
    pub fn new(reader: RegionReader, crop: Crop) -> Result<Self> {
        let (metadata, whole, [width, height]) =
            (reader.metadata_of(&crop)?, reader.info.desc(), crop.size());
        let desc = TextureDesc::new(width, height, whole.format).with_alpha(whole.alpha);
        let level = StoredLevel::new(desc.extent, Some(Extent::new(width, BAND_ROWS)));
        let mut info = SourceInfo::with_levels(
            desc,
            [if reader.is_in_order { level.in_order() } else { level }],
        );
        info.reduction = reader.info.reduction;
        info.validate().map(|()| Self { reader, crop, info, metadata })
    }

    fn fill(&self, region: Region, pixels: Option<PixelType>, out: &mut [u8]) -> Result<()> {
        let [x, y, _] = self.crop.window.map_or([0; 3], Region::start);
        let window = Region { x: x + region.x, y: y + region.y, ..region };
        self.reader.fill(&[self.crop.window(window)], pixels, out)
    }
}

impl TileSource for Cropped {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.info.check_tile(level, region)?;
        self.fill(region, None, out)
    }

    fn metadata(&self) -> Metadata {
        self.metadata.clone()
    }

    fn bands(&self) -> Option<Bands> {
        self.reader.source().bands()
    }

    fn read_bands(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.info.check_tile(level, region)?;
        self.fill(region, Some(PixelType::Native), out)
    }

    fn release(&self) {
        self.reader.source().release();
    }
}
