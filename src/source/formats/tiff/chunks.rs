//! A page's tiles or strips, as rows of samples in the machine's byte order.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::codec::Codec;
use super::directory::{Container, Directory, Field};
use super::tags::{self, compression, photometric};
use crate::codec::{Samples, predictor};
use crate::source::formats::page::{Chunks, Grid};
use crate::source::{Input, Prefetched, StoredLevel};
use crate::texture::{Extent, Format, Region, TextureDesc};
use crate::{Predictor, Result, TileCoding};

/// Far above any real tile, and low enough that a damaged header cannot exhaust memory.
const MAX_CHUNK_BYTES: u64 = 1 << 30;
const MAX_SAMPLES: u64 = 1024;
/// A strip larger than this is read in bands of about the second size, if its compression allows.
const LONG_STRIP_BYTES: u64 = 4 << 20;
const BAND_BYTES: u64 = 1 << 20;

/// A long strip that is partly read: its number, its decoder, and its next row.
type Cursor = (u64, Box<dyn Read + Send>, u32);

pub(super) struct TiffChunks {
    container: Container,
    extent: Extent,
    chunk: Extent,
    samples: Samples,
    is_tiled: bool,
    is_long: bool,
    codec: Codec,
    predictor: u64,
    /// How many texels share a pair of chroma samples, unless the codec undoes that.
    subsampling: [usize; 2],
    has_reversed_bits: bool,
    offsets: Field,
    lengths: Field,
    /// Added to each offset.
    shift: u64,
    cursors: Mutex<Vec<Cursor>>,
}

impl TiffChunks {
    /// ImageJ gives a long stack one directory, for planes that follow each other. `shift` leads to the others.
    pub fn new(directory: &Directory, shift: u64) -> Result<Self> {
        let (input, get) =
            (&directory.container.input, |tag, default| directory.value_or(tag, default));
        let extent = directory.extent(tags::WIDTH, tags::HEIGHT)?;
        TextureDesc::new(extent.width, extent.height, Format::RGBA8)
            .validate()
            .map_err(|error| input.error(error))?;
        let is_tiled = directory.field(tags::TILE_WIDTH).is_some();
        let chunk = match get(tags::ROWS_PER_STRIP, 0)? {
            _ if is_tiled => directory.extent(tags::TILE_WIDTH, tags::TILE_HEIGHT)?,
            0 => extent,
            rows => Extent::new(extent.width, rows.min(extent.height.into()) as u32),
        };
        // Old writers list tiles under the tags for strips.
        let field = |tile, strip| {
            directory
                .field(tile)
                .or(directory.field(strip))
                .ok_or_else(|| input.error("a page does not say where its texels are"))
        };
        let (offsets, lengths) = (
            field(tags::TILE_OFFSETS, tags::STRIP_OFFSETS)?,
            field(tags::TILE_BYTE_COUNTS, tags::STRIP_BYTE_COUNTS)?,
        );

        let (count, bits, method) = (
            get(tags::SAMPLES_PER_PIXEL, 1)?,
            get(tags::BITS_PER_SAMPLE, 1)?,
            get(tags::COMPRESSION, 1)?,
        );
        let is_uniform = directory
            .values(tags::BITS_PER_SAMPLE)?
            .iter()
            .take(count as usize)
            .all(|&other| other == bits);
        if !((1..=MAX_SAMPLES).contains(&count) && matches!(bits, 1..=32 | 64) && is_uniform) {
            return Err(input.error(format!("{count} samples of {bits} bits, or of mixed sizes, cannot be read: convert them to 8, 16 or 32 bits")));
        } else if get(tags::IMAGE_DEPTH, 1)? != 1 && !super::philips::is_philips(directory)? {
            return Err(input.error(
                "a TIFF volume in one page cannot be read: convert it to a page for each slice",
            ));
        }
        let (is_planar, is_ycbcr) = (
            count > 1 && get(tags::PLANAR, 1)? == 2,
            get(tags::PHOTOMETRIC, 1)? == photometric::YCBCR,
        );
        let is_rgba = method == compression::JPEG && is_ycbcr && count == 3 && !is_planar;
        let samples = Samples {
            count: if is_rgba { 4 } else { count as usize },
            bits: bits as usize,
            is_planar,
            is_rgba,
        };
        let codec = Codec::new(directory, method, samples)?;
        let subsampling = match directory.values(tags::YCBCR_SUBSAMPLING)?[..] {
            _ if !is_ycbcr || count == 1 || !is_planar && !codec.is_stream() => [1, 1],
            [across @ (1 | 2 | 4), down @ (1 | 2 | 4)] => [across as usize, down as usize],
            _ => [2, 2],
        };
        let predictor =
            if codec.is_stream() && !matches!(method, compression::NONE | compression::PACKBITS) {
                get(tags::PREDICTOR, 1)?
            } else {
                predictor::NONE
            };
        if subsampling != [1, 1]
            && (is_planar || (count, bits, predictor) != (3, 8, predictor::NONE))
        {
            return Err(input.error("subsampled YCbCr can be read only as chunky 8-bit, with no predictor: convert it to RGB"));
        } else if predictor != predictor::NONE
            && !(matches!(predictor, predictor::INTEGER | predictor::FLOAT)
                && matches!(bits, 8 | 16 | 32 | 64))
        {
            return Err(input.error(format!(
                "predictor {predictor} on {bits} bits cannot be read: convert it without one"
            )));
        }

        let row_bytes = (u64::from(chunk.width) * samples.per_plane() as u64 * bits).div_ceil(8);
        let bytes = row_bytes.saturating_mul(chunk.height.into());
        let has_reversed_bits = get(tags::FILL_ORDER, 1)? == 2 && method != compression::JPEG;
        let is_long = !is_tiled
            && bytes > LONG_STRIP_BYTES
            && codec.is_stream()
            && subsampling == [1, 1]
            && !has_reversed_bits;
        if !(1..=MAX_CHUNK_BYTES).contains(&if is_long { row_bytes } else { bytes }) {
            return Err(
                input.error(format!("its tiles or strips of {chunk} are empty or over 1 GiB"))
            );
        }
        input.check_expansion(if is_long { row_bytes } else { bytes })?;
        let (needed, listed) = (
            extent.in_tiles(chunk).texels() * if is_planar { count } else { 1 },
            offsets.count.min(lengths.count),
        );
        if listed < needed {
            return Err(
                input.error(format!("a level of {needed} tiles or strips lists only {listed}"))
            );
        }
        let (container, cursors) = (directory.container.clone(), Mutex::default());
        Ok(Self {
            container,
            extent,
            chunk,
            samples,
            is_tiled,
            is_long,
            codec,
            predictor,
            subsampling,
            has_reversed_bits,
            offsets,
            lengths,
            shift,
            cursors,
        })
    }

    fn input(&self) -> &Arc<Input> {
        &self.container.input
    }

    /// Whether the file leaves any tile out.
    pub fn has_gaps(&self) -> Result<bool> {
        const STEP: usize = 1 << 18;
        let count = if self.is_tiled { self.extent.in_tiles(self.chunk).texels() } else { 0 };
        for first in (0..count).step_by(STEP) {
            if self
                .container
                .run_of_values(self.lengths, first, STEP.min((count - first) as usize))?
                .contains(&0)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn number(&self, index: [u32; 3], plane: usize) -> u64 {
        let grid = self.extent.in_tiles(self.chunk);
        plane as u64 * grid.texels() + Region::from(grid).index_of(index) as u64
    }

    fn range(&self, number: u64) -> Result<Range<u64>> {
        let (start, len) = (
            self.container.value(self.offsets, number)?,
            self.container.value(self.lengths, number)?,
        );
        // Some writers leave a strip's length at 0, which unlike a tile's does not mean that it is absent.
        let most = self.grid().row_bytes() as u64 * u64::from(self.chunk.height);
        let guess = (if self.codec.is_plain() { most } else { 2 * most + 1024 })
            .min(self.input().len().saturating_sub(start))
            .max(1);
        let len = if len == 0 && !self.is_tiled { guess } else { len };
        Ok(self.span(start, len))
    }

    /// It is empty for a chunk that the file leaves out.
    fn span(&self, start: u64, len: u64) -> Range<u64> {
        let shifted = start.saturating_add(self.shift);
        if start == 0 { 0..0 } else { shifted..shifted.saturating_add(len) }
    }

    fn decode(&self, data: &[u8], needed_rows: usize, out: &mut [u8]) -> Result<(), String> {
        let ([across, down], width) = (self.subsampling, self.chunk.width as usize);
        if self.subsampling == [1, 1] {
            return self.codec.decode(data, self.chunk, needed_rows, out);
        }
        // Each block has its luma samples, and then one of each chroma.
        let (block, blocks) = (across * down + 2, width.div_ceil(across));
        let stored = Extent::new(blocks as u32, self.chunk.height.div_ceil(down as u32));
        let mut packed = vec![0; stored.texels() as usize * block];
        self.codec.decode(data, stored, needed_rows.div_ceil(down), &mut packed)?;
        for (i, texel) in out.as_chunks_mut().0.iter_mut().enumerate() {
            let (x, y) = (i % width, i / width);
            let block = &packed[(y / down * blocks + x / across) * block..][..block];
            *texel = [
                block[y % down * across + x % across],
                block[across * down],
                block[across * down + 1],
            ];
        }
        Ok(())
    }

    fn read_band(
        &self,
        number: u64,
        range: Range<u64>,
        rows: Range<u32>,
        out: &mut [u8],
    ) -> std::io::Result<()> {
        let (row_bytes, len) = (self.grid().row_bytes() as u64, range.end - range.start);
        if self.codec.is_plain() {
            let start = u64::from(rows.start) * row_bytes;
            return match start + out.len() as u64 <= len {
                true => {
                    self.input().read_into(range.start + start, out).map_err(std::io::Error::other)
                }
                false => Err(std::io::ErrorKind::UnexpectedEof.into()),
            };
        }
        let mut cursors = self.cursors.lock();
        let found = cursors
            .extract_if(.., |cursor| cursor.0 == number)
            .last()
            .filter(|cursor| cursor.2 <= rows.start);
        let (mut stream, next) = match found {
            Some((_, stream, next)) => (stream, next),
            None => (self.codec.reader(self.input().reader(range.start).take(len))?, 0),
        };
        std::io::copy(
            &mut stream.by_ref().take(u64::from(rows.start - next) * row_bytes),
            &mut std::io::sink(),
        )?;
        stream.read_exact(out)?;
        // Enough for the planes of a picture, and not one for every strip that was left half read.
        let excess = cursors.len().saturating_sub(7);
        cursors.drain(..excess);
        cursors.extend((rows.end < self.chunk.height).then_some((number, stream, rows.end)));
        Ok(())
    }
}

impl Chunks for TiffChunks {
    fn grid(&self) -> Grid {
        Grid { extent: self.extent, chunk: self.chunk, samples: self.samples }
    }

    fn stored_level(&self) -> StoredLevel {
        if !self.is_long {
            return StoredLevel::new(self.extent, Some(self.chunk));
        }
        let rows = 1 << (BAND_BYTES / self.grid().row_bytes() as u64).clamp(1, 128).ilog2();
        let level = StoredLevel::new(self.extent, Some(Extent::new(self.extent.width, rows)));
        if self.codec.is_plain() { level } else { level.in_order() }
    }

    fn is_long(&self) -> bool {
        self.is_long
    }

    fn read(
        &self,
        level: usize,
        index: [u32; 3],
        plane: usize,
        rows: Range<u32>,
        out: &mut [u8],
    ) -> Result<bool> {
        let (number, input) = (self.number(index, plane), self.input());
        let range = self.range(number)?;
        if range.is_empty() {
            return Ok(false);
        }
        let damaged = |reason: String| {
            let what = if self.is_tiled {
                format!("tile {},{}", index[0], index[1])
            } else {
                format!("strip {}", index[1])
            };
            input.error(format!("{what} of stored level {level} is damaged: {reason}"))
        };
        let len = range.end - range.start;
        if self.is_long {
            self.read_band(number, range, rows, out).map_err(|error| damaged(error.to_string()))?;
        } else if len > 4 * out.len() as u64 + (1 << 20) {
            return Err(damaged(format!("it claims {len} bytes")));
        } else {
            let mut data = input.read(range.start, len)?;
            if self.has_reversed_bits {
                data.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
            }
            // A strip at the foot of the picture may stop there.
            let needed = if self.is_tiled {
                self.chunk.height
            } else {
                Region::of_tile(index, self.chunk, self.extent).height
            };
            self.decode(&data, needed as usize, out).map_err(damaged)?;
        }
        let (bytes, row_bytes) = (self.samples.bits / 8, self.grid().row_bytes());
        if self.container.big_endian
            && self.codec.keeps_byte_order()
            && self.predictor != predictor::FLOAT
            && matches!(self.samples.bits, 16 | 32 | 64)
        {
            out.chunks_mut(bytes).for_each(<[u8]>::reverse);
        }
        let samples = predictor::Samples { per_texel: self.samples.per_plane(), bytes };
        out.chunks_mut(row_bytes).for_each(|row| samples.restore(self.predictor, row));
        Ok(true)
    }

    fn prefetch(&self, regions: &[Region], planes: &[usize]) -> Option<Prefetched> {
        let planes = if self.is_long { &[] } else { planes };
        let numbers = planes.iter().flat_map(|&plane| {
            self.grid().indices(regions).map(move |index| self.number(index, plane))
        });
        self.input().prefetch(numbers.filter_map(|number| self.range(number).ok()))
    }

    fn coding(&self) -> Option<TileCoding> {
        if self.is_long
            || self.samples.is_planar
            || self.has_reversed_bits
            || self.subsampling != [1, 1]
        {
            return None;
        }
        let coding = self.codec.coding(match self.predictor {
            predictor::INTEGER => Predictor::Integer,
            predictor::FLOAT => Predictor::Float,
            _ => Predictor::None,
        })?;
        let coding = if self.container.big_endian { coding.big_endian() } else { coding };
        Some(if self.is_tiled { coding } else { coding.clipped() })
    }

    fn read_coded(&self, tiles: &[Region], out: &mut [u8]) -> Result<Option<Vec<Range<usize>>>> {
        let numbers: Vec<_> =
            tiles.iter().map(|tile| self.number(tile.in_tiles(self.chunk).start(), 0)).collect();
        let mut ranges = Vec::with_capacity(tiles.len());
        for run in numbers.chunk_by(|a, b| a + 1 == *b) {
            let values = |field| self.container.run_of_values(field, run[0], run.len());
            let places = values(self.offsets)?.into_iter().zip(values(self.lengths)?);
            ranges.extend(places.map(|(start, len)| self.span(start, len)));
        }
        self.input().gather(&ranges, out)
    }
}
