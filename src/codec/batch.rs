//! Packs one load's stored tiles into a buffer for a GPU's decoders, with all that they need to know.
//!
//! The buffer holds the tiles' bytes and tables, and ends in a [`Directory`] and a [`TileRecord`] for each
//! tile. `kernels/decode.cuh` declares the same structs. Kernels trust what is written here, and no byte
//! of the tiles themselves.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::coding::{ExrChannels, Method};
use super::{JpegColor, Predictor, TileCoding, jpeg};
use crate::texture::{Channels, Encoding, Extent, Format, Layout, Piece, Region};

/// The most pages that one batch fills.
pub(crate) const MAX_TARGETS: usize = 16;
/// Kernels copy whole units of this many bytes.
const ALIGNMENT: usize = 16;
/// A decoder may read this far past the end of its bytes.
const OVERRUN: usize = 256;
/// The threads of a block, each of which decodes a span of a JPEG scan that has at least this many bytes.
const THREADS: usize = 256;
const LEAST_SPAN: usize = 32;
/// What the JPEG kernel keeps for each span and for each block, and how many bytes the inflate kernel
/// resolves at a time.
const SPAN_STATE_BYTES: usize = 32;
const BLOCK_STATE_BYTES: usize = 8;
const INFLATE_CHUNK: usize = 4096;

/// A packed buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batch {
    pub is_jpeg: bool,
    pub tiles: u32,
    /// Where the directory starts, and where the buffer ends.
    pub directory: usize,
    pub len: usize,
    /// The scratch memory that decoding any one of its tiles takes.
    pub scratch_bytes: usize,
}

/// The texels of one page, and where they go if they are wanted in linear memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Target {
    corner: [u32; 2],
    size: [u32; 2],
    offset: u32,
    pitch: u32,
}

impl Target {
    /// A region whose first texel goes to `offset`, and whose rows go `pitch` bytes apart.
    pub fn new(region: Region, offset: u32, pitch: u32) -> Self {
        Self { corner: [region.x, region.y], size: [region.width, region.height], offset, pitch }
    }

    /// One for each page of some pieces, in order.
    pub fn all_of(layout: &Layout, pieces: &[Piece]) -> Vec<Self> {
        let size = layout.desc.format.unit_bytes();
        let of_piece = |piece: &Piece| {
            let (region, start) = (piece.region, piece.bytes.start);
            piece
                .parts(layout)
                .map(move |(_, part)| Self {
                    corner: [part.x, part.y],
                    size: [part.width, part.height],
                    offset: (start + region.index_of(part.start()) * size) as u32,
                    pitch: region.width * size as u32,
                })
                .collect::<Vec<_>>()
        };
        pieces.iter().flat_map(of_piece).collect()
    }

    pub fn region(&self) -> Region {
        Region::new(self.corner[0], self.corner[1], self.size[0], self.size[1])
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Directory {
    target_count: u32,
    texel_bytes: u32,
    _padding: [u32; 2],
    targets: [Target; MAX_TARGETS],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TileRecord {
    /// Its bytes.
    offset: u32,
    len: u32,
    /// The texels that it holds, any padding included.
    corner: [u32; 2],
    size: [u32; 2],
    /// For JPEG: where its frame is, and its spans, of which one more follows the last to mark the end.
    frame: u32,
    spans: u32,
    span_count: u32,
    /// For the rest: how many bytes it has once decompressed, and whether it is compressed.
    plain_len: u32,
    is_deflated: u32,
    /// How differences are undone: one of the constants below. `ALONG_ROWS` has `lanes` running sums in
    /// each row, of samples of `sample_bytes`.
    differences: u32,
    lanes: u32,
    sample_bytes: u32,
    is_big_endian: u32,
    /// Byte `k` of the texel at `x, y` is at `y * row_step + x * texel_step + bytes[k]`. If that last
    /// number is negative, its complement is the byte itself.
    row_step: u32,
    texel_step: u32,
    is_remultiplied: u32,
    _padding: [u32; 2],
    bytes: [i32; 16],
}

const ALONG_ROWS: u32 = 1;
const THROUGH_TILE: u32 = 2;

/// A part of a JPEG scan that one thread decodes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Span {
    start: u32,
    /// The number of its restart interval, and of the first span of that.
    interval: u16,
    first: u16,
}

/// A stored tile: its texels within the level, and where its bytes are.
pub(crate) type Coded = (Region, Range<usize>);

/// Whether a batch of `count` tiles could fit in `room` bytes, and each tile in `scratch` bytes, as far as
/// that is known before they are read.
pub(crate) fn may_fit(
    coding: &TileCoding,
    format: Format,
    tile: Extent,
    count: usize,
    [room, scratch]: [u64; 2],
) -> bool {
    let plain = |texel_bytes: u64| tile.texels().saturating_mul(texel_bytes);
    let sample = format.encoding().bytes() as u64;
    match &coding.method {
        &Method::Chunky { samples, is_deflated: false, .. } => {
            let directory = size_of::<Directory>() + count * size_of::<TileRecord>();
            let bytes = plain(u64::from(samples) * sample);
            bytes <= scratch
                && (coding.is_clipped || bytes * count as u64 + directory as u64 <= room)
        }
        &Method::Chunky { samples, .. } => plain(u64::from(samples) * sample) <= scratch / 2,
        Method::Exr(channels) => plain(channels.texel_bytes.into()) <= scratch / 2,
        Method::Jpeg { .. } => plain(1) <= scratch,
    }
}

/// Writes one batch. Each method returns `None` if the batch is not one for a GPU, or does not fit.
pub(crate) struct Packer<'a> {
    coding: &'a TileCoding,
    format: Format,
    tile: Extent,
    out: &'a mut [u8],
    len: usize,
    records: Vec<TileRecord>,
    scratch_bytes: usize,
}

impl<'a> Packer<'a> {
    /// `tile` is the size of the level's stored tiles.
    pub fn new(coding: &'a TileCoding, format: Format, tile: Extent, out: &'a mut [u8]) -> Self {
        Self { coding, format, tile, out, len: 0, records: Vec::new(), scratch_bytes: 0 }
    }

    /// Adds JPEG tiles, whose bytes are in `stored`.
    pub fn add_jpeg(
        &mut self,
        tiles: &[Coded],
        stored: &[u8],
        headers: &mut jpeg::Headers,
    ) -> Option<()> {
        let Method::Jpeg { color, shared_tables } = &self.coding.method else { return None };
        let mut frame_at = None;
        for (region, range) in tiles {
            let data = stored.get(range.clone())?;
            frame_at.take_if(|_| !headers.repeats(data, shared_tables, *color));
            self.add_one_jpeg(*region, (data, shared_tables, *color), headers, &mut frame_at)?;
        }
        Some(())
    }

    /// `frame_at` says where this tile's frame has been written, if it has.
    fn add_one_jpeg(
        &mut self,
        region: Region,
        (data, shared_tables, color): (&[u8], &[u8], JpegColor),
        headers: &mut jpeg::Headers,
        frame_at: &mut Option<u32>,
    ) -> Option<()> {
        let (frame, stuffed) = headers.parse(data, shared_tables, color)?;
        let mut record = self.record(region);
        let channels = if frame.is_grey() { Channels::Grey } else { Channels::Rgba };
        if [frame.width, frame.height] != record.size
            || self.format.channels() != channels
            || self.format.encoding().bytes() != 1
        {
            return None;
        }
        record.frame = frame_at.or_else(|| self.push(bytemuck::bytes_of(frame)))?;
        *frame_at = Some(record.frame);

        let scan = jpeg::unstuff(frame, stuffed, self.out.get_mut(self.len..)?)?;
        let (len, spans) = (*scan.ends.last()?, spans(&scan)?);
        (record.offset, record.len) = (self.len as u32, len as u32);
        self.len += len.next_multiple_of(ALIGNMENT);
        (record.spans, record.span_count) =
            (self.push(bytemuck::cast_slice(&spans))?, spans.len() as u32 - 1);
        let states = (SPAN_STATE_BYTES + size_of::<Span>()) * spans.len()
            + BLOCK_STATE_BYTES * frame.blocks();
        self.keep(record, states + frame.planes_bytes());
        Some(())
    }

    /// Adds tiles of any other kind, whose bytes are in the buffer already.
    pub fn add_in_place(&mut self, tiles: &[Coded]) -> Option<()> {
        for (region, range) in tiles {
            self.out.get(range.clone())?;
            let mut record = self.record(*region);
            (record.offset, record.len) = (range.start as u32, range.len() as u32);
            match &self.coding.method {
                Method::Jpeg { .. } => None,
                &Method::Chunky { samples, is_deflated, predictor, is_big_endian } => {
                    record.is_deflated = is_deflated.into();
                    record.is_remultiplied = self.coding.is_remultiplied.into();
                    record.is_big_endian = (is_big_endian && predictor != Predictor::Float).into();
                    record.lay_out_chunky(self.format, samples, predictor)
                }
                Method::Exr(channels) => record.lay_out_exr(self.format, channels),
            }?;
            let plain_len = record.plain_len as usize;
            if record.is_deflated == 0 && range.len() < plain_len {
                return None;
            }
            self.len = self.len.max(range.end.next_multiple_of(ALIGNMENT));
            self.keep(record, record.is_deflated as usize * (2 * plain_len + INFLATE_CHUNK));
        }
        Some(())
    }

    pub fn finish(mut self, targets: &[Target]) -> Option<Batch> {
        let mut directory = Directory {
            target_count: targets.len() as u32,
            texel_bytes: self.format.block().is_none().then(|| self.format.unit_bytes())? as u32,
            ..Directory::zeroed()
        };
        directory.targets.get_mut(..targets.len())?.copy_from_slice(targets);
        let (directory, records) =
            (self.push(bytemuck::bytes_of(&directory))?, std::mem::take(&mut self.records));
        self.push(bytemuck::cast_slice(&records))?;
        Some(Batch {
            is_jpeg: self.coding.is_jpeg(),
            tiles: records.len() as u32,
            directory: directory as usize,
            len: self.len,
            scratch_bytes: self.scratch_bytes,
        })
    }

    fn record(&self, region: Region) -> TileRecord {
        let size = if self.coding.is_clipped { region.extent() } else { self.tile };
        TileRecord {
            corner: [region.x, region.y],
            size: [size.width, size.height],
            ..TileRecord::zeroed()
        }
    }

    /// A tile's scratch memory holds a copy of its bytes, and then this much for its decoder.
    fn keep(&mut self, record: TileRecord, working_bytes: usize) {
        let bytes = record.len as usize + working_bytes + 2 * OVERRUN;
        self.scratch_bytes = self.scratch_bytes.max(bytes.next_multiple_of(256));
        self.records.push(record);
    }

    /// Appends bytes, and returns where they start.
    fn push(&mut self, bytes: &[u8]) -> Option<u32> {
        let (start, end) = (self.len, self.len + bytes.len().next_multiple_of(ALIGNMENT));
        self.out.get_mut(start..end)?[..bytes.len()].copy_from_slice(bytes);
        self.len = end;
        Some(start as u32)
    }
}

/// Cuts a scan into about as many spans as there are threads. None crosses a restart marker.
fn spans(scan: &jpeg::Scan) -> Option<Vec<Span>> {
    let total = *scan.ends.last()?;
    // Each interval may end in a short span.
    let step = total.div_ceil(THREADS - scan.ends.len().min(THREADS / 2)).max(LEAST_SPAN);
    let (mut spans, mut start) = (Vec::with_capacity(THREADS + 1), 0);
    for (interval, &end) in scan.ends.iter().chain([&(total + 1)]).enumerate() {
        let (interval, first) = (interval.try_into().ok()?, spans.len().try_into().ok()?);
        spans.extend((start..end).step_by(step).map(|start| Span {
            start: start as u32,
            interval,
            first,
        }));
        start = end;
    }
    Some(spans)
}

impl TileRecord {
    fn set_plain_len(&mut self, stored_texel_bytes: u32) -> Option<()> {
        self.row_step = self.size[0].checked_mul(stored_texel_bytes)?;
        self.plain_len = self.row_step.checked_mul(self.size[1]).filter(|&len| len < 1 << 28)?;
        Some(())
    }

    /// Fills in `bytes`, given where byte `b` of each of the first `stored` channels is. A fourth channel
    /// that is not stored is 1.
    fn set_bytes(
        &mut self,
        format: Format,
        stored: usize,
        place: impl Fn(usize, u32) -> u32,
    ) -> Option<()> {
        let (count, encoding) = (format.channels().count(), format.encoding());
        if stored != count && (stored, count) != (3, 4) {
            return None;
        }
        let mut one = [0; 4];
        let linear = if encoding == Encoding::Srgb8 { Encoding::Unorm8 } else { encoding };
        Format::new(Channels::Grey, linear).encode(&[1.0], &mut one);
        for (channel, bytes) in self.bytes.chunks_mut(encoding.bytes()).take(count).enumerate() {
            for (b, byte) in bytes.iter_mut().enumerate() {
                *byte = if channel < stored {
                    place(channel, b as u32) as i32
                } else {
                    !i32::from(one[b])
                };
            }
        }
        Some(())
    }

    fn lay_out_chunky(&mut self, format: Format, samples: u32, predictor: Predictor) -> Option<()> {
        let (size, width) = (format.encoding().bytes() as u32, self.size[0]);
        self.set_plain_len(samples.checked_mul(size)?)?;
        self.differences = if predictor == Predictor::None { 0 } else { ALONG_ROWS };
        self.lanes = samples;
        if predictor == Predictor::Float {
            (self.sample_bytes, self.texel_step) = (1, samples);
            let place = |channel, b| (size - 1 - b) * width * samples + channel as u32;
            return self.set_bytes(format, samples as usize, place);
        }
        (self.sample_bytes, self.texel_step) = (size, samples * size);
        let is_reversed = self.is_big_endian != 0;
        let place = |channel, b| channel as u32 * size + if is_reversed { size - 1 - b } else { b };
        self.set_bytes(format, samples as usize, place)
    }

    fn lay_out_exr(&mut self, format: Format, channels: &ExrChannels) -> Option<()> {
        let (size, width, starts) =
            (format.encoding().bytes() as u32, self.size[0], &channels.starts);
        self.set_plain_len(channels.texel_bytes)?;
        if self.len == self.plain_len {
            self.texel_step = size;
            return self.set_bytes(format, starts.len(), |channel, b| width * starts[channel] + b);
        }
        // All the even bytes come first, and then all the odd ones.
        (self.is_deflated, self.differences) = (1, THROUGH_TILE);
        (self.row_step, self.texel_step) = (self.row_step / 2, size / 2);
        let half = self.plain_len / 2;
        let place = |channel: usize, b| (width * starts[channel] + b) / 2 + b % 2 * half;
        self.set_bytes(format, starts.len(), place)
    }
}
