//! The descriptors of a texture object, to and from the driver's.

use std::ops::Range;

use cudarc::driver::sys::{self, CUaddress_mode::*, CUfilter_mode::*, CUresourceViewFormat::*};

use crate::error::require;
use crate::texture::{
    Address, Block, Channels, Encoding, Filter, Format, Sampler, Shape, TextureDesc,
};
use crate::{Error, Result};

const ADDRESSES: [(Address, sys::CUaddress_mode); 4] = [
    (Address::Wrap, CU_TR_ADDRESS_MODE_WRAP),
    (Address::Clamp, CU_TR_ADDRESS_MODE_CLAMP),
    (Address::Mirror, CU_TR_ADDRESS_MODE_MIRROR),
    (Address::Border, CU_TR_ADDRESS_MODE_BORDER),
];

/// For one, two and four channels.
const VIEW_FORMATS: [(Encoding, [sys::CUresourceViewFormat; 3]); 4] = [
    (
        Encoding::Unorm8,
        [CU_RES_VIEW_FORMAT_UINT_1X8, CU_RES_VIEW_FORMAT_UINT_2X8, CU_RES_VIEW_FORMAT_UINT_4X8],
    ),
    (
        Encoding::Unorm16,
        [CU_RES_VIEW_FORMAT_UINT_1X16, CU_RES_VIEW_FORMAT_UINT_2X16, CU_RES_VIEW_FORMAT_UINT_4X16],
    ),
    (
        Encoding::F16,
        [
            CU_RES_VIEW_FORMAT_FLOAT_1X16,
            CU_RES_VIEW_FORMAT_FLOAT_2X16,
            CU_RES_VIEW_FORMAT_FLOAT_4X16,
        ],
    ),
    (
        Encoding::F32,
        [
            CU_RES_VIEW_FORMAT_FLOAT_1X32,
            CU_RES_VIEW_FORMAT_FLOAT_2X32,
            CU_RES_VIEW_FORMAT_FLOAT_4X32,
        ],
    ),
];

/// A kind of block as an array's format and as a view's. sRGB is a matter of sampling.
pub(super) fn block_formats(block: Block) -> (sys::CUarray_format, sys::CUresourceViewFormat) {
    use sys::CUarray_format::*;
    match block {
        // The hardware has one BC1. The sampler supplies the opaque kind's alpha.
        Block::Bc1 | Block::Bc1Opaque => (CU_AD_FORMAT_BC1_UNORM, CU_RES_VIEW_FORMAT_UNSIGNED_BC1),
        Block::Bc2 => (CU_AD_FORMAT_BC2_UNORM, CU_RES_VIEW_FORMAT_UNSIGNED_BC2),
        Block::Bc3 => (CU_AD_FORMAT_BC3_UNORM, CU_RES_VIEW_FORMAT_UNSIGNED_BC3),
        Block::Bc4 => (CU_AD_FORMAT_BC4_UNORM, CU_RES_VIEW_FORMAT_UNSIGNED_BC4),
        Block::Bc4Signed => (CU_AD_FORMAT_BC4_SNORM, CU_RES_VIEW_FORMAT_SIGNED_BC4),
        Block::Bc5 => (CU_AD_FORMAT_BC5_UNORM, CU_RES_VIEW_FORMAT_UNSIGNED_BC5),
        Block::Bc5Signed => (CU_AD_FORMAT_BC5_SNORM, CU_RES_VIEW_FORMAT_SIGNED_BC5),
        Block::Bc6h => (CU_AD_FORMAT_BC6H_UF16, CU_RES_VIEW_FORMAT_UNSIGNED_BC6H),
        Block::Bc6hSigned => (CU_AD_FORMAT_BC6H_SF16, CU_RES_VIEW_FORMAT_SIGNED_BC6H),
        Block::Bc7 => (CU_AD_FORMAT_BC7_UNORM, CU_RES_VIEW_FORMAT_UNSIGNED_BC7),
    }
}

/// What the driver knows of one, two and four channels.
pub(super) const CHANNELS: [Channels; 3] = [Channels::Grey, Channels::Rg, Channels::Rgba];

/// What a kernel gets from an integer format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadMode {
    /// Floats from 0 to 1.
    Normalized,
    /// The integers, which cannot be filtered.
    Integer,
}

/// How a texture object samples. Coordinates always run from 0 to 1, as mipmapped arrays require.
///
/// The default is the nearest texel of the nearest level, clamped, as a float, and as stored.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// What lies outside, on each axis.
    pub address: [Address; 3],
    /// Whether texels are blended within a level.
    pub blend_texels: bool,
    /// Whether levels are blended.
    pub blend_levels: bool,
    /// What a kernel gets from an integer format.
    pub read_mode: ReadMode,
    /// Whether 8-bit colour is decoded from sRGB.
    pub srgb: bool,
    /// The stored channels of [`Address::Border`].
    pub border: [f32; 4],
    /// From 1 to 16.
    pub anisotropy: u32,
    /// Added to every sample's level.
    pub level_bias: f32,
    /// The finest level sampled.
    pub min_level: f32,
    /// The coarsest level sampled.
    pub max_level: f32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            address: [Address::Clamp; 3],
            blend_texels: false,
            blend_levels: false,
            read_mode: ReadMode::Normalized,
            srgb: false,
            border: [0.0; 4],
            anisotropy: 1,
            level_bias: 0.0,
            min_level: 0.0,
            max_level: 15.0,
        }
    }
}

impl Sampling {
    /// What a streamer uses for a texture of this format and sampler.
    pub fn like(sampler: &Sampler, format: Format) -> Self {
        Self {
            address: sampler.address,
            blend_texels: sampler.filter != Filter::Point,
            blend_levels: sampler.filter == Filter::Trilinear,
            srgb: sampler.view(format).encoding() == Encoding::Srgb8,
            border: sampler.border_texel(format),
            anisotropy: sampler.anisotropy,
            ..Self::default()
        }
    }

    /// Checks that texels of this format can be sampled so.
    pub fn validate(&self, format: Format) -> Result<()> {
        let Self { anisotropy, level_bias, min_level, max_level, .. } = *self;
        require!((1..=16).contains(&anisotropy), "the anisotropy is {anisotropy}, not 1 to 16");
        require!(level_bias.is_finite(), "the level bias is {level_bias}");
        require!(
            0.0 <= min_level && min_level <= max_level,
            "levels cannot be clamped from {min_level} to {max_level}"
        );
        require!(
            !self.srgb || format.encoding().bytes() == 1,
            "only 8-bit texels can be decoded from sRGB, not {format}"
        );
        if self.read_mode == ReadMode::Integer {
            let is_float = matches!(format.encoding(), Encoding::F16 | Encoding::F32);
            require!(
                !is_float && format.block().is_none(),
                "{format} texels cannot be read as integers"
            );
            require!(
                !(self.blend_texels || self.blend_levels || self.srgb),
                "texels read as integers cannot be blended or decoded from sRGB"
            );
        }
        Ok(())
    }

    pub(crate) fn to_raw(self) -> sys::CUDA_TEXTURE_DESC {
        let filter =
            |blends| if blends { CU_TR_FILTER_MODE_LINEAR } else { CU_TR_FILTER_MODE_POINT };
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        sys::CUDA_TEXTURE_DESC {
            addressMode: self.address.map(|address| ADDRESSES[address as usize].1),
            filterMode: filter(self.blend_texels),
            flags: sys::CU_TRSF_NORMALIZED_COORDINATES
                | sys::CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION
                | flag(self.srgb, sys::CU_TRSF_SRGB)
                | flag(self.read_mode == ReadMode::Integer, sys::CU_TRSF_READ_AS_INTEGER),
            maxAnisotropy: self.anisotropy,
            mipmapFilterMode: filter(self.blend_levels),
            mipmapLevelBias: self.level_bias,
            minMipmapLevelClamp: self.min_level,
            maxMipmapLevelClamp: self.max_level,
            borderColor: self.border,
            reserved: [0; 12],
        }
    }

    pub(super) fn from_raw(raw: &sys::CUDA_TEXTURE_DESC) -> Self {
        let is_integer = raw.flags & sys::CU_TRSF_READ_AS_INTEGER != 0;
        Self {
            address: raw.addressMode.map(|mode| ADDRESSES[mode as usize].0),
            blend_texels: raw.filterMode == CU_TR_FILTER_MODE_LINEAR,
            blend_levels: raw.mipmapFilterMode == CU_TR_FILTER_MODE_LINEAR,
            read_mode: if is_integer { ReadMode::Integer } else { ReadMode::Normalized },
            srgb: raw.flags & sys::CU_TRSF_SRGB != 0,
            border: raw.borderColor,
            anisotropy: raw.maxAnisotropy,
            level_bias: raw.mipmapLevelBias,
            min_level: raw.minMipmapLevelClamp,
            max_level: raw.maxMipmapLevelClamp,
        }
    }
}

/// Some of an array's levels and layers, perhaps as another format of the same size.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct View {
    /// Only its number of channels and their type count.
    pub format: Format,
    /// The first becomes level 0.
    pub levels: Range<u32>,
    /// The first becomes layer 0. It is `0..1` unless the array is layered.
    pub layers: Range<u32>,
}

impl View {
    /// All of an array, as it is.
    pub fn whole(desc: &TextureDesc) -> Self {
        let layers = if desc.shape == Shape::Layered { desc.extent.depth } else { 1 };
        Self { format: desc.format, levels: 0..desc.levels(), layers: 0..layers }
    }

    /// Checks that an array has such a view.
    pub fn validate(&self, desc: &TextureDesc) -> Result<()> {
        let whole = Self::whole(desc);
        for (what, part, all) in
            [("levels", &self.levels, whole.levels), ("layers", &self.layers, whole.layers)]
        {
            require!(
                !part.is_empty() && part.end <= all.end,
                "a view of {what} {part:?} is empty or not within {all:?}"
            );
        }
        let (from, to) = (desc.format, self.format);
        require!(
            from.unit_bytes() == to.unit_bytes() && from.block() == to.block(),
            "{from} cannot be viewed as {to}, which has another size or compression"
        );
        Ok(())
    }

    pub(crate) fn to_raw(&self, desc: &TextureDesc) -> sys::CUDA_RESOURCE_VIEW_DESC {
        // sRGB is a matter of sampling, so it shares the first row.
        let row = VIEW_FORMATS
            .iter()
            .find(|row| row.0 == self.format.encoding())
            .unwrap_or(&VIEW_FORMATS[0]);
        sys::CUDA_RESOURCE_VIEW_DESC {
            format: self
                .format
                .block()
                .map_or(row.1[self.format.channels().count() / 2], |block| block_formats(block).1),
            width: desc.extent.width as usize,
            height: desc.extent.height as usize,
            depth: if desc.shape == Shape::Flat { 0 } else { desc.extent.depth as usize },
            firstMipmapLevel: self.levels.start,
            lastMipmapLevel: self.levels.end - 1,
            firstLayer: self.layers.start,
            lastLayer: self.layers.end - 1,
            reserved: [0; 16],
        }
    }

    pub(super) fn from_raw(raw: &sys::CUDA_RESOURCE_VIEW_DESC) -> Result<Self> {
        let format = VIEW_FORMATS.iter().find_map(|(encoding, formats)| {
            Some(Format::new(
                CHANNELS[formats.iter().position(|&format| format == raw.format)?],
                *encoding,
            ))
        });
        let block = Block::ALL.into_iter().find(|&block| block_formats(block).1 == raw.format);
        let compressed = block.map(Format::compressed);
        Ok(Self {
            format: format.or(compressed).ok_or_else(|| {
                Error::Unsupported(format!("the view's format is {:?}", raw.format))
            })?,
            levels: raw.firstMipmapLevel..raw.lastMipmapLevel + 1,
            layers: raw.firstLayer..raw.lastLayer + 1,
        })
    }
}
