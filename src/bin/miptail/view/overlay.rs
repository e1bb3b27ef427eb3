//! What is drawn over the picture, in patches: residency, boxes and text.

use miptail::{Shape, Streamer, TextureId};
use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};

use super::camera::Camera;

const TINTS: [[u8; 3]; 6] =
    [[255, 140, 0], [60, 200, 70], [50, 130, 255], [190, 80, 230], [255, 60, 90], [0, 210, 210]];
const TEXT: RasterHeight = RasterHeight::Size16;

/// A rectangle of sRGB colours that have been multiplied by their alpha.
#[derive(Clone)]
pub struct Patch {
    /// Where it is in the window, which need not hold all of it.
    pub corner: [usize; 2],
    pub size: [usize; 2],
    pub pixels: Vec<[u8; 4]>,
}

fn scaled(value: u8, share: u8) -> u8 {
    ((u32::from(value) * u32::from(share) + 127) / 255) as u8
}

fn lay_over(pixel: &mut [u8; 4], above: [u8; 4]) {
    *pixel = std::array::from_fn(|c| above[c].saturating_add(scaled(pixel[c], 255 - above[3])));
}

fn blend(pixel: &mut [u8; 4], [red, green, blue]: [u8; 3], share: u8) {
    lay_over(pixel, [red, green, blue, 255].map(|value| scaled(value, share)));
}

/// The width and height of some lines of text.
fn measure(text: &str) -> [usize; 2] {
    let columns = text.lines().map(|line| line.chars().count()).max().unwrap_or(0);
    [columns * get_raster_width(FontWeight::Regular, TEXT), text.lines().count() * TEXT.val()]
}

impl Patch {
    pub fn filled(size: [usize; 2], color: [u8; 4]) -> Self {
        Self { corner: [0; 2], size, pixels: vec![color; size[0] * size[1]] }
    }

    pub fn of_text(text: &str) -> Self {
        let mut patch = Self::filled(measure(text), [0; 4]);
        patch.text([0; 2], text);
        patch
    }

    pub fn at(self, corner: [usize; 2]) -> Self {
        Self { corner, ..self }
    }

    /// Lays another patch over this one, which is at the window's corner.
    pub fn add(&mut self, above: &Self) {
        let rows = self.pixels.chunks_mut(self.size[0]).skip(above.corner[1]);
        for (row, others) in rows.zip(above.pixels.chunks(above.size[0].max(1))) {
            row.iter_mut()
                .skip(above.corner[0])
                .zip(others)
                .for_each(|(pixel, &other)| lay_over(pixel, other));
        }
    }

    /// Draws the edge of the rectangle from one pixel to another.
    pub fn outline(
        &mut self,
        [left, top]: [usize; 2],
        [right, bottom]: [usize; 2],
        color: [u8; 4],
    ) {
        let across = (left..=right).flat_map(|x| [[x, top], [x, bottom]]);
        for [x, y] in across.chain((top..=bottom).flat_map(|y| [[left, y], [right, y]])) {
            self.pixels[y * self.size[0] + x] = color;
        }
    }

    /// Tints each pixel by the finest resident level that the view can use, and outlines its tiles.
    pub fn residency(
        &mut self,
        streamer: &Streamer,
        id: TextureId,
        camera: &Camera,
        layer: u32,
    ) -> miptail::Result<()> {
        let (whole, lone) = (streamer.desc(id)?, [([0, 0], id)]);
        let members = streamer.members(id).unwrap_or(&lone);
        let grid = [0, 1].map(|i| members.iter().map(|member| member.0[i] + 1).max().unwrap_or(1));
        let cell = [whole.extent().width / grid[0], whole.extent().height / grid[1]].map(f64::from);
        let mut tiles = Vec::new();
        for &([u, v], member) in members {
            let (desc, place) = (streamer.desc(member)?, [u, grid[1] - 1 - v]);
            let finest = (camera.scale * f64::from(desc.extent().width) / cell[0]).log2() as u32;
            for (level, region) in streamer.resident(member)? {
                let size = desc.level_extent(level);
                let pixel = |i: usize, texel: u32| {
                    let at = (f64::from(place[i])
                        + f64::from(texel) / f64::from([size.width, size.height][i]))
                        * cell[i];
                    ((at - camera.corner[i]) / camera.scale)
                        .round()
                        .clamp(-1.0, camera.window[i] + 1.0) as i32
                };
                let z = if desc.shape() == Shape::Volume {
                    (layer >> level).min(size.depth - 1)
                } else {
                    layer
                };
                if level >= finest && (region.z..region.z + region.depth).contains(&z) {
                    let (columns, rows) = (
                        pixel(0, region.x)..pixel(0, region.x + region.width),
                        pixel(1, region.y)..pixel(1, region.y + region.height),
                    );
                    tiles.push((level, columns, rows));
                }
            }
        }
        tiles.sort_by_key(|tile| tile.0);
        let (mut is_tinted, [width, height]) =
            (vec![false; self.pixels.len()], camera.window.map(|side| side as i32));
        let mut labels = Vec::new();
        for (level, columns, rows) in tiles {
            for y in rows.start.max(0)..rows.end.min(height) {
                for x in columns.start.max(0)..columns.end.min(width) {
                    let (i, is_edge) =
                        ((y * width + x) as usize, [x == columns.start, y == rows.start]);
                    if !std::mem::replace(&mut is_tinted[i], true) {
                        let share = if is_edge.contains(&true) { 220 } else { 70 };
                        blend(&mut self.pixels[i], TINTS[level as usize % TINTS.len()], share);
                        labels.extend(
                            (is_edge == [true; 2] && columns.len() > 40).then_some((level, [x, y])),
                        );
                    }
                }
            }
        }
        labels
            .into_iter()
            .for_each(|(level, at)| self.text(at.map(|at| at as usize + 1), &level.to_string()));
        Ok(())
    }

    /// White on a dark box, cut off at the patch's edges.
    fn text(&mut self, [left, top]: [usize; 2], text: &str) {
        let (advance, height) = (get_raster_width(FontWeight::Regular, TEXT), TEXT.val());
        let columns = text.lines().map(|line| line.chars().count()).max().unwrap_or(0);
        for (row, line) in text.lines().enumerate() {
            for (column, letter) in
                line.chars().chain(std::iter::repeat(' ')).take(columns).enumerate()
            {
                let glyph = [letter, '?']
                    .into_iter()
                    .find_map(|letter| get_raster(letter, FontWeight::Regular, TEXT));
                for (y, inks) in
                    (top + row * height..).zip(glyph.iter().flat_map(|glyph| glyph.rows()))
                {
                    for (x, &ink) in (left + column * advance..self.size[0]).zip(inks) {
                        let Some(pixel) = self.pixels.get_mut(y * self.size[0] + x) else { return };
                        blend(pixel, [0; 3], 190);
                        blend(pixel, [255; 3], ink);
                    }
                }
            }
        }
    }
}
