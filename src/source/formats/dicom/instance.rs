//! One file of a DICOM slide: what its frames are, where each is, and how it is decoded.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::elements::{self, DataSet, IMPLICIT_SYNTAX, UNDEFINED, tag};
use crate::codec::color::{Color, Meaning, Model, Number};
use crate::codec::{Samples, pictures};
use crate::source::formats::needs_feature;
use crate::source::formats::page::Grid;
use crate::source::{Input, Role};
use crate::texture::{Extent, Format, TextureDesc};
use crate::{Result, TileCoding};

const MAX_FRAME_BYTES: u64 = 1 << 30;
/// The tag and the length in front of each fragment of a compressed frame.
const ITEM_HEADER: u64 = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codec {
    None,
    Jpeg,
    #[cfg(feature = "jpeg2000")]
    Jpeg2000,
    #[cfg(feature = "jpeg-xl")]
    JpegXl,
}

impl Codec {
    /// With its name.
    fn of(input: &Input, syntax: &str) -> Result<(Self, &'static str)> {
        let refuse = |name: &str| {
            input.error(format!(
                "DICOM with {name} cannot be read: convert it, as `gdcmconv --raw` does"
            ))
        };
        match syntax.strip_prefix(IMPLICIT_SYNTAX) {
            Some("" | ".1") => Ok((Self::None, "none")),
            Some(".4.50" | ".4.51") => Ok((Self::Jpeg, "JPEG")),
            #[cfg(feature = "jpeg2000")]
            Some(".4.90" | ".4.91") => Ok((Self::Jpeg2000, "JPEG 2000")),
            #[cfg(feature = "jpeg-xl")]
            Some(".4.110" | ".4.112") => Ok((Self::JpegXl, "JPEG XL")),
            Some(end) if [".4.90", ".4.91"].contains(&end) => {
                Err(needs_feature(input, "JPEG 2000", "jpeg2000"))
            }
            Some(end) if [".4.110", ".4.112"].contains(&end) => {
                Err(needs_feature(input, "JPEG XL", "jpeg-xl"))
            }
            Some(".4.57" | ".4.70") => Err(refuse("lossless JPEG")),
            Some(".4.80" | ".4.81") => Err(refuse("JPEG-LS")),
            Some(".4.201" | ".4.202" | ".4.203") => Err(refuse("HTJ2K")),
            Some(".5") => Err(refuse("run-length coding")),
            _ => Err(refuse(&format!("the transfer syntax {syntax}"))),
        }
    }
}

/// Where the compressed frames start, as far as that is known. A file need not have a table of them.
struct Starts {
    known: Vec<u64>,
    /// The fragment at which the search goes on, until it has reached the end.
    next: Option<u64>,
}

pub(super) struct Instance {
    pub input: Arc<Input>,
    pub data: DataSet,
    pub role: Role,
    pub grid: Grid,
    pub frames: u64,
    pub compression: &'static str,
    codec: Codec,
    /// Where the pixel data starts.
    pixels: u64,
    starts: Mutex<Option<Starts>>,
}

pub(super) fn role_of(data: &DataSet) -> Role {
    match data.text(tag::IMAGE_TYPE).split('\\').nth(2).map(str::trim) {
        Some("LABEL") => Role::Label,
        Some("OVERVIEW" | "LOCALIZER") => Role::Macro,
        Some("THUMBNAIL") => Role::Thumbnail,
        _ => Role::Scene,
    }
}

impl Instance {
    /// `None` if it is not a whole-slide image.
    pub fn open(input: &Arc<Input>) -> Result<Option<Self>> {
        let elements::Parsed { data, pixels } = elements::parse(input, tag::PIXEL_DATA)?;
        let size = |columns, rows| Some(Extent::new(data.integer(columns)?, data.integer(rows)?));
        let (Some(extent), Some(chunk), Some((pixels, len))) =
            (size(tag::TOTAL_COLUMNS, tag::TOTAL_ROWS), size(tag::COLUMNS, tag::ROWS), pixels)
        else {
            return Ok(None);
        };
        TextureDesc::new(extent.width, extent.height, Format::RGBA8)
            .validate()
            .map_err(|error| input.error(error))?;
        let (codec, compression) = Codec::of(input, data.text(tag::TRANSFER_SYNTAX))?;
        let (count, bits) = (
            data.integer(tag::SAMPLES_PER_PIXEL).unwrap_or(1),
            data.integer(tag::BITS_ALLOCATED).unwrap_or(0),
        );
        let photometric = data.text(tag::PHOTOMETRIC);
        let is_known = match (photometric, count) {
            ("MONOCHROME1" | "MONOCHROME2", 1) | ("RGB" | "YBR_FULL", 3) => true,
            ("YBR_FULL_422" | "YBR_ICT" | "YBR_RCT" | "XYB", 3) => codec != Codec::None,
            _ => false,
        };
        let is_signed = data.integer(tag::PIXEL_REPRESENTATION) == Some(1);
        if !is_known
            || !(bits == 8 || (bits == 16 && codec != Codec::Jpeg))
            || (is_signed && codec != Codec::None)
        {
            return Err(input.error(format!(
                "DICOM of {photometric} in {count} such samples of {bits} bits cannot be read"
            )));
        }
        let bytes = chunk.texels().saturating_mul(u64::from(count * bits / 8));
        if !(1..=MAX_FRAME_BYTES).contains(&bytes) || (len == UNDEFINED) == (codec == Codec::None) {
            return Err(input.error(format!(
                "its frames of {chunk} are empty, over 1 GiB, or not compressed as it says"
            )));
        }
        input.check_expansion(bytes)?;
        let is_rgba = codec == Codec::Jpeg && photometric.starts_with("YBR");
        let is_planar = codec == Codec::None && count > 1 && data.integer(tag::PLANAR) == Some(1);
        let samples = Samples {
            count: if is_rgba { 4 } else { count as usize },
            bits: bits as usize,
            is_planar,
            is_rgba,
        };
        let role = role_of(&data);
        let (frames, grid) =
            (data.decimal(tag::FRAMES, 0).unwrap_or(1.0) as u64, Grid { extent, chunk, samples });
        Ok(Some(Self {
            input: input.clone(),
            data,
            role,
            grid,
            frames,
            compression,
            codec,
            pixels,
            starts: Mutex::default(),
        }))
    }

    pub fn color(&self, has_gaps: bool) -> Color {
        let (samples, is_signed) =
            (self.grid.samples, self.data.integer(tag::PIXEL_REPRESENTATION) == Some(1));
        let (half, white) = ((1 << (samples.bits - 1)) as f32, ((1 << samples.bits) - 1) as f32);
        let full = half + white / 255.0 * 127.0;
        let model = match self.data.text(tag::PHOTOMETRIC) {
            "MONOCHROME1" => Model::Inverted,
            // The other kinds of luma and chroma are undone by their codecs.
            "YBR_FULL" | "YBR_FULL_422" if !samples.is_rgba => {
                Model::YCbCr([0.299, 0.587, 0.114], [0.0, white, half, full, half, full])
            }
            _ => Model::Plain,
        };
        let plain =
            Meaning::plain(&samples, if is_signed { Number::Signed } else { Number::Unsigned });
        Color::new(&samples, Meaning { model, is_masked: has_gaps, ..plain })
    }

    /// A measure of its texels, in millimetres.
    pub fn measure(&self, tag: u32, index: usize) -> Option<f64> {
        self.data.item(tag::SHARED_GROUPS)?.item(tag::PIXEL_MEASURES)?.decimal(tag, index)
    }

    /// Whether two files show the same part of the glass, as far as they say. The origins of one pyramid's levels
    /// can differ a little, and each of its optical paths and focal planes can have a UID of its own.
    pub fn is_of_same_region(&self, other: &Self) -> bool {
        let offset = |own: &Self, tag| own.data.item(tag::ORIGIN)?.decimal(tag, 0);
        let side = f64::from(self.grid.extent.width.min(self.grid.extent.height));
        let is_apart = |tag| {
            Some(
                (offset(self, tag)? - offset(other, tag)?).abs()
                    > 0.1 * side * self.measure(tag::PIXEL_SPACING, 0)?,
            )
        };
        let plane = |own: &Self| {
            let path = own.data.item(tag::OPTICAL_PATHS);
            (
                path.map(|path| path.text(tag::OPTICAL_PATH_IDENTIFIER).to_string()),
                offset(own, tag::Z_OFFSET),
            )
        };
        let uids = [self, other].map(|own| own.data.text(tag::PYRAMID_UID));
        match uids {
            ["", _] | [_, ""] => {}
            [own, others] if own == others => return true,
            _ if plane(self) == plane(other) => return false,
            _ => {}
        }
        ![tag::X_OFFSET, tag::Y_OFFSET].map(is_apart).contains(&Some(true))
    }

    /// Whether the frames of two files can be tiles of one level.
    pub fn is_like(&self, other: &Self) -> bool {
        let traits = |own: &Self| {
            (
                own.grid.extent,
                own.grid.chunk,
                own.grid.samples.bits,
                own.grid.samples.is_planar,
                own.codec,
            )
        };
        traits(self) == traits(other)
            && self.is_of_same_region(other)
            && self.data.text(tag::PHOTOMETRIC) == other.data.text(tag::PHOTOMETRIC)
    }

    pub fn coding(&self) -> Option<TileCoding> {
        match self.codec {
            Codec::None if !self.grid.samples.is_planar => {
                Some(TileCoding::uncompressed(self.grid.samples.count as u32))
            }
            Codec::Jpeg => Some(TileCoding::jpeg(self.grid.samples.jpeg_color()?, &[])),
            _ => None,
        }
    }

    fn frame_bytes(&self) -> u64 {
        self.grid.chunk.texels() * (self.grid.samples.count * self.grid.samples.bits / 8) as u64
    }

    /// The length of the item at `offset`, or `None` at the end of the pixel data.
    fn item_at(&self, offset: u64) -> Result<Option<u64>> {
        let mut header = [[0; 4]; 2];
        self.input.read_into(offset, header.as_flattened_mut())?;
        let [tag, len] = header.map(u32::from_le_bytes);
        Ok((tag.rotate_left(16) == tag::ITEM).then_some(len.into()))
    }

    fn read_table(&self) -> Result<Starts> {
        let len = self
            .item_at(self.pixels)?
            .ok_or_else(|| self.input.error("its pixel data is damaged"))?;
        let (first, extended) =
            (self.pixels + ITEM_HEADER + len, self.data.bytes(tag::EXTENDED_OFFSETS));
        let offsets: Vec<u64> = match extended.len() as u64 / 8 == self.frames {
            true => {
                extended.as_chunks().0.iter().map(|&offset| u64::from_le_bytes(offset)).collect()
            }
            false => self
                .input
                .read(self.pixels + ITEM_HEADER, len)?
                .as_chunks()
                .0
                .iter()
                .map(|&offset| u32::from_le_bytes(offset).into())
                .collect(),
        };
        // Some writers let the offsets wrap around past 4 GiB.
        let is_sound = offsets.len() as u64 == self.frames && offsets.is_sorted();
        let known: Vec<_> = offsets
            .into_iter()
            .filter(|_| is_sound)
            .map(|offset| first.saturating_add(offset))
            .collect();
        let after_last = known.last().map(|&last| {
            Ok::<_, crate::Error>(last + ITEM_HEADER + self.item_at(last)?.unwrap_or(0))
        });
        // A truncated file still has its earlier frames.
        Ok(Starts { next: after_last.unwrap_or(Ok(first)).ok(), known })
    }

    /// Where a frame is. A compressed one is one or more items.
    pub fn range(&self, frame: u64) -> Result<Range<u64>> {
        if self.codec == Codec::None {
            let start = self.pixels.saturating_add(frame.saturating_mul(self.frame_bytes()));
            return Ok(start..start.saturating_add(self.frame_bytes()));
        }
        let mut starts = self.starts.lock();
        let Starts { known, next } = match &mut *starts {
            Some(starts) => starts,
            none => none.insert(crate::source::io::unless_interrupted(|| self.read_table())??),
        };
        while let Some(offset) = next.filter(|_| known.len() as u64 <= frame + 1) {
            let len = self.item_at(offset)?;
            let magic = self.input.read(offset + ITEM_HEADER, len.unwrap_or(0).min(4))?;
            let starts_frame = matches!(
                magic[..],
                [0xff, 0xd8, 0xff, _]
                    | [0xff, 0x4f, 0xff, 0x51]
                    | [0xff, 0x0a, ..]
                    | [0, 0, 0, 0x0c]
            );
            known.extend(
                (len.is_none() || (starts_frame && (known.len() as u64) < self.frames))
                    .then_some(offset),
            );
            *next = len.map(|len| offset + ITEM_HEADER + len);
        }
        match known.get(frame as usize..) {
            Some(&[start, end, ..]) => Ok(start..end),
            _ => Err(self.input.error(format!("truncated: it has no frame {}", frame + 1))),
        }
    }

    /// A frame's bytes, as its codec takes them.
    pub fn read_coded(&self, frame: u64) -> Result<Vec<u8>> {
        let (range, damaged) =
            (self.range(frame)?, || self.input.error(format!("frame {} is damaged", frame + 1)));
        let len = range
            .end
            .checked_sub(range.start)
            .filter(|&len| len <= 4 * self.frame_bytes() + (1 << 20));
        let bytes = self.input.read(range.start, len.ok_or_else(damaged)?)?;
        if self.codec == Codec::None {
            return Ok(bytes);
        }
        let (mut joined, mut rest) = (Vec::with_capacity(bytes.len()), &bytes[..]);
        while let Some((&[.., a, b, c, d], after)) = rest.split_first_chunk::<8>() {
            let fragment;
            (fragment, rest) = after
                .split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)
                .ok_or_else(damaged)?;
            joined.extend_from_slice(fragment);
        }
        Ok(joined)
    }

    /// Decodes one plane of the samples of a frame.
    pub fn read(&self, frame: u64, plane: usize, out: &mut [u8]) -> Result<()> {
        if self.codec == Codec::None {
            return self.input.read_into(
                self.range(frame)?.start.saturating_add((plane * out.len()) as u64),
                out,
            );
        }
        let (data, Grid { chunk, samples, .. }) = (self.read_coded(frame)?, self.grid);
        let written = match self.codec {
            #[cfg(feature = "jpeg2000")]
            Codec::Jpeg2000 => pictures::jpeg_2000(&data, chunk, &samples, out),
            #[cfg(feature = "jpeg-xl")]
            Codec::JpegXl => crate::codec::jpeg_xl::decode(&data, chunk, &samples, false, out),
            Codec::Jpeg | Codec::None => pictures::jpeg(&data, &[], chunk, &samples, out),
        };
        let whole = written
            .and_then(|len| if len == out.len() { Ok(()) } else { Err("it is too short".into()) });
        whole
            .map_err(|reason| self.input.error(format!("frame {} is damaged: {reason}", frame + 1)))
    }
}
