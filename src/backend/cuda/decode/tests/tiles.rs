//! Random pictures, compressed in random ways by other crates' encoders.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use jpeg_encoder::{ColorType, SamplingFactor};

use crate::codec::color::add_alpha;
use crate::codec::{Samples, pictures, predictor, streams};
use crate::{
    Channels, Encoding, Error, Extent, Format, JpegColor, Predictor, Region, Result, SourceInfo,
    TextureDesc, TileCoding, TileSource,
};

type Open = dyn Fn(Vec<u8>) -> Result<Arc<dyn TileSource>>;

pub(super) struct Case {
    pub name: String,
    pub bytes: Vec<u8>,
    /// Where in those the first tile starts, give or take.
    pub first_stored: usize,
    pub open: Box<Open>,
}

/// Bytes of which some stretches are flat, some smooth, some repeats and some noise.
fn picture(rng: &mut Rng, len: usize, step: usize) -> Vec<u8> {
    let (mut bytes, longest): (Vec<u8>, _) = (Vec::with_capacity(len), 1 << rng.u32(4..18));
    bytes.extend((0..step).map(|_| rng.u8(..)));
    while bytes.len() < len {
        let roughness = [0, 0, 1, 3, 8, 30, 255][rng.usize(..7)];
        let back = if rng.u32(..4) == 0 { rng.usize(1..=bytes.len()) } else { step };
        for _ in 0..rng.usize(1..longest) {
            bytes.push(
                bytes[bytes.len() - back]
                    .wrapping_add(rng.u8(..=roughness))
                    .wrapping_sub(roughness / 2),
            );
        }
    }
    bytes.truncate(len);
    bytes
}

/// A texture that is one stored tile.
struct OneTile<F> {
    desc: TextureDesc,
    coding: TileCoding,
    bytes: Vec<u8>,
    decode: F,
}

impl<F: Fn(&[u8], &mut [u8]) -> Result<usize, String> + Send + Sync> TileSource for OneTile<F> {
    fn info(&self) -> SourceInfo {
        SourceInfo::new(self.desc).tiled(self.desc.extent)
    }

    fn read(&self, _: u32, _: Region, out: &mut [u8]) -> Result<()> {
        let len = (self.decode)(&self.bytes, out).map_err(Error::other)?;
        if len == out.len() { Ok(()) } else { Err(Error::other("it is short")) }
    }

    fn coding(&self, _: u32) -> Option<TileCoding> {
        Some(self.coding.clone())
    }

    fn read_coded(
        &self,
        _: u32,
        _: &[Region],
        out: &mut [u8],
    ) -> Result<Option<Vec<Range<usize>>>> {
        // Kernels must cope with any alignment.
        let place = self.bytes.len() % 19..self.bytes.len() % 19 + self.bytes.len();
        out[place.clone()].copy_from_slice(&self.bytes);
        Ok(Some(vec![place]))
    }
}

fn one_tile(
    name: String,
    (desc, coding, bytes): (TextureDesc, TileCoding, Vec<u8>),
    decode: impl Fn(&[u8], &mut [u8]) -> Result<usize, String> + Copy + Send + Sync + 'static,
) -> Case {
    let open =
        move |bytes| Ok(Arc::new(OneTile { desc, coding: coding.clone(), bytes, decode }) as _);
    Case { name, bytes, first_stored: 0, open: Box::new(open) }
}

pub(super) fn jpeg(rng: &mut Rng, longest: u32) -> Case {
    let (extent, is_grey) =
        (Extent::new(rng.u32(5..longest), rng.u32(1..longest)), rng.u32(..4) == 0);
    let sampling =
        [SamplingFactor::F_1_1, SamplingFactor::F_2_1, SamplingFactor::F_2_2][rng.usize(..3)];
    let (quality, interval) = (rng.u8(5..=100), [0, 0, 1, 2, 7, 40][rng.usize(..6)]);
    let (mut bytes, count) = (Vec::new(), if is_grey { 1 } else { 3 });
    let mut encoder = jpeg_encoder::Encoder::new(&mut bytes, quality);
    encoder.set_sampling_factor(sampling);
    encoder.set_restart_interval(interval);
    // With colour this encoder would write a scan for each component, and with restarts it omits codes.
    encoder.set_optimized_huffman_tables(is_grey && interval == 0 && rng.bool());
    let (texels, kind) =
        (picture(rng, extent.texels() as usize * count, count), [ColorType::Rgb, ColorType::Luma]);
    encoder
        .encode(&texels, extent.width as u16, extent.height as u16, kind[usize::from(is_grey)])
        .unwrap();

    let is_rgba = !is_grey && rng.bool();
    let samples =
        Samples { count: count + usize::from(is_rgba), bits: 8, is_planar: false, is_rgba };
    let format =
        Format::new(if is_grey { Channels::Grey } else { Channels::Rgba }, Encoding::Unorm8);
    let coding = TileCoding::jpeg(if is_rgba { JpegColor::YCbCr } else { JpegColor::Rgb }, &[]);
    let name =
        format!("JPEG {extent} x {count}, {sampling:?}, quality {quality}, interval {interval}");
    let desc = TextureDesc::new(extent.width, extent.height, format);
    one_tile(name, (desc, coding, bytes), move |data, out| {
        let len = pictures::jpeg(data, &[], extent, &samples, out)?;
        if samples.count == 3 {
            add_alpha(Encoding::Unorm8, out);
        }
        Ok(if samples.count == 3 { len / 3 * 4 } else { len })
    })
}

/// By either of two encoders, at any level, and perhaps with flushes, which make empty and fixed blocks.
fn deflate(rng: &mut Rng, plain: &[u8]) -> Vec<u8> {
    if rng.bool() {
        let mut compressor =
            libdeflater::Compressor::new(libdeflater::CompressionLvl::new(rng.i32(0..11)).unwrap());
        let mut bytes = vec![0; compressor.zlib_compress_bound(plain.len())];
        let len = compressor.zlib_compress(plain, &mut bytes).unwrap();
        return bytes[..len].to_vec();
    }
    let mut encoder =
        flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(rng.u32(0..10)));
    for part in plain.chunks(plain.len().div_ceil(rng.usize(1..12))) {
        encoder.write_all(part).unwrap();
        if rng.bool() {
            encoder.flush().unwrap();
        }
    }
    encoder.finish().unwrap()
}

pub(super) fn chunky(rng: &mut Rng, longest: u32) -> Case {
    let encoding =
        [Encoding::Srgb8, Encoding::Unorm16, Encoding::F16, Encoding::F32][rng.usize(..4)];
    let (count, size) = (rng.usize(1..=4), encoding.bytes());
    let channels = [Channels::Grey, Channels::GreyAlpha, Channels::Rgba, Channels::Rgba][count - 1];
    let extent = Extent::new(rng.u32(1..longest), rng.u32(1..longest / size as u32));
    let (is_deflated, is_big_endian) = (rng.u32(..8) > 0, rng.bool());
    let (predictor, number) =
        [(Predictor::None, 1), (Predictor::Integer, 2), (Predictor::Float, 3)]
            [if is_deflated { rng.usize(..3) } else { 0 }];
    let len = extent.texels() as usize * count * size;
    let plain = picture(rng, len, count * size);
    let (coding, bytes) = match is_deflated {
        true => (TileCoding::deflate(count as u32, predictor), deflate(rng, &plain)),
        false => (TileCoding::uncompressed(count as u32), plain),
    };
    let coding = if is_big_endian { coding.big_endian() } else { coding };
    let desc = TextureDesc::new(extent.width, extent.height, Format::new(channels, encoding));
    one_tile(
        format!("{extent} of {encoding:?}, {coding:?}"),
        (desc, coding, bytes),
        move |data, out| {
            let stored = &mut out[..len];
            if !is_deflated {
                stored.copy_from_slice(data);
            } else if streams::unzlib(data, stored)? < len {
                return Ok(0);
            }
            if is_big_endian && predictor != Predictor::Float {
                stored.chunks_mut(size).for_each(<[u8]>::reverse);
            }
            let samples = predictor::Samples { per_texel: count, bytes: size };
            stored
                .chunks_mut(len / extent.height as usize)
                .for_each(|row| samples.restore(number, row));
            if count == 3 {
                add_alpha(encoding, out);
            }
            Ok(out.len())
        },
    )
}

/// Without the feature, there is no such file to decode.
#[cfg(not(feature = "exr"))]
pub(super) use chunky as exr;

#[cfg(feature = "exr")]
pub(super) fn exr(rng: &mut Rng, longest: u32) -> Case {
    use exr::prelude::*;
    let size = Vec2(rng.usize(1..longest as usize), rng.usize(1..longest as usize / 3));
    let names: &[&str] =
        [&["Y"][..], &["Y", "A"], &["R", "G", "B"], &["R", "G", "B", "A", "Z"]][rng.usize(..4)];
    let is_half = rng.bool();
    let mut channel = |name: &&str| {
        let samples = match is_half && *name != "Z" {
            true => FlatSamples::F16(
                picture(rng, 2 * size.area(), 2)
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&b| f16::from_le_bytes(b))
                    .collect(),
            ),
            false => {
                FlatSamples::F32(bytemuck::pod_collect_to_vec(&picture(rng, 4 * size.area(), 4)))
            }
        };
        AnyChannel::new(*name, samples)
    };
    let channels = AnyChannels::sort(names.iter().map(&mut channel).collect());
    let encoding = Encoding {
        compression: [
            Compression::ZIP1,
            Compression::ZIP16,
            Compression::ZIP16,
            Compression::Uncompressed,
        ][rng.usize(..4)],
        blocks: [Blocks::ScanLines, Blocks::Tiles(Vec2(64, 64)), Blocks::Tiles(Vec2(50, 37))]
            [rng.usize(..3)],
        line_order: LineOrder::Increasing,
    };
    let layer_position = Vec2(rng.i32(-9..9), rng.i32(-9..9));
    let attributes = LayerAttributes { layer_position, ..LayerAttributes::default() };
    let mut file = std::io::Cursor::new(Vec::new());
    Image::from_layer(Layer::new(size, attributes, encoding, channels))
        .write()
        .non_parallel()
        .to_buffered(&mut file)
        .unwrap();
    let bytes = file.into_inner();
    Case {
        name: format!("EXR {size:?} of {names:?}, {encoding:?}"),
        first_stored: 400.min(bytes.len() / 2),
        bytes,
        open: Box::new(|bytes| crate::OpenOptions::new().open_bytes("a.exr", bytes)),
    }
}
