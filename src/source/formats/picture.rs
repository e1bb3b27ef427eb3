//! JPEG and the smaller formats of the `image` crate, as one tile: it cannot decode less than all.

use std::io::Cursor;
use std::sync::Arc;

use image::metadata::Orientation;
use image::{ColorType, ImageDecoder, ImageFormat, codecs};

use super::{Decoder, Opened, channels_for, convert_with_vips, needs_feature};
use crate::Result;
use crate::codec::color::add_alpha;
use crate::source::{Input, Metadata, SampleType, SourceInfo};
use crate::texture::{Alpha, Encoding, Format, Region, TextureDesc};

struct Picture {
    input: Arc<Input>,
    container: ImageFormat,
    encoding: Encoding,
}

pub(super) fn open(input: &Arc<Input>) -> Result<Opened> {
    let container = recognise(input)?;
    let mut decoder = decoder(input, container, jpeg_headers)?;
    let color = decoder.color_type();
    let encoding = match color {
        ColorType::L8 | ColorType::La8 | ColorType::Rgb8 | ColorType::Rgba8 => Encoding::Srgb8,
        ColorType::L16 | ColorType::La16 | ColorType::Rgb16 | ColorType::Rgba16 => {
            Encoding::Unorm16
        }
        ColorType::Rgb32F | ColorType::Rgba32F => Encoding::F32,
        other => return Err(input.error(format!("texels of type {other:?} cannot be read"))),
    };
    let ((width, height), format) =
        (decoder.dimensions(), Format::new(channels_for(color.channel_count().into()), encoding));
    let desc = TextureDesc::new(width, height, format).with_alpha(if color.has_alpha() {
        Alpha::Straight
    } else {
        Alpha::Opaque
    });
    // A damaged profile or orientation should not cost the picture.
    let metadata = Metadata {
        stored_type: SampleType::of(encoding).to_string(),
        compression: match container {
            ImageFormat::Jpeg => "JPEG".into(),
            ImageFormat::WebP => "WebP".into(),
            _ => String::new(),
        },
        icc_profile: decoder.icc_profile().ok().flatten(),
        ..Metadata::of(&name_of(container).to_uppercase())
    };
    let picture = Picture { input: input.clone(), container, encoding };
    Ok(Opened {
        orientation: decoder.orientation().unwrap_or(Orientation::NoTransforms),
        ..Opened::new(picture, SourceInfo::new(desc).tiled(desc.extent), metadata)
    })
}

fn name_of(container: ImageFormat) -> &'static str {
    match container {
        ImageFormat::Avif => "Avif",
        ImageFormat::Bmp => "Bmp",
        ImageFormat::Dds => "Dds",
        ImageFormat::Farbfeld => "Farbfeld",
        ImageFormat::Gif => "Gif",
        ImageFormat::Hdr => "Hdr",
        ImageFormat::Ico => "Ico",
        ImageFormat::Jpeg => "Jpeg",
        ImageFormat::OpenExr => "OpenExr",
        ImageFormat::Pnm => "Pnm",
        ImageFormat::Qoi => "Qoi",
        ImageFormat::Tga => "Tga",
        ImageFormat::WebP => "WebP",
        _ => "this kind of picture",
    }
}

fn recognise(input: &Input) -> Result<ImageFormat> {
    let start = input.read(0, input.len().min(32))?;
    let has = |at: usize, mark: &[u8]| start.get(at..).is_some_and(|rest| rest.starts_with(mark));
    let others: [(_, &[u8], _); 5] = [
        (0, b"\0\0\0\x0cjP  ", "JPEG 2000 outside a TIFF"),
        (0, b"\xff\x4f\xff\x51", "JPEG 2000 outside a TIFF"),
        (0, b"\xff\x0a", "JPEG XL outside a TIFF"),
        (4, b"JXL ", "JPEG XL outside a TIFF"),
        (4, b"ftyp", "HEIF or AVIF"),
    ];
    if let Some((.., name)) = others.iter().find(|(at, mark, _)| has(*at, mark)) {
        return Err(convert_with_vips(input, name));
    } else if has(0, b"8BPS") {
        return Err(input.error(
            "a Photoshop document cannot be read: convert it, as `oiiotool IN -o OUT.tif` does",
        ));
    } else if has(0, b"\xabKTX") {
        return Err(needs_feature(input, "KTX", "ktx2"));
    }
    // TGA has no signature, so the name is the guess of last resort.
    let named =
        || ImageFormat::from_path(input.path()).ok().filter(|&named| named == ImageFormat::Tga);
    image::guess_format(&start)
        .ok()
        .or_else(named)
        .ok_or_else(|| input.error("not a picture in any known format"))
}

/// The JPEG decoder takes all its bytes at once, so `jpeg_bytes` reads only those that are needed.
fn decoder(
    input: &Arc<Input>,
    container: ImageFormat,
    jpeg_bytes: fn(&Input) -> Result<Vec<u8>>,
) -> Result<Box<dyn ImageDecoder>> {
    fn boxed(
        decoder: image::ImageResult<impl ImageDecoder + 'static>,
    ) -> image::ImageResult<Box<dyn ImageDecoder>> {
        Ok(Box::new(decoder?))
    }
    #[cfg(any(feature = "pictures", feature = "webp"))]
    let reader = input.reader(0);
    let decoder = match container {
        ImageFormat::Jpeg => boxed(codecs::jpeg::JpegDecoder::new(Cursor::new(jpeg_bytes(input)?))),
        #[cfg(feature = "webp")]
        ImageFormat::WebP => boxed(codecs::webp::WebPDecoder::new(reader)),
        #[cfg(feature = "pictures")]
        ImageFormat::Bmp => boxed(codecs::bmp::BmpDecoder::new(reader)),
        #[cfg(feature = "pictures")]
        ImageFormat::Farbfeld => boxed(codecs::farbfeld::FarbfeldDecoder::new(reader)),
        #[cfg(feature = "pictures")]
        ImageFormat::Gif => boxed(codecs::gif::GifDecoder::new(reader)),
        #[cfg(feature = "pictures")]
        ImageFormat::Hdr => boxed(codecs::hdr::HdrDecoder::new(reader)),
        #[cfg(feature = "pictures")]
        ImageFormat::Ico => boxed(codecs::ico::IcoDecoder::new(reader)),
        #[cfg(feature = "pictures")]
        ImageFormat::Pnm => boxed(codecs::pnm::PnmDecoder::new(reader)),
        #[cfg(feature = "pictures")]
        ImageFormat::Qoi => boxed(codecs::qoi::QoiDecoder::new(reader)),
        #[cfg(feature = "pictures")]
        ImageFormat::Tga => boxed(codecs::tga::TgaDecoder::new(reader)),
        other => {
            let features = [
                (ImageFormat::OpenExr, "exr"),
                (ImageFormat::Dds, "dds"),
                (ImageFormat::WebP, "webp"),
            ];
            let feature =
                features.iter().find(|known| known.0 == other).map_or("pictures", |known| known.1);
            return Err(needs_feature(input, name_of(other), feature));
        }
    };
    let mut limits = image::Limits::no_limits();
    limits.max_alloc = Some(SourceInfo::MAX_TILE_BYTES);
    decoder
        .and_then(|mut decoder| decoder.set_limits(limits).map(|()| decoder))
        .map_err(|error| input.error(error))
}

/// What follows the marker of a JPEG's first scan.
fn jpeg_scans(mut bytes: &[u8]) -> Option<&[u8]> {
    loop {
        bytes = match bytes {
            [0xff, 0xda, scans @ ..] => return Some(scans),
            [0xff, 0xc0..0xd0 | 0xdb..=0xfe, high, low, ..] => {
                bytes.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..)?
            }
            [_, rest @ ..] => rest,
            [] => return None,
        }
    }
}

/// Enough of a JPEG to hold its headers, that of its first scan included.
fn jpeg_headers(input: &Input) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while (bytes.len() as u64) < input.len()
        && jpeg_scans(&bytes).is_none_or(|scans| scans.len() < 32)
    {
        let done = bytes.len() as u64;
        bytes.extend(input.read(done, done.max(64 << 10).min(input.len() - done))?);
    }
    Ok(bytes)
}

/// All of a JPEG, if an end marker follows its first scan. The decoder would make up the rest in grey.
fn whole_jpeg(input: &Input) -> Result<Vec<u8>> {
    let bytes = input.read(0, input.len())?;
    match jpeg_scans(&bytes).and_then(|scans| memchr::memmem::find(scans, &[0xff, 0xd9])) {
        Some(_) => Ok(bytes),
        None => Err(input.error("truncated: its JPEG has no end")),
    }
}

impl Decoder for Picture {
    fn read(&self, _: usize, _: Region, out: &mut [u8]) -> Result<()> {
        let decoder = decoder(&self.input, self.container, whole_jpeg)?;
        let is_rgb = decoder.color_type().channel_count() == 3;
        let len = if is_rgb { out.len() / 4 * 3 } else { out.len() };
        if decoder.total_bytes() != len as u64 {
            return Err(self.input.error("the picture has changed since it was opened"));
        }
        decoder.read_image_boxed(&mut out[..len]).map_err(|error| self.input.error(error))?;
        if is_rgb {
            add_alpha(self.encoding, out);
        }
        Ok(())
    }
}
