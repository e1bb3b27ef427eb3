//! The header of a DDS file.

use std::sync::Arc;

use dds::header::{AlphaMode, Dx9PixelFormat, Header, ParseOptions, PixelFormatFlags};
use dds::{DataLayout, Format::*};

use super::Opened;
use super::surfaces::{self, Level, Texels};
use crate::Result;
use crate::source::metadata::{Origin, find_stamp};
use crate::source::{Environment, Input, Metadata};
use crate::texture::{Alpha, Channels, ColorSpace, Encoding, Extent, Format};

/// Where the flags of the pixel format are in the file, and the one that is `DDPF_NORMAL`.
const PIXEL_FORMAT_FLAGS: usize = 80;
const NORMAL_MAP: u32 = 1 << 31;

pub(super) fn open(input: &Arc<Input>) -> Result<Opened> {
    let mut options = ParseOptions::default();
    (options.permissive, options.file_len) = (true, Some(input.len()));
    let start = input.read(0, input.len().min(148))?;
    let header = Header::read(&mut &start[..], &options).map_err(|error| input.error(error))?;
    let refuse = |what: &dyn std::fmt::Debug| {
        input.error(format!(
            "texels of {what:?} cannot be read: convert them to BC or to RGBA, as `texconv` does"
        ))
    };
    let stored = dds::Format::from_header(&header).map_err(|error| refuse(&error))?;
    let is_grey = |format: &Dx9PixelFormat| matches!(format, Dx9PixelFormat::Mask(mask) if mask.flags.contains(PixelFormatFlags::LUMINANCE));
    let texels = match stored {
        R8G8_UNORM if header.dx9().is_some_and(|old| is_grey(&old.pixel_format)) => {
            Texels::direct(Format::new(Channels::GreyAlpha, Encoding::Unorm8))
        }
        _ => Texels::new(stored).ok_or_else(|| refuse(&stored))?,
    };
    let depth = match DataLayout::from_header(&header).map_err(|error| input.error(error))? {
        DataLayout::Texture(_) => 1,
        DataLayout::Volume(volume) => volume.main().depth(),
        DataLayout::TextureArray(array) => u32::try_from(array.len()).unwrap_or(u32::MAX),
    };
    // NVIDIA's tools flag a normal map. Otherwise the old header cannot say, and nearly always holds colour.
    let flags = start
        .get(PIXEL_FORMAT_FLAGS..)
        .and_then(<[u8]>::first_chunk)
        .map(|&word| u32::from_le_bytes(word));
    let is_normal_map =
        stored == BC3_UNORM_NORMAL || flags.is_some_and(|flags| flags & NORMAL_MAP != 0);
    let stated = match () {
        () if header.is_srgb() => Some(ColorSpace::Srgb),
        () => (is_normal_map || header.dx9().is_none()).then_some(ColorSpace::Linear),
    };
    let space = stated.unwrap_or(ColorSpace::Srgb);
    let alpha = match header.alpha_mode() {
        AlphaMode::Premultiplied => Alpha::Premultiplied,
        AlphaMode::Opaque | AlphaMode::Custom => Alpha::Data,
        _ if stored == BC3_UNORM_NORMAL => Alpha::Data,
        _ => Alpha::Straight,
    };
    let extent = Extent { width: header.width(), height: header.height(), depth };
    let desc = surfaces::describe(&texels, extent, header.is_volume(), space, alpha)
        .map_err(|error| input.error(error))?;

    // A volume has each level's slices together, and an array each layer's levels.
    let image = |level| texels.bytes_for(Extent { depth: 1, ..desc.level_extent(level) });
    let count = header.mipmap_count().get().min(256);
    let (chain, mut offset) = ((0..count).map(image).sum(), 4 + header.byte_len() as u64);
    let level = |level| {
        let (stride, len) = if header.is_volume() {
            (image(level), texels.bytes_for(desc.level_extent(level)))
        } else {
            (chain, image(level))
        };
        let start = offset;
        offset = offset.saturating_add(len);
        Level { offset: start, stride, packed: None }
    };
    surfaces::open(
        input,
        desc,
        texels,
        (0..count.min(desc.levels())).map(level).collect(),
        Metadata {
            color_space: stated,
            stored_type: format!("{stored:?}"),
            compression: "none".into(),
            environment: (header.is_cube_map() && desc.is_cube()).then_some(Environment::Cube),
            origin: Origin { stamp: find_stamp(&start), ..Origin::default() },
            ..Metadata::of("DDS")
        },
    )
}
