//! Codecs that compress a tile as a picture: JPEG, WebP, Group 4 fax and JPEG 2000.

use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, SampleRatios};

use super::Samples;
use crate::texture::Extent;

/// `shared_tables` is a JPEG stream of its own with the tables that `data` leaves out, or is empty.
pub(crate) fn jpeg(
    data: &[u8],
    shared_tables: &[u8],
    chunk: Extent,
    samples: &Samples,
    out: &mut [u8],
) -> Result<usize, String> {
    let baseline = |color| {
        super::jpeg::decode(
            data,
            shared_tables,
            color,
            (chunk, chunk.into()),
            samples.per_plane(),
            out,
        )
    };
    if let Some(len) = samples.jpeg_color().and_then(baseline) {
        return Ok(len);
    }
    // The two streams become one, without the tables' end marker and the data's start marker.
    let (spliced, tables);
    let stream = if shared_tables.len() > 4 && data.len() > 2 {
        tables = &shared_tables[..shared_tables.len() - 2];
        spliced = [tables, &data[2..]].concat();
        &spliced
    } else {
        data
    };
    let (width, count) = (chunk.width as usize, samples.per_plane());
    let options = DecoderOptions::default()
        .set_max_width(width)
        .set_max_height(chunk.height as usize)
        .set_strict_mode(true);
    // Strictly, the decoder takes a header of two components for a mistake.
    let mut decoder =
        JpegDecoder::new_with_options(ZCursor::new(stream), options.set_strict_mode(count != 2));
    decoder.decode_headers().map_err(|error| error.to_string())?;
    // The tags say what the components are, except that scanners label subsampled YCbCr as RGB.
    let is_subsampled = decoder.info().is_some_and(|info| info.sample_ratio != SampleRatios::None);
    let output = match count {
        _ if samples.is_rgba => ColorSpace::RGBA,
        1 => ColorSpace::Luma,
        3 if is_subsampled => ColorSpace::RGB,
        // Asking for whatever the decoder believes it has leaves the components unconverted.
        _ => decoder.input_colorspace().unwrap_or(ColorSpace::Unknown),
    };
    decoder.set_options(options.jpeg_set_out_colorspace(output));
    let len =
        decoder.dimensions().filter(|size| size.0 == width).map(|(_, rows)| width * rows * count);
    let Some(out) = len
        .filter(|&len| decoder.output_buffer_size() == Some(len))
        .and_then(|len| out.get_mut(..len))
    else {
        return Err(format!("its JPEG header does not describe a {chunk} tile of the file's type"));
    };
    decoder.decode_into(out).map(|()| out.len()).map_err(|error| error.to_string())
}

#[cfg(feature = "webp")]
pub(crate) fn webp(
    data: &[u8],
    chunk: Extent,
    count: usize,
    out: &mut [u8],
) -> Result<usize, String> {
    use image::ImageDecoder;
    let decoder = image::codecs::webp::WebPDecoder::new(std::io::Cursor::new(data))
        .map_err(|error| error.to_string())?;
    let ((width, height), own) =
        (decoder.dimensions(), usize::from(decoder.color_type().channel_count()));
    if width != chunk.width || height > chunk.height {
        return Err(format!("its WebP header does not describe a {chunk} tile"));
    }
    // An opaque tile leaves its alpha out.
    let mut texels = vec![0; decoder.total_bytes() as usize];
    decoder.read_image(&mut texels).map_err(|error| error.to_string())?;
    for (out, texel) in out.chunks_exact_mut(count).zip(texels.chunks_exact(own)) {
        out.copy_from_slice(
            &[texel[0], texel[1], texel[2], texel.get(3).copied().unwrap_or(255)][..count],
        );
    }
    Ok(texels.len() / own * count)
}

#[cfg(feature = "pictures")]
pub(crate) fn fax(
    data: &[u8],
    chunk: Extent,
    rows: usize,
    out: &mut [u8],
) -> Result<usize, String> {
    let (Ok(width), Ok(rows)) = (u16::try_from(chunk.width), u16::try_from(rows)) else {
        return Err("it is over 65535 texels a side".into());
    };
    out.fill(0);
    let (mut lines, mut written) = (out.chunks_mut(usize::from(width).div_ceil(8)), 0);
    let decoded = fax::decoder::decode_g4(data.iter().copied(), width, Some(rows), |changes| {
        let line = lines.next().unwrap_or_default();
        for (byte, bit) in fax::decoder::pels(changes, width)
            .enumerate()
            .filter(|(_, color)| *color == fax::Color::Black)
            .map(|(x, _)| (x / 8, x % 8))
        {
            line.get_mut(byte).into_iter().for_each(|byte| *byte |= 128 >> bit);
        }
        written += line.len();
    });
    decoded.map(|()| written).ok_or_else(|| "its fax codes are wrong".into())
}

#[cfg(feature = "jpeg2000")]
pub(crate) fn jpeg_2000(
    data: &[u8],
    chunk: Extent,
    samples: &Samples,
    out: &mut [u8],
) -> Result<usize, String> {
    use hayro_jpeg2000::{DecodeSettings, DecoderContext, Image};
    let image = Image::new(data, &DecodeSettings::default()).map_err(|error| error.to_string())?;
    let (width, count, size) = (image.width() as usize, samples.per_plane(), samples.bits / 8);
    if image.width() != chunk.width || image.height() > chunk.height {
        return Err(format!("its JPEG 2000 header does not describe a {chunk} tile"));
    }
    let mut context = DecoderContext::default();
    let decoded = image.decode(&mut context).map_err(|error| error.to_string())?;
    let texels = width * image.height() as usize;
    if decoded.components().len() != count
        || decoded.components().iter().any(|component| component.samples().len() < texels)
    {
        return Err(format!("it does not hold {count} whole components"));
    }
    let white = ((1u32 << samples.bits) - 1) as f32;
    for (i, component) in decoded.components().iter().enumerate() {
        for (texel, &sample) in out.chunks_exact_mut(count * size).zip(component.samples()) {
            texel[i * size..][..size]
                .copy_from_slice(&((sample + 0.5).min(white) as u16).to_le_bytes()[..size]);
        }
    }
    Ok(texels * count * size)
}
