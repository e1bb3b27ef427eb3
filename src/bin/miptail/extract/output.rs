//! Writes samples as PNG, JPEG or EXR, a band of rows at a time, to a file or to standard output.

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use clap::ValueEnum;
use exr::block::writer::ChunksWriter;
use exr::block::{BlockIndex, UncompressedBlock};
use exr::math::Vec2;
use exr::meta::attribute::{ChannelDescription, Chromaticities, LineOrder};
use exr::meta::header::Header;
use image::ImageFormat;
use indicatif::ProgressBar;
use miptail::{PixelSize, SampleType};

use super::Arguments;
use super::samples::{BAND_ROWS, Samples};
use crate::Result;
use crate::work::{INTERRUPTED, Work};

const METRES_IN_AN_INCH: f64 = 0.0254;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Container {
    #[value(alias = "tif")]
    Tiff,
    Png,
    #[value(alias = "jpg")]
    Jpeg,
    Exr,
}

impl Container {
    pub(super) fn of(
        Arguments { output, format, native, encoding, .. }: &Arguments,
    ) -> Result<Self> {
        let container = match (*format, ImageFormat::from_path(output)) {
            (Some(format), _) => format,
            (_, Ok(ImageFormat::Tiff)) => Self::Tiff,
            (_, Ok(ImageFormat::Png)) => Self::Png,
            (_, Ok(ImageFormat::Jpeg)) => Self::Jpeg,
            (_, Ok(ImageFormat::OpenExr)) => Self::Exr,
            _ if output == "-" => {
                if *native {
                    Self::Tiff
                } else {
                    Self::Png
                }
            }
            _ => {
                return Err(format!(
                    "{}: the output must end in .png, .tif, .jpg or .exr",
                    output.display()
                )
                .into());
            }
        };
        match container {
            Self::Tiff
                if *native && matches!(encoding.of_tiff()?, miptail::Compression::Jpeg(_)) =>
            {
                Err("--native cannot be compressed with loss".into())
            }
            Self::Tiff => encoding.of_tiff().map(|_| container),
            _ if *native => Err("--native writes a TIFF, so name the output .tif".into()),
            _ if encoding.compression.is_some() => Err("--compression is for a TIFF".into()),
            Self::Png | Self::Exr if encoding.quality.is_some() => {
                Err("--quality is for JPEG".into())
            }
            _ => Ok(container),
        }
    }
}

/// A file is replaced only by a complete one.
pub struct Destination<'a>(&'a Path);

impl<'a> Destination<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self(path)
    }

    pub fn is_standard_output(&self) -> bool {
        self.0 == "-"
    }

    /// For a writer that makes its file itself, and goes back in it. Standard output then gets a copy.
    pub fn through_path(&self, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        if !self.is_standard_output() {
            return write(self.0);
        }
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("output");
        write(&path)?;
        std::io::copy(&mut File::open(path)?, &mut std::io::stdout().lock())?;
        Ok(())
    }

    /// For a writer that goes back in its file.
    pub fn through_file(
        &self,
        write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
    ) -> Result<()> {
        self.through_path(|path| {
            let named = |error: &dyn std::fmt::Display| format!("{}: {error}", path.display());
            if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
                return Err(named(&"not a regular file: for a pipe, write to -").into());
            }
            let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
            let file = tempfile::Builder::new()
                .prefix(".miptail-")
                .make_in(folder, |path| File::create_new(path));
            let file = file.map_err(|error| named(&error))?;
            let mut writer = BufWriter::new(file.as_file());
            write(&mut writer).map_err(|error| {
                if error.is::<miptail::Error>() { error } else { named(&error).into() }
            })?;
            writer.into_inner().map_err(|error| named(error.error()))?;
            Ok(file.persist(path).map(drop).map_err(|error| named(&error.error))?)
        })
    }

    pub fn through_stream(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        if !self.is_standard_output() {
            return self.through_file(|out| write(out));
        }
        let mut out = BufWriter::new(std::io::stdout().lock());
        write(&mut out)?;
        Ok(out.flush()?)
    }
}

/// The rows of the output, which must be asked for in order.
struct Rows<'a> {
    samples: &'a Samples,
    /// The band that was read last, and the row after it.
    band: Vec<u8>,
    end: u32,
    bar: ProgressBar,
}

impl<'a> Rows<'a> {
    fn new(samples: &'a Samples, work: &Work) -> Result<Self> {
        let bar = work.progress("rows")?;
        bar.set_length(samples.size.height.into());
        Ok(Self { samples, band: Vec::new(), end: 0, bar })
    }

    fn get(&mut self, y: u32) -> miptail::Result<&mut [u8]> {
        let len = self.samples.row_bytes();
        if y >= self.end {
            if INTERRUPTED.load(Relaxed) {
                return Err(miptail::Error::other("interrupted"));
            }
            self.end = (y + BAND_ROWS).min(self.samples.size.height);
            self.band.resize((self.end - y) as usize * len, 0);
            self.samples.read_rows(y, &mut self.band)?;
            self.bar.set_position(y.into());
        }
        Ok(&mut self.band[(y % BAND_ROWS) as usize * len..][..len])
    }
}

/// How many texels there are in a length, across and down.
fn density(samples: &Samples, metres: f64) -> Option<[f64; 2]> {
    let PixelSize::Metres(size) = samples.metadata.pixel_size? else { return None };
    Some(size.map(|side| metres / side))
}

pub fn png(samples: &Samples, out: &mut dyn Write, work: &Work) -> Result<()> {
    let mut header = png::Info::with_size(samples.size.width, samples.size.height);
    let is_deep = samples.sample_type == SampleType::U16;
    header.color_type =
        if samples.channels() == 3 { png::ColorType::Rgb } else { png::ColorType::Rgba };
    header.bit_depth = if is_deep { png::BitDepth::Sixteen } else { png::BitDepth::Eight };
    header.icc_profile = samples.metadata.icc_profile.as_deref().map(Into::into);
    // Deep values are otherwise taken for linear.
    header.srgb = (samples.is_srgb && is_deep && header.icc_profile.is_none())
        .then_some(png::SrgbRenderingIntent::Perceptual);
    let is_linear =
        !samples.is_srgb && samples.metadata.color_space == Some(miptail::ColorSpace::Linear);
    header.source_gamma =
        (is_linear && header.icc_profile.is_none()).then(|| png::ScaledFloat::new(1.0));
    let per_metre = density(samples, 1.0)
        .filter(|counts| counts.iter().all(|count| (0.5..i32::MAX.into()).contains(count)));
    header.pixel_dims = per_metre.map(|[x, y]| png::PixelDimensions {
        xppu: x.round() as u32,
        yppu: y.round() as u32,
        unit: png::Unit::Meter,
    });
    let mut encoder = png::Encoder::with_info(out, header)?;
    encoder.set_compression(png::Compression::Fast);
    let (mut writer, mut rows) = (encoder.write_header()?, Rows::new(samples, work)?);
    let mut stream = writer.stream_writer_with_size(1 << 18)?;
    for y in 0..samples.size.height {
        let row = rows.get(y)?;
        if is_deep {
            row.as_chunks_mut::<2>().0.iter_mut().for_each(|sample| sample.reverse());
        }
        stream.write_all(row)?;
    }
    stream.finish()?;
    Ok(writer.finish()?)
}

/// The encoder asks for rows, and has no way to be told of a failure.
struct JpegRows<'a> {
    size: [u16; 2],
    rows: &'a RefCell<miptail::Result<Rows<'a>>>,
}

impl jpeg_encoder::ImageBuffer for JpegRows<'_> {
    fn get_jpeg_color_type(&self) -> jpeg_encoder::JpegColorType {
        jpeg_encoder::JpegColorType::Ycbcr
    }

    fn width(&self) -> u16 {
        self.size[0]
    }

    fn height(&self) -> u16 {
        self.size[1]
    }

    fn fill_buffers(&self, y: u16, planes: &mut [Vec<u8>; 4]) {
        let mut rows = self.rows.borrow_mut();
        match rows.as_mut().map_err(|error| error.clone()).and_then(|rows| rows.get(y.into())) {
            Ok(row) => {
                for &[red, green, blue] in row.as_chunks().0 {
                    let components: [u8; 3] = jpeg_encoder::rgb_to_ycbcr(red, green, blue).into();
                    planes
                        .iter_mut()
                        .zip(components)
                        .for_each(|(plane, component)| plane.push(component));
                }
            }
            Err(error) => {
                planes[..3]
                    .iter_mut()
                    .for_each(|plane| plane.extend(std::iter::repeat_n(0, self.size[0].into())));
                *rows = Err(error);
            }
        }
    }
}

pub fn jpeg(samples: &Samples, quality: u8, out: &mut dyn Write, work: &Work) -> Result<()> {
    let (Ok(width), Ok(height)) = (samples.size.width.try_into(), samples.size.height.try_into())
    else {
        return Err(
            "a JPEG has at most 65535 texels a side: write TIFF or PNG, or choose a --size".into(),
        );
    };
    let mut encoder = jpeg_encoder::Encoder::new(out, quality);
    encoder.set_chroma_subsampling_method(jpeg_encoder::ChromaSubsamplingMethod::Average);
    samples.metadata.icc_profile.iter().try_for_each(|profile| encoder.add_icc_profile(profile))?;
    let units = [
        (METRES_IN_AN_INCH, jpeg_encoder::PixelDensityUnit::Inches),
        (0.01, jpeg_encoder::PixelDensityUnit::Centimeters),
    ];
    let fitting = units.into_iter().find_map(|(metres, unit)| {
        let [x, y] = density(samples, metres)
            .filter(|counts| counts.iter().all(|count| (0.5..65535.5).contains(count)))?;
        Some(jpeg_encoder::PixelDensity { density: (x.round() as u16, y.round() as u16), unit })
    });
    encoder.set_density(fitting.unwrap_or_default());
    let rows = RefCell::new(Ok(Rows::new(samples, work)?));
    encoder.encode_image(JpegRows { size: [width, height], rows: &rows })?;
    let outcome = rows.borrow().as_ref().map(drop).map_err(Clone::clone);
    Ok(outcome?)
}

pub fn exr(samples: &Samples, out: impl Write + Seek, work: &Work) -> Result<()> {
    let (width, height) = (samples.size.width as usize, samples.size.height as usize);
    let channels = ["A", "B", "G", "R"]
        .map(|name| ChannelDescription::named(name, exr::meta::attribute::SampleType::F32));
    let mut header = Header::new("".into(), (width, height), channels.into_iter().collect());
    header.own_attributes.layer_name = None;
    if let Some([across, down]) = density(samples, METRES_IN_AN_INCH) {
        (header.own_attributes.horizontal_density, header.shared_attributes.pixel_aspect) =
            (Some(across as f32), (down / across) as f32);
    }
    header.shared_attributes.chromaticities = samples.metadata.primaries.map(|points| {
        let [red, green, blue, white] = points.map(|[x, y]| Vec2(x, y));
        Chromaticities { red, green, blue, white }
    });
    let header = header.with_encoding(
        exr::compression::Compression::RLE,
        exr::meta::BlockDescription::ScanLines,
        LineOrder::Increasing,
    );
    let (mut rows, mut failure) = (Rows::new(samples, work)?, None);
    let written = exr::block::write(out, [header].into_iter().collect(), true, |meta, chunks| {
        for y in 0..height {
            let row = rows
                .get(y as u32)
                .map_err(|error| failure = Some(error))
                .map_err(|()| exr::error::Error::Aborted)?;
            let plane = |channel: usize| {
                row.as_chunks::<4>().0.iter().skip(channel).step_by(4).flatten().copied()
            };
            let index = BlockIndex {
                layer: 0,
                pixel_position: Vec2(0, y),
                pixel_size: Vec2(width, 1),
                level: Vec2(0, 0),
            };
            let block = UncompressedBlock { index, data: (0..4).rev().flat_map(plane).collect() };
            chunks.write_chunk(y, block.compress_to_chunk(&meta.headers)?)?;
        }
        Ok(())
    });
    failure.map_or_else(|| Ok(written?), |error| Err(error.into()))
}
