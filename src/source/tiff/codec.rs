//! Decompresses one TIFF tile into a buffer of its known size, and never beyond.

use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::tags::compression;
use crate::texture::Extent;

pub(super) fn is_supported(method: u64) -> bool {
    use compression::*;
    matches!(method, NONE | LZW | JPEG | DEFLATE | OLD_DEFLATE | ZSTD)
}

/// For every supported method but JPEG.
pub(super) fn decompress(method: u64, data: &[u8], out: &mut [u8]) -> Result<(), String> {
    let written = match method {
        compression::NONE => {
            let len = data.len().min(out.len());
            out[..len].copy_from_slice(&data[..len]);
            len
        }
        compression::LZW => lzw(data, out)?,
        compression::ZSTD => {
            zstd::bulk::decompress_to_buffer(data, out).map_err(|e| e.to_string())?
        }
        _ => libdeflater::Decompressor::new()
            .zlib_decompress(data, out)
            .map_err(|e| e.to_string())?,
    };
    if written == out.len() {
        Ok(())
    } else {
        Err(format!("it holds {written} bytes of {}", out.len()))
    }
}

fn lzw(mut data: &[u8], out: &mut [u8]) -> Result<usize, String> {
    let mut decoder = weezl::decode::Decoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8);
    let mut written = 0;
    while written < out.len() {
        let step = decoder.decode_bytes(data, &mut out[written..]);
        data = &data[step.consumed_in..];
        written += step.consumed_out;
        match step.status {
            Ok(weezl::LzwStatus::Ok) => {}
            Err(error) if written < out.len() => return Err(error.to_string()),
            _ => break,
        }
    }
    Ok(written)
}

/// What a JPEG tile's components are. The TIFF tags decide, not the tile's own markers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Components {
    Grey,
    Rgb,
    YCbCr,
}

/// Writes grey, RGB, or, from YCbCr, RGBA.
pub(super) fn jpeg(
    tables: &[u8],
    data: &[u8],
    components: Components,
    tile: Extent,
    out: &mut [u8],
) -> Result<(), String> {
    // Shared tables are a stream of their own: splice them in, less one end and one start marker.
    let spliced;
    let stream = if tables.len() > 4 && data.len() > 2 {
        spliced = [&tables[..tables.len() - 2], &data[2..]].concat();
        &spliced
    } else {
        data
    };
    let (width, height) = (tile.width as usize, tile.height as usize);
    let options =
        DecoderOptions::default().set_max_width(width).set_max_height(height).set_strict_mode(true);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(stream), options);
    decoder.decode_headers().map_err(|error| error.to_string())?;
    let guessed = decoder.input_colorspace().unwrap_or(ColorSpace::Unknown);
    let output = match components {
        Components::Grey => ColorSpace::Luma,
        // Asking for whatever the decoder believes it has leaves the components unconverted.
        Components::Rgb => guessed,
        Components::YCbCr => ColorSpace::RGBA,
    };
    decoder.set_options(options.jpeg_set_out_colorspace(output));
    if decoder.dimensions() != Some((width, height))
        || decoder.output_buffer_size() != Some(out.len())
    {
        return Err(format!("its JPEG header does not describe a {tile} tile of the file's type"));
    }
    decoder.decode_into(out).map_err(|error| error.to_string())
}
