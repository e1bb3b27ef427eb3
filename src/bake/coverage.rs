//! The alpha of a source, as a grey picture from which a TIFF's mask is baked.

use std::sync::Arc;

use crate::Result;
use crate::source::{SourceInfo, TileSource, zeroed};
use crate::texture::{Channels, Encoding, Format, Region, TextureDesc};

pub(super) struct Coverage {
    inner: Arc<dyn TileSource>,
    format: Format,
}

impl Coverage {
    pub fn new(inner: Arc<dyn TileSource>) -> Self {
        Self { format: inner.info().desc().format, inner }
    }
}

impl TileSource for Coverage {
    fn info(&self) -> SourceInfo {
        let info = self.inner.info();
        let Region { width, height, .. } = info.desc().extent.into();
        let desc = TextureDesc::new(width, height, Format::new(Channels::Grey, Encoding::Unorm8));
        SourceInfo::with_levels(desc, info.stored_levels().iter().copied().take(1))
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        let (mut texels, count) =
            (zeroed(self.format.bytes_for(region.extent()))?, self.format.channels().count());
        self.inner.read(level, region, &mut texels)?;
        let mut values = vec![0.0; out.len() * count];
        self.format.decode(&texels, &mut values);
        out.iter_mut()
            .zip(values.chunks(count))
            .for_each(|(out, texel)| *out = (texel[count - 1] * 255.0 + 0.5) as u8);
        Ok(())
    }
}
