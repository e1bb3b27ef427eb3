//! One page of a TIFF, as texels.

use super::chunks::Chunks;
use super::color;
use super::directory::Directory;
use crate::Result;
use crate::codec::color::Color;
use crate::codec::color::add_alpha;
use crate::source::{OpenOptions, StoredLevel};
use crate::texture::{Channels, Region};

pub(super) struct Page {
    pub chunks: Chunks,
    pub color: Color,
}

impl Page {
    /// With `nodata` or `is_masked`, the texels have alpha whether the page does or not.
    pub fn new(
        directory: &Directory,
        options: &OpenOptions,
        nodata: Option<f32>,
        is_masked: bool,
    ) -> Result<Self> {
        let chunks = Chunks::new(directory)?;
        Ok(Self {
            color: color::color(directory, &chunks.samples, options, nodata, is_masked)?,
            chunks,
        })
    }

    pub fn check_is_mask(&self) -> Result<()> {
        match self.color.format.channels() == Channels::Grey && self.color.format.unit_bytes() == 1
        {
            true => Ok(()),
            false => Err(self
                .chunks
                .input()
                .error("its mask is not one sample of up to 8 bits: open it as stored")),
        }
    }

    pub fn stored_level(&self) -> StoredLevel {
        self.chunks.stored_level()
    }

    /// Any region. `level` is for messages.
    pub fn read(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let (Self { chunks, color }, size) = (self, self.color.format.unit_bytes());
        let mut values = Vec::new();
        for index in region.in_tiles(chunks.chunk).positions() {
            let whole = Region::of_tile(index, chunks.chunk, chunks.extent);
            let part = whole.intersect(region);
            let rows = part.y - whole.y..part.y - whole.y + part.height;
            if color.is_direct && part == region && part.extent() == chunks.chunk {
                let len = if chunks.samples.count == 3 { out.len() / 4 * 3 } else { out.len() };
                if chunks.read_into(level, index, 0, rows.clone(), &mut out[..len])? {
                    if len < out.len() {
                        add_alpha(color.format.encoding(), out);
                    }
                    continue;
                }
            }
            let mut planes = Vec::new();
            for plane in color.planes(&chunks.samples) {
                planes.push(chunks.read(level, index, plane, rows.clone())?);
            }
            let planes: Option<Vec<_>> = planes.into_iter().collect();
            for (i, row) in part.rows().enumerate() {
                let out = &mut out[region.index_of(row) * size..][..part.width as usize * size];
                match &planes {
                    None => color.background(out),
                    Some(planes) => {
                        let lines = planes
                            .iter()
                            .map(|plane| &plane[i * chunks.row_bytes()..][..chunks.row_bytes()]);
                        color.convert(
                            &chunks.samples,
                            lines,
                            (part.x - whole.x) as usize,
                            &mut values,
                            out,
                        );
                    }
                }
            }
        }
        Ok(())
    }
}
