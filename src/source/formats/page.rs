//! One level of one plane that is stored as a grid of chunks of samples, as texels or as bands.
//!
//! TIFF, NDPI and DICOM differ only in how they find and decompress a chunk.

use std::ops::Range;

use super::stack::Sheet;
use crate::codec::Samples;
use crate::codec::color::{Color, Model, add_alpha, packed};
use crate::source::{Bands, Prefetched, SampleType, StoredLevel, keep_leading, zeroed};
use crate::texture::{Channels, Extent, Region};
use crate::{Result, TileCoding};

#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub extent: Extent,
    pub chunk: Extent,
    pub samples: Samples,
}

impl Grid {
    /// Of one plane of samples of a chunk.
    pub fn row_bytes(&self) -> usize {
        (self.chunk.width as usize * self.samples.per_plane() * self.samples.bits).div_ceil(8)
    }

    /// The position in the grid of each chunk that some regions overlap.
    pub fn indices<'a>(&self, regions: &'a [Region]) -> impl Iterator<Item = [u32; 3]> + use<'a> {
        let chunk = self.chunk;
        regions.iter().flat_map(move |region| region.in_tiles(chunk).positions())
    }
}

/// Tiles, strips or frames, as rows of samples in the machine's byte order.
pub(super) trait Chunks: Send + Sync {
    fn grid(&self) -> Grid;

    fn stored_level(&self) -> StoredLevel {
        StoredLevel::new(self.grid().extent, Some(self.grid().chunk))
    }

    /// Whether a chunk is so long that [`read`](Self::read) takes some of its rows. Otherwise it takes all.
    fn is_long(&self) -> bool {
        false
    }

    /// Reads one plane of samples of a chunk, and returns whether the file has it. `level` is for messages.
    fn read(
        &self,
        level: usize,
        index: [u32; 3],
        plane: usize,
        rows: Range<u32>,
        out: &mut [u8],
    ) -> Result<bool>;

    /// Fetches these planes of samples of the chunks that some regions overlap.
    fn prefetch(&self, regions: &[Region], planes: &[usize]) -> Option<Prefetched>;

    /// How a GPU could decode the chunks to their samples, if it could.
    fn coding(&self) -> Option<TileCoding>;

    fn read_coded(&self, tiles: &[Region], out: &mut [u8]) -> Result<Option<Vec<Range<usize>>>>;
}

pub(super) struct Page {
    chunks: Box<dyn Chunks>,
    grid: Grid,
    color: Color,
    /// The samples that are its bands.
    bands: Vec<usize>,
    /// Without any padding that the file counts as part of the level.
    extent: Extent,
    mask: Option<Box<Page>>,
}

/// The texels that a chunk and a region have in common.
struct Overlap {
    index: [u32; 3],
    part: Region,
    /// Where that starts within the chunk.
    column: usize,
    row: u32,
}

impl Page {
    /// Its bands are all its samples, unless `has_chosen_bands`: then they are those that make its texels.
    pub fn new(chunks: impl Chunks + 'static, color: Color, has_chosen_bands: bool) -> Self {
        let grid = chunks.grid();
        let bands = match has_chosen_bands {
            true => color.meaning.picks.clone(),
            false => (0..grid.samples.count - usize::from(grid.samples.is_rgba)).collect(),
        };
        Self { chunks: Box::new(chunks), grid, color, bands, extent: grid.extent, mask: None }
    }

    pub fn cropped(self, extent: Extent) -> Self {
        Self { extent: Region::from(extent).intersect(self.extent.into()).extent(), ..self }
    }

    pub fn masked(self, mask: Option<Page>) -> Self {
        Self { mask: mask.map(Box::new), ..self }
    }

    pub fn can_be_mask(&self) -> bool {
        self.color.format.channels() == Channels::Grey && self.color.format.unit_bytes() == 1
    }

    pub fn samples(&self) -> Samples {
        self.grid.samples
    }

    fn overlaps(&self, region: Region) -> impl Iterator<Item = Overlap> + use<> {
        let Grid { extent, chunk, .. } = self.grid;
        region.in_tiles(chunk).positions().map(move |index| {
            let whole = Region::of_tile(index, chunk, extent);
            let part = whole.intersect(region);
            Overlap { index, part, column: (part.x - whole.x) as usize, row: part.y - whole.y }
        })
    }

    /// The overlap's rows of each of some planes of samples, or `None` if the file leaves the chunk out.
    fn read_rows(
        &self,
        level: usize,
        overlap: &Overlap,
        planes: &[usize],
    ) -> Result<Option<Vec<Vec<u8>>>> {
        let (rows, row_bytes) =
            (overlap.row..overlap.row + overlap.part.height, self.grid.row_bytes());
        let read = if self.chunks.is_long() { rows.clone() } else { 0..self.grid.chunk.height };
        let read_plane = |&plane: &usize| {
            let mut bytes = zeroed(read.len() as u64 * row_bytes as u64)?;
            let is_present =
                self.chunks.read(level, overlap.index, plane, read.clone(), &mut bytes)?;
            bytes.truncate((rows.end - read.start) as usize * row_bytes);
            bytes.drain(..(rows.start - read.start) as usize * row_bytes);
            Ok(is_present.then_some(bytes))
        };
        planes.iter().map(read_plane).collect()
    }

    /// Decodes a chunk whose samples are the texels straight into `out`. Returns whether the file has it.
    fn read_direct(&self, level: usize, index: [u32; 3], out: &mut [u8]) -> Result<bool> {
        let len = if self.grid.samples.count == 3 { out.len() / 4 * 3 } else { out.len() };
        let is_present =
            self.chunks.read(level, index, 0, 0..self.grid.chunk.height, &mut out[..len])?;
        if is_present && len < out.len() {
            add_alpha(self.color.format.encoding(), out);
        }
        Ok(is_present)
    }

    fn read_unmasked(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let (Self { color, grid, .. }, size) = (self, self.color.format.unit_bytes());
        let (mut values, row_bytes) = (Vec::new(), grid.row_bytes());
        for overlap in self.overlaps(region) {
            let part = overlap.part;
            let is_whole = part == region && part.extent() == grid.chunk;
            if color.is_direct && is_whole && self.read_direct(level, overlap.index, out)? {
                continue;
            }
            let planes = self.read_rows(level, &overlap, &color.planes(&grid.samples))?;
            for (i, row) in part.rows().enumerate() {
                let out = &mut out[region.index_of(row) * size..][..part.width as usize * size];
                let Some(planes) = &planes else {
                    color.background(out);
                    continue;
                };
                let lines = planes.iter().map(|plane| &plane[i * row_bytes..][..row_bytes]);
                color.convert(&grid.samples, lines, overlap.column, &mut values, out);
            }
        }
        Ok(())
    }

    fn sample_type(&self) -> SampleType {
        SampleType::holding(self.color.meaning.number, self.grid.samples.bits)
    }

    /// Copies the bands of the texels from `first` on, of one row of each plane of samples.
    fn copy_bands(&self, lines: &[&[u8]], first: usize, out: &mut [u8]) {
        let (samples, size) = (self.grid.samples, self.sample_type().bytes());
        let (is_packed, texel) = (samples.bits != 8 * size, self.bands.len() * size);
        if !is_packed && !samples.is_planar && self.bands.iter().copied().eq(0..self.bands.len()) {
            let stored = samples.count * size;
            let line = &lines[0][first * stored..][..out.len() / texel * stored];
            return keep_leading(line, stored, texel, out);
        }
        for (band, &sample) in self.bands.iter().enumerate() {
            let (line, offset) =
                if samples.is_planar { (lines[band], 0) } else { (lines[0], sample) };
            for (x, out) in (first..).zip(out.chunks_exact_mut(texel)) {
                let (index, out) =
                    (x * samples.per_plane() + offset, &mut out[band * size..][..size]);
                match is_packed {
                    true => out
                        .copy_from_slice(&packed(line, index, samples.bits).to_le_bytes()[..size]),
                    // A copy of a known size is many times as fast.
                    false => match size {
                        1 => out[0] = line[index],
                        2 => out[..2].copy_from_slice(&line[2 * index..][..2]),
                        4 => out[..4].copy_from_slice(&line[4 * index..][..4]),
                        _ => out.copy_from_slice(&line[index * size..][..size]),
                    },
                }
            }
        }
    }
}

impl Sheet for Page {
    fn stored_level(&self) -> StoredLevel {
        StoredLevel { extent: self.extent, ..self.chunks.stored_level() }
    }

    fn color(&self) -> &Color {
        &self.color
    }

    fn read(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        self.read_unmasked(level, region, out)?;
        let Some(mask) = &self.mask else { return Ok(()) };
        let mut coverage = zeroed::<u8>(region.extent().texels())?;
        mask.read(level, region, &mut coverage)?;
        self.color.mask(out, &coverage);
        Ok(())
    }

    /// Luma and chroma are a means of compression, and not bands that anyone wants.
    fn bands(&self) -> Option<Bands> {
        let bands = Bands::new(self.bands.len() as u32, self.sample_type());
        let meaning = &self.color.meaning;
        (!matches!(meaning.model, Model::YCbCr(..)))
            .then_some(Bands { white: meaning.white(), ..bands })
    }

    fn read_bands(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()> {
        let (sample_type, row_bytes) = (self.sample_type(), self.grid.row_bytes());
        let size = self.bands.len() * sample_type.bytes();
        let planes = if self.grid.samples.is_planar { &self.bands[..] } else { &[0] };
        for overlap in self.overlaps(region) {
            let planes = self.read_rows(level, &overlap, planes)?;
            for (i, row) in overlap.part.rows().enumerate() {
                let out =
                    &mut out[region.index_of(row) * size..][..overlap.part.width as usize * size];
                let Some(planes) = &planes else {
                    let absent = self.color.meaning.nodata.unwrap_or(0.0);
                    out.chunks_mut(sample_type.bytes())
                        .for_each(|out| sample_type.store(absent, out));
                    continue;
                };
                let lines: Vec<_> =
                    planes.iter().map(|plane| &plane[i * row_bytes..][..row_bytes]).collect();
                self.copy_bands(&lines, overlap.column, out);
            }
        }
        Ok(())
    }

    fn prefetch(&self, regions: &[Region]) -> Option<Prefetched> {
        let own = self.chunks.prefetch(regions, &self.color.planes(&self.grid.samples))?;
        Some(Box::new((own, self.mask.as_ref().and_then(|mask| mask.prefetch(regions)))))
    }

    fn coding(&self) -> Option<TileCoding> {
        self.chunks.coding().filter(|_| self.color.is_direct && self.mask.is_none())
    }

    fn read_coded(&self, tiles: &[Region], out: &mut [u8]) -> Result<Option<Vec<Range<usize>>>> {
        self.chunks.read_coded(tiles, out)
    }
}
