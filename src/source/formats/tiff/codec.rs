//! Decompresses one TIFF tile or strip into a buffer of its known size, and never beyond.

use std::io::{self, BufRead, Read};

use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, SampleRatios};

use super::chunks::Samples;
use super::directory::Directory;
use super::tags::{self, compression::*};
use crate::source::formats::needs_feature;
use crate::texture::Extent;

pub(super) struct Codec {
    pub method: u64,
    samples: Samples,
    jpeg_tables: Vec<u8>,
}

impl Codec {
    pub fn new(directory: &Directory, method: u64, samples: Samples) -> crate::Result<Self> {
        let input = &directory.container.input;
        let refuse = |what: &str| {
            Err(input.error(format!("{what} cannot be read: convert it to deflate or JPEG, as `vips tiffsave --tile --pyramid` does")))
        };
        let (bits, count) = (samples.bits, samples.per_plane());
        let (name, feature, is_built, fits) = match method {
            NONE | LZW | DEFLATE | OLD_DEFLATE | PACKBITS | ZSTD => ("", "", true, true),
            JPEG => ("JPEG", "", true, bits == 8 && matches!(count, 1 | 3 | 4)),
            WEBP => ("WebP", "webp", cfg!(feature = "webp"), bits == 8 && matches!(count, 3 | 4)),
            FAX_4 => {
                ("Group 4 fax", "pictures", cfg!(feature = "pictures"), (bits, count) == (1, 1))
            }
            APERIO_YCBCR..=APERIO_RGB | JPEG_2000 => (
                "JPEG 2000",
                "jpeg2000",
                cfg!(feature = "jpeg2000"),
                matches!(bits, 8 | 16) && directory.value_or(tags::SAMPLE_FORMAT, 1)? == 1,
            ),
            2 | 3 => return refuse("Group 3 fax compression"),
            6 => return refuse("old-style JPEG compression"),
            22610 | 34934 => return refuse("JPEG XR compression"),
            34887 => return refuse("LERC compression"),
            34925 => return refuse("LZMA compression"),
            50002 | 52546 => return refuse("JPEG XL compression"),
            _ => return refuse(&format!("TIFF compression {method}")),
        };
        if !is_built {
            return Err(needs_feature(input, name, feature));
        } else if !fits {
            return refuse(&format!("{name} with {count} such samples of {bits} bits"));
        }
        Ok(Self { method, samples, jpeg_tables: directory.bytes(tags::JPEG_TABLES)? })
    }

    pub fn is_plain(&self) -> bool {
        self.method == NONE
    }

    /// Whether it compresses bytes, rather than pictures.
    pub fn is_stream(&self) -> bool {
        matches!(self.method, NONE | LZW | DEFLATE | OLD_DEFLATE | PACKBITS | ZSTD)
    }

    /// `out` has room for the whole chunk, of which `data` must hold at least `needed_rows`.
    pub fn decode(
        &self,
        data: &[u8],
        chunk: Extent,
        needed_rows: usize,
        out: &mut [u8],
    ) -> Result<(), String> {
        let needed = out.len() / chunk.height as usize * needed_rows;
        let written = match self.method {
            NONE => io::Write::write(&mut &mut *out, data).unwrap_or(0),
            DEFLATE | OLD_DEFLATE => unzlib(data, out).or_else(|error| {
                // Some writers pad a short picture's only strip to a full one.
                let is_whole = stream(DEFLATE, data).and_then(|mut stream| {
                    stream.read_exact(out)?;
                    let extra = io::copy(&mut stream.by_ref().take(64 << 20), &mut io::sink())?;
                    Ok(extra > 0 && stream.read(&mut [0])? == 0)
                });
                if is_whole.unwrap_or(false) { Ok(out.len()) } else { Err(error) }
            })?,
            ZSTD => unzstd(data, out)?,
            JPEG => self.jpeg(data, chunk, out)?,
            #[cfg(feature = "webp")]
            WEBP => webp(data, chunk, self.samples.count, out)?,
            #[cfg(feature = "pictures")]
            FAX_4 => fax(data, chunk, needed_rows, out)?,
            #[cfg(feature = "jpeg2000")]
            APERIO_YCBCR..=APERIO_RGB | JPEG_2000 => jpeg_2000(data, chunk, &self.samples, out)?,
            method => stream(method, data)
                .and_then(|mut stream| stream.read_exact(&mut out[..needed]))
                .map(|()| needed)
                .map_err(|error| error.to_string())?,
        };
        if written >= needed {
            Ok(())
        } else {
            Err(format!("it holds {written} bytes of {needed}"))
        }
    }

    fn jpeg(&self, data: &[u8], chunk: Extent, out: &mut [u8]) -> Result<usize, String> {
        // Shared tables are a stream of their own: splice them in, less one end and one start marker.
        let (spliced, tables);
        let stream = if self.jpeg_tables.len() > 4 && data.len() > 2 {
            tables = &self.jpeg_tables[..self.jpeg_tables.len() - 2];
            spliced = [tables, &data[2..]].concat();
            &spliced
        } else {
            data
        };
        let (width, count) = (chunk.width as usize, self.samples.per_plane());
        let options = DecoderOptions::default()
            .set_max_width(width)
            .set_max_height(chunk.height as usize)
            .set_strict_mode(true);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(stream), options);
        decoder.decode_headers().map_err(|error| error.to_string())?;
        // The tags say what the components are, except that scanners label subsampled YCbCr as RGB.
        let is_subsampled =
            decoder.info().is_some_and(|info| info.sample_ratio != SampleRatios::None);
        let output = match count {
            _ if self.samples.is_rgba => ColorSpace::RGBA,
            1 => ColorSpace::Luma,
            3 if is_subsampled => ColorSpace::RGB,
            // Asking for whatever the decoder believes it has leaves the components unconverted.
            _ => decoder.input_colorspace().unwrap_or(ColorSpace::Unknown),
        };
        decoder.set_options(options.jpeg_set_out_colorspace(output));
        let len = decoder
            .dimensions()
            .filter(|size| size.0 == width)
            .map(|(_, rows)| width * rows * count);
        let Some(out) = len
            .filter(|&len| decoder.output_buffer_size() == Some(len))
            .and_then(|len| out.get_mut(..len))
        else {
            return Err(format!(
                "its JPEG header does not describe a {chunk} tile of the file's type"
            ));
        };
        decoder.decode_into(out).map(|()| out.len()).map_err(|error| error.to_string())
    }
}

pub(in super::super) fn unzlib(data: &[u8], out: &mut [u8]) -> Result<usize, String> {
    libdeflater::Decompressor::new().zlib_decompress(data, out).map_err(|error| error.to_string())
}

pub(in super::super) fn unzstd(data: &[u8], out: &mut [u8]) -> Result<usize, String> {
    zstd::bulk::decompress_to_buffer(data, out).map_err(|error| error.to_string())
}

/// For a method that compresses bytes.
pub(super) fn stream<'a>(
    method: u64,
    mut data: impl BufRead + Send + 'a,
) -> io::Result<Box<dyn Read + Send + 'a>> {
    use weezl::{BitOrder, decode::Decoder};
    Ok(match method {
        ZSTD => Box::new(zstd::Decoder::with_buffer(data)?),
        PACKBITS => Box::new(PackBits { data, left: 0, repeated: None }),
        // Before TIFF 6, the bits went the other way.
        LZW if matches!(data.fill_buf()?, [0, second, ..] if second & 1 == 1) => {
            Box::new(Lzw(data, Decoder::new(BitOrder::Lsb, 8)))
        }
        LZW => Box::new(Lzw(data, Decoder::with_tiff_size_switch(BitOrder::Msb, 8))),
        _ => Box::new(flate2::bufread::ZlibDecoder::new(data)),
    })
}

struct Lzw<R>(R, weezl::decode::Decoder);

impl<R: BufRead> Read for Lzw<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let step = self.1.decode_bytes(self.0.fill_buf()?, out);
            self.0.consume(step.consumed_in);
            match step.status {
                // What follows the last texel need not be sound.
                _ if step.consumed_out == out.len() => return Ok(out.len()),
                Err(error) => return Err(io::Error::other(error)),
                Ok(weezl::LzwStatus::Ok) if step.consumed_out == 0 => {}
                Ok(_) => return Ok(step.consumed_out),
            }
        }
    }
}

struct PackBits<R> {
    data: R,
    /// What is left of the run, and its byte unless it is literal.
    left: usize,
    repeated: Option<u8>,
}

impl<R: Read> Read for PackBits<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.left == 0 {
            let mut byte = || {
                let mut byte = [0];
                self.data.read_exact(&mut byte).map(|()| byte[0])
            };
            (self.left, self.repeated) = match usize::from(byte()?) {
                128 => (0, None),
                count @ ..128 => (count + 1, None),
                count => (257 - count, Some(byte()?)),
            };
        }
        let len = self.left.min(out.len());
        match self.repeated {
            Some(byte) => out[..len].fill(byte),
            None => self.data.read_exact(&mut out[..len])?,
        }
        self.left -= len;
        Ok(len)
    }
}

#[cfg(feature = "webp")]
fn webp(data: &[u8], chunk: Extent, count: usize, out: &mut [u8]) -> Result<usize, String> {
    use image::ImageDecoder;
    let decoder = image::codecs::webp::WebPDecoder::new(io::Cursor::new(data))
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
fn fax(data: &[u8], chunk: Extent, rows: usize, out: &mut [u8]) -> Result<usize, String> {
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
fn jpeg_2000(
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
