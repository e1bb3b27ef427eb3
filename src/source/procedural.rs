//! A source made of a function.

use super::{SourceInfo, TileSource};
use crate::Result;
use crate::texture::{Region, TextureDesc};

/// A texture of any size, computed texel by texel as it is needed.
///
/// ```
/// use miptail::{Format, Procedural, TextureDesc};
///
/// let desc = TextureDesc::new(1 << 20, 1 << 20, Format::RGBA8_SRGB);
/// let ramp = Procedural::new(desc, move |level, [x, _, _]| {
///     [(x as f32 + 0.5) / desc.level_extent(level).width as f32, 0.0, 0.0, 1.0]
/// });
/// ```
pub struct Procedural<F> {
    info: SourceInfo,
    color: F,
}

impl<F: Fn(u32, [u32; 3]) -> [f32; 4] + Send + Sync> Procedural<F> {
    /// `color(level, [x, y, z])` gives the linear colour of a texel of any level.
    pub fn new(desc: TextureDesc, color: F) -> Self {
        Self { info: SourceInfo::mipmapped(desc), color }
    }
}

impl<F: Fn(u32, [u32; 3]) -> [f32; 4] + Send + Sync> TileSource for Procedural<F> {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.info.check_read(level, region, out)?;
        let format = self.info.desc.format;
        crate::error::require!(
            format.block().is_none(),
            "a procedural source cannot make {format} blocks"
        );
        let (channels, width) = (format.channels(), region.width as usize);
        let mut values = vec![0.0; width * channels.count()];
        for ([_, y, z], row) in region.rows().zip(out.chunks_mut(width * format.unit_bytes())) {
            for (x, texel) in (region.x..).zip(values.chunks_exact_mut(channels.count())) {
                let color = channels.select((self.color)(level, [x, y, z]));
                texel.iter_mut().zip(color).for_each(|(stored, value)| *stored = value);
            }
            format.encode(&values, row);
        }
        Ok(())
    }
}

impl<F> std::fmt::Debug for Procedural<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Procedural").field(&self.info.desc).finish()
    }
}
