//! How a slab holds each of our formats, on a device with or without the optional features.
//!
//! Every slab must be filterable, since any binding may hold any of them. So texels that the device
//! cannot filter are kept as plain bytes, which shaders put together again.

use wgpu::TextureFormat::{self, *};

use super::{PAGES_ACROSS, PAGES_DOWN};
use crate::texture::{Block, Encoding, Format, Layout, PageClass, Sampler, TextureDesc};

/// What a shader must do to the texels that it loads.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Coding {
    /// Nothing, so the hardware can filter them.
    Native,
    /// Decode the first channel. No device has an sRGB format of one or two channels.
    GreySrgb,
    /// Undo the hardware's decoding, for a raw sampler.
    RawSrgb,
    Unorm16Bytes,
    Float32Bytes,
}

/// The formats of slabs. The index of each is its page class, and the class after them is `Rgba8Unorm`
/// with pages twice as wide and half as high.
#[rustfmt::skip]
const CLASSES: [TextureFormat; 27] = [
    Rgba8Unorm, Rgba8UnormSrgb, R8Unorm, Rg8Unorm, R16Unorm, Rg16Unorm, Rgba16Unorm,
    R16Float, Rg16Float, Rgba16Float, R32Float, Rg32Float, Rgba32Float,
    Bc1RgbaUnorm, Bc1RgbaUnormSrgb, Bc2RgbaUnorm, Bc2RgbaUnormSrgb, Bc3RgbaUnorm, Bc3RgbaUnormSrgb,
    Bc4RUnorm, Bc4RSnorm, Bc5RgUnorm, Bc5RgSnorm, Bc6hRgbUfloat, Bc6hRgbFloat,
    Bc7RgbaUnorm, Bc7RgbaUnormSrgb,
];

#[derive(Clone, Copy)]
pub(super) struct Storage {
    format: TextureFormat,
    coding: Coding,
    /// How many of the slab's texels, side by side, make one of ours.
    span: u32,
}

impl Storage {
    pub fn of(format: Format, features: wgpu::Features) -> Self {
        let (count, is_srgb) = (format.channels().count(), format.encoding() == Encoding::Srgb8);
        let native = |format| Self { format, coding: Coding::Native, span: 1 };
        let by_count = |formats: [TextureFormat; 3]| native(formats[count / 2]);
        let bytes = |coding| match format.unit_bytes() {
            2 => Self { format: Rg8Unorm, coding, span: 1 },
            size => Self { format: Rgba8Unorm, coding, span: size as u32 / 4 },
        };
        if let Some(block) = format.block() {
            let linear = compressed(block);
            return native(if is_srgb { linear.add_srgb_suffix() } else { linear });
        }
        match format.encoding() {
            Encoding::Unorm8 => by_count([R8Unorm, Rg8Unorm, Rgba8Unorm]),
            Encoding::Srgb8 if count == 4 => native(Rgba8UnormSrgb),
            Encoding::Srgb8 => {
                Self { coding: Coding::GreySrgb, ..native([R8Unorm, Rg8Unorm][count / 2]) }
            }
            Encoding::Unorm16 if features.contains(wgpu::Features::TEXTURE_FORMAT_16BIT_NORM) => {
                by_count([R16Unorm, Rg16Unorm, Rgba16Unorm])
            }
            Encoding::Unorm16 => bytes(Coding::Unorm16Bytes),
            Encoding::F16 => by_count([R16Float, Rg16Float, Rgba16Float]),
            Encoding::F32 if features.contains(wgpu::Features::FLOAT32_FILTERABLE) => {
                by_count([R32Float, Rg32Float, Rgba32Float])
            }
            Encoding::F32 => bytes(Coding::Float32Bytes),
        }
    }

    pub fn class(self) -> PageClass {
        let index = CLASSES.iter().position(|&format| format == self.format && self.span == 1);
        PageClass(index.unwrap_or(CLASSES.len()) as u8)
    }

    /// The word of a texture's record that tells shaders how to read it with this sampler.
    pub fn record_word(self, sampler: &Sampler) -> u32 {
        let coding = match self.coding {
            Coding::Native if sampler.raw && self.format.is_srgb() => Coding::RawSrgb,
            Coding::GreySrgb if sampler.raw => Coding::Native,
            coding => coding,
        };
        coding as u32 | self.span << 4
    }
}

fn compressed(block: Block) -> TextureFormat {
    match block {
        Block::Bc1 | Block::Bc1Opaque => Bc1RgbaUnorm,
        Block::Bc2 => Bc2RgbaUnorm,
        Block::Bc3 => Bc3RgbaUnorm,
        Block::Bc4 => Bc4RUnorm,
        Block::Bc4Signed => Bc4RSnorm,
        Block::Bc5 => Bc5RgUnorm,
        Block::Bc5Signed => Bc5RgSnorm,
        Block::Bc6h => Bc6hRgbUfloat,
        Block::Bc6hSigned => Bc6hRgbFloat,
        Block::Bc7 => Bc7RgbaUnorm,
    }
}

/// The format of a class's slabs, and the width and height of their layers.
pub(super) fn slab_layer(class: PageClass) -> (TextureFormat, [u32; 2]) {
    let (format, [width, height]) = match CLASSES.get(usize::from(class.0)) {
        Some(&format) => {
            let unit_bytes = format.block_copy_size(None).unwrap_or(1);
            let bits = (crate::texture::PAGE_BYTES as u32 / unit_bytes).ilog2();
            (format, [bits.div_ceil(2), bits / 2].map(|bits| format.block_dimensions().0 << bits))
        }
        None => (Rgba8Unorm, [256, 64]),
    };
    (format, [width * PAGES_ACROSS, height * PAGES_DOWN])
}

/// The bytes in a row of a page. A row is one of blocks if the format has them.
pub(super) fn page_pitch(format: Format) -> usize {
    let page = Layout::square_tile(&TextureDesc::new(1, 1, format));
    (page.width / format.block_side()) as usize * format.unit_bytes()
}
