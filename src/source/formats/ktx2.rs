//! The header of a KTX2 file.

use std::sync::Arc;

use image::metadata::Orientation;
use ktx2::{Format as Vk, Header, KeyValueDataIterator, LevelIndex, SupercompressionScheme};

use super::Opened;
use super::surfaces::{self, Inflate, Level, Texels};
use crate::Result;
use crate::codec::streams;
use crate::source::metadata::find_stamp;
use crate::source::{Environment, Input, Metadata, OpenOptions};
use crate::texture::{Alpha, Block, Channels, ColorSpace, Extent, Format};

const WAY_OUT: &str = "transcode it to BC or to four channels, as `ktx transcode` does";
const MAX_KEY_BYTES: u32 = 1 << 20;

fn texels(format: Vk) -> Option<Texels> {
    use dds::Format::*;
    Texels::new(match format {
        Vk::BC1_RGB_UNORM_BLOCK | Vk::BC1_RGB_SRGB_BLOCK => {
            return Some(Texels::direct(Format::compressed(Block::Bc1Opaque)));
        }
        Vk::BC1_RGBA_UNORM_BLOCK | Vk::BC1_RGBA_SRGB_BLOCK => BC1_UNORM,
        Vk::BC2_UNORM_BLOCK | Vk::BC2_SRGB_BLOCK => BC2_UNORM,
        Vk::BC3_UNORM_BLOCK | Vk::BC3_SRGB_BLOCK => BC3_UNORM,
        Vk::BC4_UNORM_BLOCK => BC4_UNORM,
        Vk::BC4_SNORM_BLOCK => BC4_SNORM,
        Vk::BC5_UNORM_BLOCK => BC5_UNORM,
        Vk::BC5_SNORM_BLOCK => BC5_SNORM,
        Vk::BC6H_UFLOAT_BLOCK => BC6H_UF16,
        Vk::BC6H_SFLOAT_BLOCK => BC6H_SF16,
        Vk::BC7_UNORM_BLOCK | Vk::BC7_SRGB_BLOCK => BC7_UNORM,
        Vk::R8_UNORM | Vk::R8_SRGB | Vk::R8_UINT => R8_UNORM,
        Vk::R8_SNORM => R8_SNORM,
        Vk::R8G8_UNORM | Vk::R8G8_SRGB => R8G8_UNORM,
        Vk::R8G8_SNORM => R8G8_SNORM,
        Vk::R8G8B8_UNORM | Vk::R8G8B8_SRGB => R8G8B8_UNORM,
        Vk::B8G8R8_UNORM | Vk::B8G8R8_SRGB => B8G8R8_UNORM,
        Vk::R8G8B8A8_UNORM | Vk::R8G8B8A8_SRGB => R8G8B8A8_UNORM,
        Vk::R8G8B8A8_SNORM => R8G8B8A8_SNORM,
        Vk::B8G8R8A8_UNORM | Vk::B8G8R8A8_SRGB => B8G8R8A8_UNORM,
        Vk::R5G6B5_UNORM_PACK16 => B5G6R5_UNORM,
        Vk::A1R5G5B5_UNORM_PACK16 => B5G5R5A1_UNORM,
        Vk::R4G4B4A4_UNORM_PACK16 => A4B4G4R4_UNORM,
        Vk::A2B10G10R10_UNORM_PACK32 => R10G10B10A2_UNORM,
        Vk::R16_UNORM | Vk::R16_UINT => R16_UNORM,
        Vk::R16_SNORM => R16_SNORM,
        Vk::R16_SFLOAT => R16_FLOAT,
        Vk::R16G16_UNORM => R16G16_UNORM,
        Vk::R16G16_SNORM => R16G16_SNORM,
        Vk::R16G16_SFLOAT => R16G16_FLOAT,
        Vk::R16G16B16A16_UNORM => R16G16B16A16_UNORM,
        Vk::R16G16B16A16_SNORM => R16G16B16A16_SNORM,
        Vk::R16G16B16A16_SFLOAT => R16G16B16A16_FLOAT,
        Vk::R32_SFLOAT => R32_FLOAT,
        Vk::R32G32_SFLOAT => R32G32_FLOAT,
        Vk::R32G32B32_SFLOAT => R32G32B32_FLOAT,
        Vk::R32G32B32A32_SFLOAT => R32G32B32A32_FLOAT,
        Vk::B10G11R11_UFLOAT_PACK32 => R11G11B10_FLOAT,
        Vk::E5B9G9R9_UFLOAT_PACK32 => R9G9B9E5_SHAREDEXP,
        _ => return None,
    })
}

/// Of the formats that [`texels`] knows.
fn is_srgb(format: Vk) -> bool {
    matches!(
        format,
        Vk::BC1_RGB_SRGB_BLOCK
            | Vk::BC1_RGBA_SRGB_BLOCK
            | Vk::BC2_SRGB_BLOCK
            | Vk::BC3_SRGB_BLOCK
            | Vk::BC7_SRGB_BLOCK
            | Vk::R8_SRGB
            | Vk::R8G8_SRGB
            | Vk::R8G8B8_SRGB
            | Vk::B8G8R8_SRGB
            | Vk::R8G8B8A8_SRGB
            | Vk::B8G8R8A8_SRGB
    )
}

pub(super) fn open(input: &Arc<Input>, options: &OpenOptions) -> Result<Opened> {
    let mut bytes = [0; Header::LENGTH];
    input.read_into(0, &mut bytes[..12])?;
    if bytes.starts_with(b"\xabKTX 11") {
        return Err(input.error("KTX 1 cannot be read: convert it, as `ktx2ktx2` does"));
    }
    input.read_into(0, &mut bytes)?;
    let header = Header::from_bytes(&bytes).map_err(|error| input.error(error))?;
    let keys = input.read(
        header.index.kvd_byte_offset.into(),
        header.index.kvd_byte_length.min(MAX_KEY_BYTES).into(),
    )?;
    let value = |wanted: &str| {
        let (_, value) = KeyValueDataIterator::new(&keys).find(|(key, _)| *key == wanted)?;
        Some(value.strip_suffix(b"\0").unwrap_or(value))
    };
    let swizzle = value("KTXswizzle").filter(|_| !options.is_as_stored);
    let descriptor = Descriptor::read(input, &header)?;
    let space = if descriptor.is_srgb || header.format.is_some_and(is_srgb) {
        ColorSpace::Srgb
    } else {
        ColorSpace::Linear
    };
    let mut opened = match header.format {
        Some(vk) => open_surfaces(
            input,
            &header,
            texels_through(input, vk, swizzle, options)?,
            space,
            descriptor.alpha,
        )?,
        None if !matches!(
            swizzle,
            None | Some(b"rgba" | b"rgb1" | b"rrr1" | b"rrrg" | b"rg01" | b"ra01" | b"r001")
        ) =>
        {
            return Err(unknown_swizzle(input, swizzle.unwrap_or_default()));
        }
        #[cfg(feature = "basis")]
        None => super::basis::open(
            input,
            &header,
            space,
            descriptor.alpha,
            descriptor.has_green_in_alpha || swizzle == Some(b"ra01"),
        )?,
        #[cfg(not(feature = "basis"))]
        None => return Err(super::needs_feature(input, "Basis Universal", "basis")),
    };
    opened.metadata.color_space = Some(space);
    opened.metadata.environment = (header.face_count == 6).then_some(Environment::Cube);
    opened.metadata.origin.stamp = value("miptail").and_then(find_stamp);
    opened.orientation = match value("KTXorientation").and_then(|axes| axes.first_chunk()) {
        Some(b"ru") => Orientation::FlipVertical,
        Some(b"ld") => Orientation::FlipHorizontal,
        Some(b"lu") => Orientation::Rotate180,
        _ => Orientation::NoTransforms,
    };
    Ok(opened)
}

/// What the Data Format Descriptor adds to the format.
struct Descriptor {
    is_srgb: bool,
    alpha: Alpha,
    /// Basis Universal keeps a second channel of data there.
    #[cfg_attr(not(feature = "basis"), expect(dead_code))]
    has_green_in_alpha: bool,
}

impl Descriptor {
    fn read(input: &Input, header: &Header) -> Result<Self> {
        const SRGB_TRANSFER: u8 = 2;
        const ETC1S: u8 = 163;
        const UASTC: u8 = 166;
        // Its basic block, with two samples.
        let mut bytes = [0; 60];
        input.read_into(
            header.index.dfd_byte_offset.into(),
            &mut bytes[..header.index.dfd_byte_length.min(60) as usize],
        )?;
        let (model, transfer, flags, channels) =
            (bytes[12], bytes[14], bytes[15], [bytes[31] & 15, bytes[47] & 15]);
        Ok(Self {
            is_srgb: transfer == SRGB_TRANSFER,
            alpha: if flags & 1 == 1 { Alpha::Premultiplied } else { Alpha::Straight },
            has_green_in_alpha: matches!((model, channels), (ETC1S, [3, 4]) | (UASTC, [5, _])),
        })
    }
}

fn unknown_swizzle(input: &Input, swizzle: &[u8]) -> crate::Error {
    input.error(format!(
        "the swizzle {} cannot be followed: open it as stored",
        swizzle.escape_ascii()
    ))
}

fn texels_through(
    input: &Input,
    vk: Vk,
    swizzle: Option<&[u8]>,
    options: &OpenOptions,
) -> Result<Texels> {
    let texels = texels(vk)
        .ok_or_else(|| input.error(format!("texels of {vk:?} cannot be read: {WAY_OUT}")))?;
    let texels = match (swizzle, texels.format.channels()) {
        (Some(b"rrrg"), Channels::Rg)
            if matches!(vk, Vk::R8G8_UNORM | Vk::R8G8_SRGB | Vk::R16G16_UNORM) =>
        {
            Texels::direct(Format::new(Channels::GreyAlpha, texels.format.encoding()))
        }
        (None | Some(b"rgba"), _)
        | (Some(b"rrr1" | b"r001"), Channels::Grey)
        | (Some(b"rg01"), Channels::Rg) => texels,
        (Some(b"rgb1"), _) if !texels.has_alpha => texels,
        (Some(other), _) => return Err(unknown_swizzle(input, other)),
    };
    if vk == Vk::R8G8_SRGB && texels.format.channels() == Channels::Rg && !options.is_as_stored {
        return Err(input.error(format!("two channels of sRGB colour cannot be read: {WAY_OUT}")));
    }
    Ok(texels)
}

fn open_surfaces(
    input: &Arc<Input>,
    header: &Header,
    texels: Texels,
    space: ColorSpace,
    alpha: Alpha,
) -> Result<Opened> {
    let (inflate, compression): (Option<Inflate>, _) = match header.supercompression_scheme {
        None => (None, "none"),
        Some(SupercompressionScheme::Zstandard) => (Some(streams::unzstd), "zstd"),
        Some(SupercompressionScheme::ZLIB) => (Some(streams::unzlib), "deflate"),
        Some(other) => {
            return Err(
                input.error(format!("supercompression {other:?} cannot be read: {WAY_OUT}"))
            );
        }
    };
    let (layers, is_volume) =
        (header.layer_count.max(1).saturating_mul(header.face_count), header.pixel_depth > 1);
    if is_volume && layers > 1 {
        return Err(input.error("an array of volumes cannot be read: give each volume a file"));
    }
    let extent = Extent {
        width: header.pixel_width,
        height: header.pixel_height.max(1),
        depth: layers.max(header.pixel_depth),
    };
    let desc = surfaces::describe(&texels, extent, is_volume, space, alpha)
        .map_err(|error| input.error(error))?;

    let index = input.read(
        Header::LENGTH as u64,
        u64::from(header.level_count.clamp(1, desc.levels())) * LevelIndex::LENGTH as u64,
    )?;
    let mut levels = Vec::new();
    for (level, entry) in (0..).zip(index.as_chunks().0.iter().map(LevelIndex::from_bytes)) {
        let extent = desc.level_extent(level);
        let (needed, claimed) = (
            texels.bytes_for(extent),
            if inflate.is_some() { entry.uncompressed_byte_length } else { entry.byte_length },
        );
        if claimed != needed {
            return Err(
                input.error(format!("level {level} claims {claimed} bytes, but takes {needed}"))
            );
        }
        let packed = inflate.map(|inflate| (entry.byte_length, inflate));
        levels.push(Level {
            offset: entry.byte_offset,
            stride: needed / u64::from(extent.depth),
            packed,
        });
    }
    let stored_type = header.format.map(|vk| format!("{vk:?}")).unwrap_or_default();
    surfaces::open(
        input,
        desc,
        texels,
        levels,
        Metadata { stored_type, compression: compression.into(), ..Metadata::of("KTX2") },
    )
}
