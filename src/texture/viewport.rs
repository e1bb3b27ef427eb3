//! A window onto a texture, and the lookups that draw it.

use std::ops::Range;

use super::{Alpha, Lookup, Sample, Shape, TextureDesc, srgb};
use crate::Result;
use crate::error::require;

/// What [`Streamer::draw`](crate::Streamer::draw) shows of a texture, and how brightly.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Viewport {
    size: [u32; 2],
    corner: [f64; 2],
    scale: f64,
    layer: u32,
    exposure: f32,
    range: Option<[f32; 2]>,
    background: [f32; 3],
}

impl Viewport {
    /// This many pixels, each a texel of level 0, from the top left of the texture, over black.
    pub const fn new(width: u32, height: u32) -> Self {
        let (corner, background) = ([0.0; 2], [0.0; 3]);
        Self {
            size: [width, height],
            corner,
            scale: 1.0,
            layer: 0,
            exposure: 0.0,
            range: None,
            background,
        }
    }

    /// Puts the top left corner at a place in texels of level 0, which can be outside the texture,
    /// and makes a pixel `texels_per_pixel` wide.
    pub const fn at(self, corner: [f64; 2], texels_per_pixel: f64) -> Self {
        Self { corner, scale: texels_per_pixel, ..self }
    }

    /// Shows a layer, or a slice of a volume.
    pub const fn layer(self, layer: u32) -> Self {
        Self { layer, ..self }
    }

    /// Doubles colours this many times.
    pub const fn exposure(self, stops: f32) -> Self {
        Self { exposure: stops, ..self }
    }

    /// Shows data, such as heights: sampled values from `black` to `white` are spread evenly over the
    /// display's codes. Without this they are linear light from 0 to 1.
    pub const fn range(self, black: f32, white: f32) -> Self {
        Self { range: Some([black, white]), ..self }
    }

    /// Sets the linear colour around the texture, and behind it where it is transparent.
    pub const fn background(self, background: [f32; 3]) -> Self {
        Self { background, ..self }
    }

    /// Its width and height, in pixels.
    pub const fn size(&self) -> [u32; 2] {
        self.size
    }

    /// `grid` is the columns and rows of a UDIM set, of which `desc` is then the mosaic. `flips_v` says
    /// that the texture's v runs upward.
    pub(crate) fn raster(
        &self,
        desc: &TextureDesc,
        grid: Option<[u32; 2]>,
        flips_v: bool,
        pixels: usize,
    ) -> Result<Raster> {
        let (&Self { size: [width, height], corner, scale, layer, .. }, sides) =
            (self, desc.extent.axes().map(f64::from));
        require!(
            u64::from(width) * u64::from(height) == pixels as u64 && pixels < 1 << 30,
            "a viewport of {width}x{height} cannot be drawn into {pixels} pixels"
        );
        require!(
            corner.iter().all(|texel| texel.is_finite()) && (1e-9..1e9).contains(&scale),
            "a viewport cannot be at {corner:?}, with {scale} texels a pixel"
        );
        let stretch = self.range.map(|[black, white]| [black, 1.0 / (white - black)]);
        require!(
            stretch.iter().flatten().all(|number| number.is_finite()),
            "a viewport cannot show the range {:?}",
            self.range
        );
        require!(layer < desc.extent.depth, "there is no layer {layer} in {}", desc.extent);
        let pixel_at = |i: usize, texel: f64| {
            (((texel - corner[i]) / scale - 0.5).ceil() as u32).min(self.size[i])
        };
        let inside = [0, 1].map(|i| pixel_at(i, 0.0)..pixel_at(i, sides[i]));
        let start = [0, 1].map(|i| corner[i] + (f64::from(inside[i].start) + 0.5) * scale);
        let [(u, du), (v, dv)] = [0, 1].map(|i| {
            let units = f64::from(grid.map_or(1, |grid| grid[i])) / sides[i];
            ((start[i] * units) as f32, (scale * units) as f32)
        });
        let (level, rows) = (scale.log2() as f32, grid.map_or(1, |grid| grid[1]) as f32);
        let (v, dv) = if flips_v { (rows - v, -dv) } else { (v, dv) };
        let (first, step) = match grid {
            Some(_) => (Lookup::grad([u, v], [du, 0.0], [0.0, dv]), [du, dv]),
            None if desc.shape == Shape::Volume => (
                Lookup::volume_level([u, v, (layer as f32 + 0.5) / sides[2] as f32], level),
                [du, dv],
            ),
            None => {
                let (origin, offset) =
                    (start.map(|at| at as i32), start.map(|at| at.fract() as f32));
                (Lookup::level_at(origin, offset, level).layer(layer), [scale as f32; 2])
            }
        };
        let (gain, background) = (self.exposure.exp2(), self.background);
        Ok(Raster { width, inside, first, step, stretch, gain, background, alpha: desc.alpha })
    }
}

/// A viewport as backends draw it. `lookups.cu` and `lookups.wgsl` do the same sums.
pub(crate) struct Raster {
    pub width: u32,
    /// The columns and rows of pixels that show the texture.
    pub inside: [Range<u32>; 2],
    /// That of the first such pixel, and how its position moves from one to the next.
    pub first: Lookup,
    pub step: [f32; 2],
    /// The value that is black, and one over the distance to white.
    pub stretch: Option<[f32; 2]>,
    pub gain: f32,
    pub background: [f32; 3],
    pub alpha: Alpha,
}

impl Raster {
    pub fn background_pixel(&self) -> [u8; 4] {
        let [red, green, blue] = self.background.map(|value| srgb::TABLES.encode(value));
        [red, green, blue, 255]
    }

    /// Fills what is left and right of the texture in a row of pixels.
    pub fn draw_margins(&self, row: &mut [[u8; 4]]) {
        row[..self.inside[0].start as usize].fill(self.background_pixel());
        row[self.inside[0].end as usize..].fill(self.background_pixel());
    }

    /// The lookup of a pixel, counted from the first that shows the texture.
    pub fn lookup(&self, x: usize, y: usize) -> Lookup {
        let mut lookup = self.first;
        lookup.position[0] += x as f32 * self.step[0];
        lookup.position[1] += y as f32 * self.step[1];
        lookup
    }

    /// Turns colours into pixels, over the background. The colours are overwritten.
    #[inline(always)]
    pub fn encode(&self, colors: &mut [[f32; 4]], pixels: &mut [[u8; 4]]) {
        if let Some([black, scale]) = self.stretch {
            let linear = &srgb::TABLES.linear;
            for value in colors.iter_mut().flat_map(|color| &mut color[..3]) {
                *value = linear[usize::from(((*value - black) * scale * 255.0 + 0.5) as u8)];
            }
        }
        if matches!(self.alpha, Alpha::Straight | Alpha::Premultiplied) {
            let ([red, green, blue], is_straight) =
                (self.background, self.alpha == Alpha::Straight);
            for color in &mut *colors {
                let (own, behind) =
                    (self.gain * if is_straight { color[3] } else { 1.0 }, 1.0 - color[3]);
                *color =
                    std::array::from_fn(|c| color[c] * own + [red, green, blue, 0.0][c] * behind);
            }
        } else if self.gain != 1.0 {
            colors.as_flattened_mut().iter_mut().for_each(|value| *value *= self.gain);
        }
        for value in colors.as_flattened_mut() {
            *value = f32::from_bits(srgb::display_index(*value));
        }
        let codes = &*srgb::DISPLAY;
        for (pixel, indices) in pixels.iter_mut().zip(&*colors) {
            let code = |c: usize| codes[indices[c].to_bits() as usize % srgb::DISPLAY_STEPS];
            *pixel = [code(0), code(1), code(2), 255];
        }
    }

    /// Draws the part of a whole row of pixels that shows the texture, sample by sample. Returns whether it
    /// was exact.
    pub fn draw_row(
        &self,
        y: usize,
        row: &mut [[u8; 4]],
        sample: impl Fn(&Lookup) -> Sample,
    ) -> bool {
        let mut is_exact = true;
        let color = |x| {
            let Sample { color, exact } = sample(&self.lookup(x, y));
            is_exact &= exact;
            color
        };
        let pixels = &mut row[self.inside[0].start as usize..self.inside[0].end as usize];
        self.encode(&mut (0..pixels.len()).map(color).collect::<Vec<_>>(), pixels);
        is_exact
    }
}
