//! Which crops a GPU can decode by itself.

use super::{Crop, PixelType, RegionReader};
use crate::Result;
use crate::source::{Bands, Plane, Pyramid};
use crate::texture::{Alpha, Channels, Encoding, Region};

impl RegionReader {
    pub(crate) fn texels(&self) -> &Pyramid {
        &self.texels
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// Checks a batch as [`read_batch`](Self::read_batch) does. For each crop whose pixels are the leading bytes
    /// of texels that a GPU can decode, returns the region of a stored level that it is.
    pub(crate) fn coded_regions(
        &self,
        crops: &[Crop],
        pixels: PixelType,
        len: usize,
    ) -> Result<Vec<Option<(Plane, Region)>>> {
        let (converter, desc) = (self.converter(Some(pixels)), self.info.desc());
        let is_color_bytes =
            desc.format.channels() == Channels::Rgba && desc.format.encoding().bytes() == 1;
        let placed = self.place_all(crops, &converter, len)?.into_iter().zip(crops);
        let regions = placed.map(|(placed, crop)| {
            let coding = self.texels.coding_of(placed.plane)?;
            // JPEG has no alpha, whatever the tiles that are absent make of the picture's.
            let own = if coding.is_jpeg() { desc.with_alpha(Alpha::Opaque) } else { desc };
            let is_ready = match pixels {
                PixelType::Native => {
                    converter.samples == Bands::of_texels(&own) && coding.keeps_samples()
                }
                PixelType::Rgb8 => {
                    is_color_bytes && matches!(own.alpha, Alpha::Opaque | Alpha::Data)
                }
                PixelType::Rgba8 => {
                    is_color_bytes && matches!(own.alpha, Alpha::Opaque | Alpha::Straight)
                }
                PixelType::Float => {
                    desc.format.channels() == Channels::Rgba
                        && desc.format.encoding() == Encoding::F32
                }
            };
            let is_inside = placed.inside == crop.size().map(|side| 0..side);
            (is_ready && is_inside && placed.is_unscaled())
                .then(|| (placed.plane, placed.source(&placed.inside[1])))
        });
        Ok(regions.collect())
    }
}
