//! What the benchmarks stream.

use std::sync::Arc;

use miptail::{Alpha, Extent, Format, Region, SourceInfo, TextureDesc, TileSource};

/// Opaque noise, in tiles of 128 x 128 texels. Far larger than a core's caches.
pub struct Noise(Vec<u32>);

impl Noise {
    pub fn new(tiles: usize) -> Arc<Self> {
        let mut rng = fastrand::Rng::with_seed(1);
        Arc::new(Self((0..tiles << 14).map(|_| rng.u32(..) | 255 << 24).collect()))
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }

    /// The texels from this one to the end of its tile's row.
    pub fn row(&self, level: u32, x: u32, y: u32) -> &[u32] {
        let tile = (level * 977 + y / 128 * 257 + x / 128) as usize % (self.0.len() >> 14);
        &self.0[(tile << 14) + y as usize % 128 * 128..][x as usize % 128..128]
    }
}

/// A texture whose tiles are copied from RAM.
pub struct InRam(pub Arc<Noise>, pub TextureDesc);

impl InRam {
    pub fn new(noise: &Arc<Noise>, width: u32, height: u32) -> Self {
        Self(noise.clone(), TextureDesc::new(width, height, Format::RGBA8))
    }
}

/// Fills a region with the runs of texels that `run(x, y)` gives.
fn fill<'a>(
    region: Region,
    out: &mut [u8],
    run: impl Fn(u32, u32) -> &'a [u8],
) -> miptail::Result<()> {
    for (y, mut row) in (region.y..).zip(out.chunks_mut(4 * region.width as usize)) {
        let mut x = region.x;
        while !row.is_empty() {
            x += std::io::Write::write(&mut row, run(x, y))? as u32 / 4;
        }
    }
    Ok(())
}

impl TileSource for InRam {
    fn info(&self) -> SourceInfo {
        SourceInfo::mipmapped(self.1)
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> miptail::Result<()> {
        fill(region, out, |x, y| bytemuck::cast_slice(self.0.row(level, x, y)))
    }
}

/// A photograph, repeated to fill this size.
pub struct Repeated(pub image::RgbaImage, pub Extent);

impl TileSource for Repeated {
    fn info(&self) -> SourceInfo {
        let desc = TextureDesc::new(self.1.width, self.1.height, Format::RGBA8_SRGB);
        SourceInfo::new(desc.with_alpha(Alpha::Opaque))
    }

    fn read(&self, _: u32, region: Region, out: &mut [u8]) -> miptail::Result<()> {
        let (width, height) = (self.0.width() as usize, self.0.height() as usize);
        fill(region, out, |x, y| {
            &self.0.as_raw()[4 * width * (y as usize % height)..]
                [4 * (x as usize % width)..4 * width]
        })
    }
}
