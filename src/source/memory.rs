//! A source made of texels that are in memory already.

use super::{SourceInfo, TileSource};
use crate::Result;
use crate::error::require;
use crate::texture::{Region, TextureDesc};

/// A texture whose texels are in memory, or in a mapped file. They are not copied.
///
/// ```
/// use miptail::{Format, InMemory, TextureDesc};
///
/// let texels = vec![255; 640 * 480 * 4];
/// let white = InMemory::new(TextureDesc::new(640, 480, Format::RGBA8_SRGB), texels)?;
/// # miptail::Result::<()>::Ok(())
/// ```
pub struct InMemory<T> {
    info: SourceInfo,
    texels: T,
}

impl<T: AsRef<[u8]> + Send + Sync> InMemory<T> {
    /// `texels` is level 0, tightly packed, and after it as many of the next levels as there are.
    pub fn new(desc: TextureDesc, texels: T) -> Result<Self> {
        desc.validate()?;
        let (len, mut end) = (texels.as_ref().len() as u64, 0u64);
        let last = (0..desc.levels()).find(|&level| {
            end = end.saturating_add(desc.format.bytes_for(desc.level_extent(level)));
            end >= len
        });
        require!(
            end == len,
            "{len} bytes are not whole levels of {} in {}, whose first takes {}",
            desc.extent,
            desc.format,
            desc.format.bytes_for(desc.extent)
        );
        let levels = SourceInfo::mipmapped(desc).levels.into_iter();
        Ok(Self {
            info: SourceInfo::with_levels(desc, levels.take(last.unwrap_or(0) as usize + 1)),
            texels,
        })
    }
}

impl<T: AsRef<[u8]> + Send + Sync> TileSource for InMemory<T> {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.info.check_read(level, region, out)?;
        let (format, levels) = (self.info.desc.format, &self.info.levels[..=level as usize]);
        let (mut rest, mut texels) = (self.texels.as_ref(), &[][..]);
        for level in levels {
            let len = format.bytes_for(level.extent) as usize;
            require!(len <= rest.len(), "the texels have shrunk since the source was made");
            (texels, rest) = rest.split_at(len);
        }
        format.blit(levels[level as usize].extent.into(), texels, region, out);
        Ok(())
    }
}

impl<T> std::fmt::Debug for InMemory<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("InMemory").field(&self.info.desc).finish()
    }
}
