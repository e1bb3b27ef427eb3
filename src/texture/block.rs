//! The kinds of block compression.

use super::{Channels, Encoding};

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
    pub(crate) const ALL: [Self; 11] = {
        use Block::*;
        [Bc1, Bc1Opaque, Bc2, Bc3, Bc4, Bc4Signed, Bc5, Bc5Signed, Bc6h, Bc6hSigned, Bc7]
    };

    /// What it decodes to.
    pub(super) const fn plain(self) -> (Channels, Encoding) {
        match self {
            Self::Bc4 => (Channels::Grey, Encoding::Unorm8),
            Self::Bc4Signed => (Channels::Grey, Encoding::F16),
            Self::Bc5 => (Channels::Rg, Encoding::Unorm8),
            Self::Bc5Signed => (Channels::Rg, Encoding::F16),
            Self::Bc6h | Self::Bc6hSigned => (Channels::Rgba, Encoding::F16),
            Self::Bc1 | Self::Bc1Opaque | Self::Bc2 | Self::Bc3 | Self::Bc7 => {
                (Channels::Rgba, Encoding::Unorm8)
            }
        }
    }

    pub(crate) const fn bytes(self) -> usize {
        match self {
            Self::Bc1 | Self::Bc1Opaque | Self::Bc4 | Self::Bc4Signed => 8,
            Self::Bc2
            | Self::Bc3
            | Self::Bc5
            | Self::Bc5Signed
            | Self::Bc6h
            | Self::Bc6hSigned
            | Self::Bc7 => 16,
        }
    }

    pub(super) const fn name(self) -> &'static str {
        match self {
            Self::Bc1 => "bc1",
            Self::Bc1Opaque => "bc1-opaque",
            Self::Bc2 => "bc2",
            Self::Bc3 => "bc3",
            Self::Bc4 => "bc4",
            Self::Bc4Signed => "bc4-signed",
            Self::Bc5 => "bc5",
            Self::Bc5Signed => "bc5-signed",
            Self::Bc6h => "bc6h",
            Self::Bc6hSigned => "bc6h-signed",
            Self::Bc7 => "bc7",
        }
    }

    /// Whether it has colour but no alpha.
    pub(crate) const fn is_rgb(self) -> bool {
        matches!(self, Self::Bc1Opaque | Self::Bc6h | Self::Bc6hSigned)
    }
}
