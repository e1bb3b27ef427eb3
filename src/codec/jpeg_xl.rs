//! Tiles that are JPEG XL streams.

use half::f16;
use jxl_oxide::{AllocTracker, JxlImage};

use super::Samples;
use crate::texture::Extent;

/// The samples are whole numbers of 8 or 16 bits, or floats of 16 or 32.
pub(crate) fn decode(
    data: &[u8],
    chunk: Extent,
    samples: &Samples,
    is_float: bool,
    out: &mut [u8],
) -> Result<usize, String> {
    let (count, size) = (samples.per_plane(), samples.bits / 8);
    // The decoder works in floats, and keeps several copies of a frame.
    let tracker = AllocTracker::with_limit((64 << 20) + 64 * (out.len() / size));
    let mut image =
        JxlImage::builder().alloc_tracker(tracker).read(data).map_err(|error| error.to_string())?;
    if image.width() != chunk.width || image.height() > chunk.height {
        return Err(format!("its JPEG XL header does not describe a {chunk} tile"));
    }
    image.set_render_spot_color(false);
    let frame = image.render_frame(0).map_err(|error| error.to_string())?.image_all_channels();
    if frame.channels() != count {
        return Err(format!("it has {} channels, not {count}", frame.channels()));
    }
    let bits = image.image_header().metadata.bit_depth.bits_per_sample().min(samples.bits as u32);
    let white = ((1u64 << bits) - 1) as f32;
    for (out, &value) in out.chunks_exact_mut(size).zip(frame.buf()) {
        match (is_float, size) {
            (true, 2) => out.copy_from_slice(&f16::from_f32(value).to_ne_bytes()),
            (true, _) => out.copy_from_slice(&value.to_ne_bytes()),
            _ => out
                .copy_from_slice(&((value * white + 0.5).min(white) as u16).to_le_bytes()[..size]),
        }
    }
    Ok(frame.buf().len() * size)
}
