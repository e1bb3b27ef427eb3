//! Block compression: its kinds, and decoding them on the CPU.

use half::f16;

use super::{Channels, Encoding, Format, Region, blit};

/// A way to store 4 x 4 texels in 8 or 16 bytes, which a GPU samples as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Block {
    /// Colour, with texels that can be transparent black.
    Bc1,
    /// The same, with those texels opaque black.
    Bc1Opaque,
    /// Colour, and 4-bit alpha.
    Bc2,
    /// Colour, and interpolated alpha.
    Bc3,
    /// One channel from 0 to 1.
    Bc4,
    /// One channel from -1 to 1.
    Bc4Signed,
    /// Two channels from 0 to 1.
    Bc5,
    /// Two channels from -1 to 1.
    Bc5Signed,
    /// Half-float colour that is not negative.
    Bc6h,
    /// Half-float colour.
    Bc6hSigned,
    /// Colour and alpha, in high quality.
    Bc7,
}

impl Block {
    /// What it decodes to.
    pub(super) const fn plain(self) -> (Channels, Encoding) {
        match self {
            Self::Bc4 => (Channels::Grey, Encoding::Unorm8),
            Self::Bc4Signed => (Channels::Grey, Encoding::F16),
            Self::Bc5 => (Channels::Rg, Encoding::Unorm8),
            Self::Bc5Signed => (Channels::Rg, Encoding::F16),
            Self::Bc6h | Self::Bc6hSigned => (Channels::Rgba, Encoding::F16),
            _ => (Channels::Rgba, Encoding::Unorm8),
        }
    }

    pub(crate) const fn bytes(self) -> usize {
        if matches!(self, Self::Bc1 | Self::Bc1Opaque | Self::Bc4 | Self::Bc4Signed) {
            8
        } else {
            16
        }
    }

    /// Whether it has colour but no alpha.
    pub(crate) const fn is_rgb(self) -> bool {
        matches!(self, Self::Bc1Opaque | Self::Bc6h | Self::Bc6hSigned)
    }

    /// Writes 16 texels of the plain format.
    fn decode(self, block: &[u8], out: &mut [u8]) {
        let (mut floats, mut halves) = ([0.0; 32], [0; 48]);
        match self {
            Self::Bc1 | Self::Bc1Opaque => bcdec_rs::bc1(block, out, 16),
            Self::Bc2 => bcdec_rs::bc2(block, out, 16),
            Self::Bc3 => bcdec_rs::bc3(block, out, 16),
            Self::Bc4 => bcdec_rs::bc4(block, out, 4, false),
            Self::Bc4Signed => bcdec_rs::bc4_float(block, &mut floats, 4, true),
            Self::Bc5 => bcdec_rs::bc5(block, out, 8, false),
            Self::Bc5Signed => bcdec_rs::bc5_float(block, &mut floats, 8, true),
            Self::Bc6h | Self::Bc6hSigned => {
                bcdec_rs::bc6h_half(block, &mut halves, 12, self == Self::Bc6hSigned)
            }
            Self::Bc7 => bcdec_rs::bc7(block, out, 16),
        }
        match self {
            Self::Bc1Opaque => out.chunks_mut(4).for_each(|texel| texel[3] = 255),
            Self::Bc4Signed | Self::Bc5Signed => {
                Format::new(Channels::Grey, Encoding::F16).encode(&floats, out)
            }
            Self::Bc6h | Self::Bc6hSigned => {
                for (out, &[r, g, b]) in out.chunks_mut(8).zip(halves.as_chunks().0) {
                    out.copy_from_slice(bytemuck::cast_slice(&[r, g, b, f16::ONE.to_bits()]));
                }
            }
            _ => {}
        }
    }
}

impl Format {
    /// Decodes what the blocks of `from` have of `to`. A plain format has nothing to decode.
    pub(crate) fn decompress(self, from: Region, blocks: &[u8], to: Region, out: &mut [u8]) {
        let Some(block) = self.block() else { return };
        let (size, mut texels) = (self.decompressed().unit_bytes(), [0; 128]);
        for ([x, y, z], bytes) in
            self.in_units(from).positions().zip(blocks.chunks_exact(block.bytes()))
        {
            block.decode(bytes, &mut texels[..16 * size]);
            blit(size, Region::new(4 * x, 4 * y, 4, 4).with_depth(z, 1), &texels, to, out);
        }
    }
}
