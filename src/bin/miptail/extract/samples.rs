//! The samples that `extract` writes: RGB or RGBA, as deep as the source where the container allows.

use miptail::{
    Alpha, Bands, Channels, Encoding, Extent, Format, Metadata, PixelType, Region, SampleType,
    SourceInfo, TextureDesc, TileSource,
};

use super::Arguments;
use super::input::{Input, needs_floats};
use super::output::Container;
use crate::Result;
use crate::range::to_srgb;

/// Rows are read in bands that end at multiples of this, as tiles do.
pub const BAND_ROWS: u32 = 256;
/// Floats are converted in pieces of at most this many pixels.
const PIECE_PIXELS: u32 = 1 << 20;

/// The alpha that marks a pixel past the picture's edges, since no texel has it.
const MARGIN: f32 = f32::MIN;

pub struct Samples {
    input: Input,
    pub size: Extent,
    pub sample_type: SampleType,
    /// What the fourth channel is. If it is opaque, there are only three.
    pub alpha: Alpha,
    /// Whether the values are encoded as sRGB.
    pub is_srgb: bool,
    pub metadata: Metadata,
    /// Otherwise the reader's bytes are the samples.
    takes_floats: bool,
    encodes_srgb: bool,
    /// Colour is multiplied by alpha to this power, since only EXR is premultiplied.
    alpha_power: i32,
    /// The source's alpha, unless that is data which is dropped.
    own_alpha: Alpha,
    /// From 0 to 1.
    fill: [f64; 4],
}

impl Samples {
    pub(super) fn new(input: Input, container: Container, arguments: &Arguments) -> Result<Self> {
        let (Arguments { raw, reading, work, .. }, encoding) =
            (arguments, input.desc.format().encoding());
        let (is_float, is_bytes) = (
            matches!(encoding, Encoding::F16 | Encoding::F32),
            matches!(encoding, Encoding::Unorm8 | Encoding::Srgb8),
        );
        let sample_type = match container {
            Container::Exr => SampleType::F32,
            Container::Tiff if is_float && !input.is_recoded => SampleType::F32,
            _ if is_bytes || container == Container::Jpeg => SampleType::U8,
            _ => SampleType::U16,
        };
        let wants_data = *raw || reading.channels.len() == 4 || reading.alpha.is_some();
        let own_alpha = if input.desc.alpha() == Alpha::Data && !wants_data {
            Alpha::Opaque
        } else {
            input.desc.alpha()
        };
        let associated =
            if container == Container::Exr { Alpha::Premultiplied } else { Alpha::Straight };
        let alpha = match own_alpha {
            _ if container == Container::Jpeg => Alpha::Opaque,
            Alpha::Opaque
                if sample_type == SampleType::F32
                    || (input.has_margins && arguments.fill.is_none()) =>
            {
                associated
            }
            Alpha::Straight | Alpha::Premultiplied if !raw => associated,
            other => other,
        };
        let alpha_power = match (own_alpha, associated) {
            (Alpha::Straight, Alpha::Premultiplied) if !raw => 1,
            (Alpha::Premultiplied, Alpha::Straight) if !raw => -1,
            _ => 0,
        };
        let takes_floats = !is_bytes
            || own_alpha == Alpha::Data
            || needs_floats(arguments, container, input.range);
        // The reader gives linear light, unless the source was opened so that it decodes nothing.
        let is_light = (is_float && !raw && input.range.is_none()) || encoding == Encoding::Srgb8;
        let encodes_srgb = takes_floats && is_light && sample_type != SampleType::F32;
        let white = Bands::new(1, sample_type).white;
        let fill = match arguments.fill {
            Some(value) => [value / white, value / white, value / white, 1.0],
            None if container == Container::Jpeg => [1.0; 4],
            None => [0.0; 4],
        };
        let mut metadata = input.metadata.clone();
        // A profile must describe RGB, with the curve that the samples have.
        let is_recoded = input.range.is_some()
            || (is_float && encodes_srgb)
            || (input.is_srgb && container == Container::Exr);
        metadata.icc_profile.take_if(|profile| is_recoded || profile.get(16..20) != Some(b"RGB "));
        let (size, is_srgb) = (
            Extent::new(input.cut.size[0], input.cut.size[1]),
            input.is_srgb || encodes_srgb || input.range.is_some(),
        );
        let samples = Self {
            input,
            size,
            sample_type,
            alpha,
            is_srgb,
            metadata,
            takes_floats,
            encodes_srgb,
            alpha_power,
            own_alpha,
            fill,
        };
        samples.notes().into_iter().flatten().for_each(|note| work.note(note));
        Ok(samples)
    }

    fn notes(&self) -> [Option<String>; 2] {
        let Input { bands, range, desc, metadata, .. } = &self.input;
        let colors = if desc.format().channels() == Channels::Rgba {
            3
        } else {
            1 + u32::from(desc.format().channels() == Channels::Rg)
        };
        let kept = colors + u32::from(self.own_alpha != Alpha::Opaque);
        let dropped = bands
            .filter(|bands| bands.count > kept)
            .map(|bands| format!("only {kept} of its {} bands are written", bands.count));
        let is_scaled = |bands: &Bands| {
            bands.white > 1.0
                && bands.white != Bands::new(1, self.sample_type).white
                && !(self.input.is_srgb || self.input.is_recoded)
        };
        let scaled = bands.filter(is_scaled).filter(|_| range.is_none()).map(|bands| {
            format!(
                "its {} values are scaled so that {} is white",
                metadata.stored_type, bands.white
            )
        });
        let losses: Vec<_> = scaled.into_iter().chain(dropped).collect();
        [
            range.map(|range| {
                format!("Values from {range} are shown from black to white: see --range.")
            }),
            (!losses.is_empty()).then(|| {
                format!(
                    "In this output {}: --native keeps them as they are stored.",
                    losses.join(", and ")
                )
            }),
        ]
    }

    pub fn backend_name(&self) -> &'static str {
        self.input.backend_name()
    }

    pub fn channels(&self) -> usize {
        if self.alpha == Alpha::Opaque { 3 } else { 4 }
    }

    pub fn row_bytes(&self) -> usize {
        self.size.width as usize * self.channels() * self.sample_type.bytes()
    }

    /// Fills `out` with whole rows from `y` on, in the machine's byte order.
    pub fn read_rows(&self, y: u32, out: &mut [u8]) -> miptail::Result<()> {
        let (width, row_bytes) = (self.size.width, self.row_bytes());
        let window = |y, rows: &[u8]| Region::new(0, y, width, (rows.len() / row_bytes) as u32);
        if !self.takes_floats {
            let kind = if self.channels() == 3 { PixelType::Rgb8 } else { PixelType::Rgba8 };
            return self.input.read(
                window(y, out),
                kind,
                self.fill.map(|value| value * 255.0),
                out,
            );
        }
        let (step, mut colors) =
            ((PIECE_PIXELS / width).max(1).next_power_of_two() as usize, Vec::<[f32; 4]>::new());
        for (y, out) in (y..).step_by(step).zip(out.chunks_mut(step * row_bytes)) {
            colors.resize(window(y, out).extent().texels() as usize, [0.0; 4]);
            self.input.read(
                window(y, out),
                PixelType::Float,
                [0.0, 0.0, 0.0, MARGIN.into()],
                bytemuck::cast_slice_mut(&mut colors),
            )?;
            for (&color, pixel) in colors.iter().zip(out.chunks_mut(row_bytes / width as usize)) {
                for (value, sample) in
                    self.convert(color).into_iter().zip(pixel.chunks_mut(self.sample_type.bytes()))
                {
                    match sample.len() {
                        1 => sample[0] = (value * 255.0 + 0.5) as u8,
                        2 => {
                            sample.copy_from_slice(&((value * 65535.0 + 0.5) as u16).to_ne_bytes())
                        }
                        _ => sample.copy_from_slice(&value.to_ne_bytes()),
                    }
                }
            }
        }
        Ok(())
    }

    fn convert(&self, [red, green, blue, alpha]: [f32; 4]) -> [f32; 4] {
        if alpha == MARGIN {
            return self.fill.map(|value| value as f32);
        }
        let alpha = if self.own_alpha == Alpha::Opaque { 1.0 } else { alpha };
        let factor =
            if self.alpha_power > 0 || alpha > 0.0 { alpha.powi(self.alpha_power) } else { 1.0 };
        let range = self.input.range.map(|range| range.in_texels());
        let [red, green, blue] = [red, green, blue].map(|value| {
            let value = if self.encodes_srgb { to_srgb(value * factor) } else { value * factor };
            let value = range.map_or(value, |[black, white]| {
                if alpha > 0.0 { (value - black) / (white - black) } else { 0.0 }
            });
            // With no alpha to carry it, transparency shows the fill.
            let shows_fill = self.alpha == Alpha::Opaque
                && matches!(self.own_alpha, Alpha::Straight | Alpha::Premultiplied);
            if shows_fill { value * alpha + self.fill[0] as f32 * (1.0 - alpha) } else { value }
        });
        [red, green, blue, alpha]
    }
}

/// A TIFF is baked from this. It has no bands but its samples.
impl TileSource for Samples {
    fn info(&self) -> SourceInfo {
        let encoding = match self.sample_type {
            SampleType::U8 if self.is_srgb => Encoding::Srgb8,
            SampleType::U8 => Encoding::Unorm8,
            SampleType::U16 => Encoding::Unorm16,
            _ => Encoding::F32,
        };
        let desc = TextureDesc::new(
            self.size.width,
            self.size.height,
            Format::new(Channels::Rgba, encoding),
        );
        SourceInfo::new(desc.with_alpha(self.alpha)).tiled(Extent::new(self.size.width, BAND_ROWS))
    }

    fn read(&self, _: u32, region: Region, out: &mut [u8]) -> miptail::Result<()> {
        if self.channels() == 4 {
            return self.read_rows(region.y, out);
        } else if !self.takes_floats {
            return self.input.read(
                region,
                PixelType::Rgba8,
                self.fill.map(|value| value * 255.0),
                out,
            );
        }
        let (mut rows, size) = (vec![0; out.len() / 4 * 3], 3 * self.sample_type.bytes());
        self.read_rows(region.y, &mut rows)?;
        out.chunks_mut(size / 3 * 4)
            .zip(rows.chunks(size))
            .for_each(|(texel, pixel)| texel[..size].copy_from_slice(pixel));
        Ok(())
    }

    fn metadata(&self) -> Metadata {
        self.metadata.clone()
    }
}
