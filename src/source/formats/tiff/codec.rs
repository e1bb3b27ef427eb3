//! Chooses the codec for a TIFF page's compression tag, and applies it to a tile or strip.

use std::io::{self, BufRead, Read};

use super::directory::Directory;
use super::tags::{self, compression::*};
use crate::codec::streams::{self, Method, unzlib, unzstd};
use crate::codec::{Predictor, Samples, TileCoding, pictures};
use crate::source::formats::{convert_with_vips, needs_feature};
use crate::texture::Extent;

pub(super) struct Codec {
    method: u64,
    samples: Samples,
    jpeg_tables: Vec<u8>,
    #[cfg_attr(not(feature = "jpeg-xl"), expect(dead_code))]
    is_float: bool,
    /// How LERC's bytes are compressed further: 1 is deflate, and 2 is zstd.
    #[cfg_attr(not(feature = "lerc"), expect(dead_code))]
    lerc_wrapper: u64,
}

/// The usual name of a method.
pub(super) fn name(method: u64) -> &'static str {
    match method {
        NONE => "none",
        FAX_4 => "Group 4 fax",
        LZW => "LZW",
        JPEG => "JPEG",
        DEFLATE | OLD_DEFLATE => "deflate",
        PACKBITS => "PackBits",
        APERIO_YCBCR..=APERIO_RGB | JPEG_2000 => "JPEG 2000",
        LERC => "LERC",
        LZMA => "LZMA",
        ZSTD => "zstd",
        WEBP => "WebP",
        JPEG_XL | DNG_JPEG_XL => "JPEG XL",
        _ => "unknown",
    }
}

impl Codec {
    pub fn new(directory: &Directory, method: u64, samples: Samples) -> crate::Result<Self> {
        let input = &directory.container.input;
        // libvips reads the older methods through libtiff, but few of its builds have the newer ones.
        let refuse = |what: &str| Err(convert_with_vips(input, what));
        let refuse_rare = |what: &str| {
            Err(input.error(format!(
                "{what} cannot be read: convert it to deflate, with a program that opens it"
            )))
        };
        let (bits, count) = (samples.bits, samples.per_plane());
        let is_float = directory.value_or(tags::SAMPLE_FORMAT, 1)? == tags::sample_format::FLOAT;
        let (name, feature, is_built, fits) = match method {
            NONE | LZW | DEFLATE | OLD_DEFLATE | PACKBITS | ZSTD => ("", "", true, true),
            JPEG => ("JPEG", "", true, bits == 8 && count <= 4),
            LZMA => ("LZMA", "lzma", cfg!(feature = "lzma"), true),
            LERC => ("LERC", "lerc", cfg!(feature = "lerc"), matches!(bits, 8 | 16 | 32 | 64)),
            JPEG_XL | DNG_JPEG_XL => (
                "JPEG XL",
                "jpeg-xl",
                cfg!(feature = "jpeg-xl"),
                matches!((bits, is_float), (8 | 16, false) | (16 | 32, true)),
            ),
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
            22610 | 34934 => return refuse_rare("JPEG XR compression"),
            _ => return refuse_rare(&format!("TIFF compression {method}")),
        };
        if !is_built {
            return Err(needs_feature(input, name, feature));
        } else if !fits {
            return refuse_rare(&format!("{name} with {count} such samples of {bits} bits"));
        }
        let lerc_wrapper = directory.values(tags::LERC_PARAMETERS)?.get(1).copied().unwrap_or(0);
        Ok(Self {
            method,
            samples,
            is_float,
            lerc_wrapper,
            jpeg_tables: directory.bytes(tags::JPEG_TABLES)?,
        })
    }

    /// The same codec as a GPU has it, if one does.
    pub fn coding(&self, predictor: Predictor) -> Option<TileCoding> {
        let count = self.samples.count as u32;
        match self.method {
            NONE => Some(TileCoding::uncompressed(count)),
            DEFLATE | OLD_DEFLATE => Some(TileCoding::deflate(count, predictor)),
            JPEG => Some(TileCoding::jpeg(self.samples.jpeg_color()?, &self.jpeg_tables)),
            _ => None,
        }
    }

    pub fn is_plain(&self) -> bool {
        self.method == NONE
    }

    /// Whether it compresses bytes, rather than pictures.
    pub fn is_stream(&self) -> bool {
        matches!(self.method, NONE | LZW | DEFLATE | OLD_DEFLATE | PACKBITS | ZSTD | LZMA)
    }

    /// Whether decoded samples are in the file's byte order. libtiff swaps them before LERC sees them.
    pub fn keeps_byte_order(&self) -> bool {
        self.is_stream() || self.method == LERC
    }

    /// Decompresses `data` as it is read. The codec must be one that compresses bytes.
    pub fn reader<'a>(
        &self,
        data: impl BufRead + Send + 'a,
    ) -> io::Result<Box<dyn Read + Send + 'a>> {
        let method = match self.method {
            DEFLATE | OLD_DEFLATE => Method::Deflate,
            LZW => Method::Lzw,
            PACKBITS => Method::PackBits,
            ZSTD => Method::Zstd,
            #[cfg(feature = "lzma")]
            LZMA => Method::Xz,
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        streams::reader(method, data)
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
                let is_whole = self.reader(data).and_then(|mut stream| {
                    stream.read_exact(out)?;
                    let extra = io::copy(&mut stream.by_ref().take(64 << 20), &mut io::sink())?;
                    Ok(extra > 0 && stream.read(&mut [0])? == 0)
                });
                if is_whole.unwrap_or(false) { Ok(out.len()) } else { Err(error) }
            })?,
            ZSTD => unzstd(data, out)?,
            JPEG => pictures::jpeg(data, &self.jpeg_tables, chunk, &self.samples, out)?,
            #[cfg(feature = "webp")]
            WEBP => pictures::webp(data, chunk, self.samples.count, out)?,
            #[cfg(feature = "pictures")]
            FAX_4 => pictures::fax(data, chunk, needed_rows, out)?,
            #[cfg(feature = "jpeg2000")]
            APERIO_YCBCR..=APERIO_RGB | JPEG_2000 => {
                pictures::jpeg_2000(data, chunk, &self.samples, out)?
            }
            #[cfg(feature = "jpeg-xl")]
            JPEG_XL | DNG_JPEG_XL => {
                crate::codec::jpeg_xl::decode(data, chunk, &self.samples, self.is_float, out)?
            }
            #[cfg(feature = "lerc")]
            LERC => {
                let wrapper = [None, Some(Method::Deflate), Some(Method::Zstd)]
                    .get(self.lerc_wrapper as usize);
                let wrapper = wrapper.ok_or("its LERC is compressed further in an unknown way")?;
                crate::codec::lerc::decode(data, *wrapper, chunk, &self.samples, out)?
            }
            _ => self
                .reader(data)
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
}
