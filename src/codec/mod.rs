//! Turns stored bytes into texels. Nothing here does I/O or knows a container's layout.
//!
//! A decoder writes into a buffer of the size that its tile should have, and never beyond. It returns
//! how many bytes it wrote, or why the data is damaged, for the file's reader to put into an error.

pub(crate) mod batch;
pub(crate) mod blocks;
mod coding;
pub(crate) mod color;
pub(crate) mod icc;
pub(crate) mod jpeg;
#[cfg(feature = "jpeg-xl")]
pub(crate) mod jpeg_xl;
#[cfg(feature = "lerc")]
pub(crate) mod lerc;
pub(crate) mod pictures;
pub(crate) mod predictor;
pub(crate) mod premultiplied;
pub(crate) mod streams;

#[cfg(feature = "exr")]
pub(crate) use coding::ExrChannels;
pub use coding::{JpegColor, Predictor, TileCoding};

/// The samples of a texel, once decompressed.
#[derive(Clone, Copy)]
pub(crate) struct Samples {
    pub count: usize,
    pub bits: usize,
    pub is_planar: bool,
    /// The codec has turned YCbCr into opaque RGBA.
    pub is_rgba: bool,
}

impl Samples {
    /// What a JPEG tile of such samples holds, unless it has two or four components.
    pub fn jpeg_color(&self) -> Option<JpegColor> {
        match self.per_plane() {
            _ if self.is_rgba => Some(JpegColor::YCbCr),
            1 | 3 => Some(JpegColor::Rgb),
            _ => None,
        }
    }

    pub fn per_plane(&self) -> usize {
        if self.is_planar { 1 } else { self.count }
    }
}
