//! How a texel is stored, and its conversion to and from floats.

use std::fmt;

use half::f16;

use super::{Block, Extent, Region, srgb};

/// The channels of a texel, and the colour that sampling makes of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Channels {
    /// One channel, sampled as `(v, v, v, 1)`.
    Grey,
    /// Two channels, sampled as `(v, v, v, a)`.
    GreyAlpha,
    /// Two channels of data, sampled as `(r, g, 0, 1)`. Never sRGB.
    Rg,
    /// Four channels.
    Rgba,
}

impl Channels {
    /// How many channels are stored.
    pub const fn count(self) -> usize {
        match self {
            Self::Grey => 1,
            Self::GreyAlpha | Self::Rg => 2,
            Self::Rgba => 4,
        }
    }

    /// Makes a colour of stored channels.
    #[inline]
    pub(crate) fn expand(self, [a, b, c, d]: [f32; 4]) -> [f32; 4] {
        match self {
            Self::Grey => [a, a, a, 1.0],
            Self::GreyAlpha => [a, a, a, b],
            Self::Rg => [a, b, 0.0, 1.0],
            Self::Rgba => [a, b, c, d],
        }
    }

    /// Picks the stored channels out of a colour.
    #[inline]
    pub(crate) fn select(self, [r, g, b, a]: [f32; 4]) -> [f32; 4] {
        if self == Self::GreyAlpha { [r, a, 0.0, 0.0] } else { [r, g, b, a] }
    }
}

/// How each channel is stored, in the machine's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Encoding {
    /// 8 bits, read as 0 to 1.
    Unorm8,
    /// 8 bits. Colour is decoded from sRGB before filtering; alpha is linear.
    Srgb8,
    /// 16 bits, read as 0 to 1.
    Unorm16,
    /// A half float.
    F16,
    /// A float.
    F32,
}

impl Encoding {
    pub(crate) const fn bytes(self) -> usize {
        match self {
            Self::Unorm8 | Self::Srgb8 => 1,
            Self::Unorm16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }
}

/// What 8-bit values mean. Deeper formats are always read as they are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ColorSpace {
    /// Colour with the sRGB curve.
    Srgb,
    /// Linear colour, or data.
    Linear,
}

/// The format of a texel, or of a compressed block of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    channels: Channels,
    encoding: Encoding,
    block: Option<Block>,
}

impl Format {
    /// Four channels of 8-bit data.
    pub const RGBA8: Self = Self::new(Channels::Rgba, Encoding::Unorm8);
    /// 8-bit sRGB colour with alpha.
    pub const RGBA8_SRGB: Self = Self::new(Channels::Rgba, Encoding::Srgb8);

    /// A format from its parts.
    pub const fn new(channels: Channels, encoding: Encoding) -> Self {
        Self { channels, encoding, block: None }
    }

    /// A block-compressed format, which is not sRGB until [`with_color_space`](Self::with_color_space)
    /// makes it so. Its channels and encoding are those that it decodes to.
    pub const fn compressed(block: Block) -> Self {
        let (channels, encoding) = block.plain();
        Self { channels, encoding, block: Some(block) }
    }

    /// Its block compression, if it has any.
    pub const fn block(self) -> Option<Block> {
        self.block
    }

    /// The plain format that it decodes to.
    pub const fn decompressed(self) -> Self {
        Self { block: None, ..self }
    }

    /// The channels of a texel.
    pub const fn channels(self) -> Channels {
        self.channels
    }

    /// How each channel is stored.
    pub const fn encoding(self) -> Encoding {
        self.encoding
    }

    /// The bytes of a *unit*: a block if it has them, and else a texel.
    pub(crate) const fn unit_bytes(self) -> usize {
        match self.block {
            Some(block) => block.bytes(),
            None => self.channels.count() * self.encoding.bytes(),
        }
    }

    pub(crate) const fn block_side(self) -> u32 {
        if self.block.is_some() { 4 } else { 1 }
    }

    /// The units that hold a region.
    pub(crate) fn in_units(self, region: Region) -> Region {
        if self.block.is_some() { region.in_tiles(Extent::new(4, 4)) } else { region }
    }

    /// Copies what two tightly packed regions have in common. Both start at the corner of a unit.
    pub(crate) fn blit(self, from: Region, src: &[u8], to: Region, dst: &mut [u8]) {
        super::blit(self.unit_bytes(), self.in_units(from), src, self.in_units(to), dst);
    }

    /// The bytes that a tightly packed box of texels takes, in whole blocks if it has them.
    pub const fn bytes_for(self, extent: Extent) -> u64 {
        let side = self.block_side();
        let units = Extent {
            width: extent.width.div_ceil(side),
            height: extent.height.div_ceil(side),
            ..extent
        };
        units.texels().saturating_mul(self.unit_bytes() as u64)
    }

    /// The same bytes with another meaning. Only 8-bit grey and colour formats change, and not BC4.
    pub const fn with_color_space(self, space: ColorSpace) -> Self {
        let encoding = match (self.encoding, space) {
            (Encoding::Unorm8, ColorSpace::Srgb)
                if !matches!(
                    (self.channels, self.block),
                    (Channels::Rg, _) | (_, Some(Block::Bc4))
                ) =>
            {
                Encoding::Srgb8
            }
            (Encoding::Srgb8, ColorSpace::Linear) => Encoding::Unorm8,
            (other, _) => other,
        };
        Self { encoding, ..self }
    }

    /// Converts packed texels to linear floats, one a stored channel.
    #[inline]
    pub(crate) fn decode(self, bytes: &[u8], values: &mut [f32]) {
        fn each<const N: usize>(bytes: &[u8], values: &mut [f32], f: impl Fn([u8; N]) -> f32) {
            values.iter_mut().zip(bytes.as_chunks().0).for_each(|(value, &b)| *value = f(b));
        }
        let unorm = |[byte]: [u8; 1]| f32::from(byte) / 255.0;
        match self.encoding {
            Encoding::Unorm8 => each(bytes, values, unorm),
            Encoding::Srgb8 => {
                let linear = &srgb::TABLES.linear;
                each(bytes, values, |[byte]| linear[usize::from(byte)]);
                for i in self.alpha_indices(values.len()) {
                    values[i] = unorm([bytes[i]]);
                }
            }
            Encoding::Unorm16 => {
                each(bytes, values, |b| f32::from(u16::from_ne_bytes(b)) / 65535.0)
            }
            Encoding::F16 => each(bytes, values, |b| f16::from_ne_bytes(b).to_f32()),
            Encoding::F32 => each(bytes, values, f32::from_ne_bytes),
        }
    }

    /// The inverse of [`decode`](Self::decode), rounding to nearest.
    pub(crate) fn encode(self, values: &[f32], bytes: &mut [u8]) {
        fn each<const N: usize>(values: &[f32], bytes: &mut [u8], f: impl Fn(f32) -> [u8; N]) {
            bytes.as_chunks_mut().0.iter_mut().zip(values).for_each(|(b, &value)| *b = f(value));
        }
        let unorm = |value: f32| [(value * 255.0 + 0.5) as u8];
        match self.encoding {
            Encoding::Unorm8 => each(values, bytes, unorm),
            Encoding::Srgb8 => {
                let tables = &*srgb::TABLES;
                each(values, bytes, |value| [tables.encode(value)]);
                for i in self.alpha_indices(values.len()) {
                    [bytes[i]] = unorm(values[i]);
                }
            }
            Encoding::Unorm16 => {
                each(values, bytes, |v| ((v * 65535.0 + 0.5) as u16).to_ne_bytes())
            }
            Encoding::F16 => each(values, bytes, |v| f16::from_f32(v).to_ne_bytes()),
            Encoding::F32 => each(values, bytes, f32::to_ne_bytes),
        }
    }

    pub(crate) const fn has_alpha(self) -> bool {
        matches!(self.channels, Channels::GreyAlpha | Channels::Rgba)
    }

    fn alpha_indices(self, len: usize) -> impl Iterator<Item = usize> {
        let count = self.channels.count();
        (count - 1..if self.has_alpha() { len } else { 0 }).step_by(count)
    }
}

/// The inverse of its `Display`, as in `"rgba8-srgb"` or `"bc7"`.
impl std::str::FromStr for Format {
    type Err = crate::Error;

    fn from_str(name: &str) -> crate::Result<Self> {
        use {Channels::*, Encoding::*};
        let plain = [Grey, GreyAlpha, Rg, Rgba].map(|channels| {
            [Unorm8, Unorm16, F16, F32].map(|encoding| Self::new(channels, encoding))
        });
        let all = plain.into_iter().flatten().chain(Block::ALL.map(Self::compressed));
        all.flat_map(|format| [format, format.with_color_space(ColorSpace::Srgb)])
            .find(|format| format.to_string() == name)
            .ok_or_else(|| {
                crate::Error::Invalid(format!(
                    "there is no format {name:?}: names are like rgba8-srgb, grey16, rg32f and bc7"
                ))
            })
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(block) = self.block {
            let name = block.name();
            return write!(
                f,
                "{name}{}",
                if self.encoding == Encoding::Srgb8 { "-srgb" } else { "" }
            );
        }
        f.write_str(match self.channels {
            Channels::Grey => "grey",
            Channels::GreyAlpha => "grey-alpha",
            Channels::Rg => "rg",
            Channels::Rgba => "rgba",
        })?;
        f.write_str(match self.encoding {
            Encoding::Unorm8 => "8",
            Encoding::Srgb8 => "8-srgb",
            Encoding::Unorm16 => "16",
            Encoding::F16 => "16f",
            Encoding::F32 => "32f",
        })
    }
}
