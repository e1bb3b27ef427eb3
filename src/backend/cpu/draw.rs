//! Drawing a view by patches, rather than by samples.
//!
//! A view is aligned with its texture's axes, so its filter is separable. The picture is cut into patches
//! whose pixels all read the same tiles. Within one, each row of texels is decoded and filtered across
//! once, however many rows of pixels it goes into.

use std::ops::Range;

use fearless_simd::{Level, dispatch};

use super::sampler::FrameReader;
use super::view::View;
use crate::filter::{Texel, Texture, mix};
use crate::texture::{Alpha, Detail, Filter, Format, Raster, TextureId, Tile, Why};

/// A band of the picture has at most this many rows, so that every thread gets some.
const BAND_ROWS: usize = 64;

/// Where one column or row of pixels lies on a level: a texel, and the weight of the next.
#[derive(Clone, Copy)]
struct Tap {
    texel: i64,
    fraction: f32,
}

impl Tap {
    /// The last texel that has any weight.
    fn last(self) -> i64 {
        self.texel + i64::from(self.fraction > 0.0)
    }
}

/// One view of one flat or layered texture.
pub(super) struct Drawing<'a> {
    view: &'a View,
    id: TextureId,
    texture: &'a Texture,
    raster: &'a Raster,
    origin: [i32; 2],
    /// The finer level that it asks for, and the weight of the next.
    level: u32,
    blend: f32,
    /// Its columns, cut wherever they go on to other tiles.
    runs: Vec<Range<usize>>,
}

/// The rows of one level beneath a patch, filtered across.
struct Rows<'a> {
    reader: FrameReader<'a>,
    level: u32,
    layer: u32,
    /// The first texel of a row that any pixel reads.
    first: i64,
    /// For each column of pixels, its two texels counted from that, and the weight of the second.
    taps: Vec<([u32; 2], f32)>,
    decoded: Vec<Texel>,
    /// The two rows that were used last, each in the place that its number's lowest bit names.
    filtered: [(Option<i64>, Vec<Texel>); 2],
}

impl Rows<'_> {
    #[inline(always)]
    fn prepare(&mut self, y: i64) {
        let (number, row) = &mut self.filtered[y as usize % 2];
        if number.replace(y) == Some(y) {
            return;
        }
        self.reader.read_row(self.level, [self.first, y], self.layer, &mut self.decoded);
        row.resize(self.taps.len(), [0.0; 4]);
        let decoded = &self.decoded[..];
        for (out, &([left, right], fraction)) in row.iter_mut().zip(&self.taps) {
            // A weight of zero would turn an infinite texel into NaN.
            let left = decoded[left as usize];
            *out =
                if fraction == 0.0 { left } else { mix(left, decoded[right as usize], fraction) };
        }
    }

    /// Gives `put` each value of one row of pixels, with its place in `colors`.
    #[inline(always)]
    fn blend(&mut self, tap: Tap, colors: &mut [Texel], put: impl Fn(&mut f32, f32)) {
        let numbers = [tap.texel, tap.last()];
        for y in numbers {
            self.prepare(y);
        }
        let [upper, lower] = numbers.map(|y| self.filtered[y as usize % 2].1.as_flattened());
        for ((out, upper), lower) in colors.as_flattened_mut().iter_mut().zip(upper).zip(lower) {
            let mixed = upper * (1.0 - tap.fraction) + lower * tap.fraction;
            put(out, if tap.fraction == 0.0 { *upper } else { mixed });
        }
    }
}

/// Some columns and rows of pixels, counted from the first that shows the texture.
type Patch<'a> = [&'a Range<usize>; 2];

impl<'a> Drawing<'a> {
    /// Returns `None` for a volume or a UDIM set, which must be drawn by samples.
    pub fn new(view: &'a View, id: TextureId, raster: &'a Raster) -> Option<Self> {
        let (texture, origin) = (view.texture(id)?, raster.first.origin?);
        let Detail::Level(level) = raster.first.detail else { return None };
        let (level, blend) = texture.levels_for(level);
        let mut drawing =
            Self { view, id, texture, raster, origin, level, blend, runs: Vec::new() };
        drawing.runs = drawing.cut(0, usize::MAX);
        Some(drawing)
    }

    /// Its rows, in bands that [`draw_band`](Self::draw_band) takes.
    pub fn bands(&self) -> Vec<Range<usize>> {
        self.cut(1, BAND_ROWS)
    }

    fn tap(&self, axis: usize, level: u32, pixel: usize) -> Tap {
        let desc = &self.texture.layout.desc;
        let offset = self.raster.first.position[axis] + pixel as f32 * self.raster.step[axis];
        let scale =
            f64::from(desc.level_extent(level).axes()[axis]) / f64::from(desc.extent.axes()[axis]);
        let at = (f64::from(self.origin[axis]) + f64::from(offset)) * scale;
        if self.texture.sampler.filter == Filter::Point {
            return Tap { texel: at as i64, fraction: 0.0 };
        }
        // No pixel is left of the texture, so this rounds down.
        let texel = (at + 0.5) as i64 - 1;
        Tap { texel, fraction: (at - 0.5 - texel as f64) as f32 }
    }

    /// Cuts an axis into runs of at most `longest` pixels that read the same tiles.
    fn cut(&self, axis: usize, longest: usize) -> Vec<Range<usize>> {
        let layout = &self.texture.layout;
        let tiles_of = |pixel| {
            [self.level, self.last_level()].map(|level| {
                let (tap, size) =
                    (self.tap(axis, level, pixel), layout.desc.level_extent(level).axes()[axis]);
                // Past the end, the address mode may lead to any tile.
                let tile = |texel: i64| {
                    (texel < size.into()).then(|| texel.div_euclid(layout.tile.axes()[axis].into()))
                };
                [tile(tap.texel), tile(tap.last())]
            })
        };
        let keys: Vec<_> = (0..self.raster.inside[axis].len()).map(tiles_of).collect();
        let lengths =
            keys.chunk_by(|a, b| a == b).flat_map(|run| run.chunks(longest)).map(<[_]>::len);
        lengths.scan(0, |start, len| Some(std::mem::replace(start, *start + len)..*start)).collect()
    }

    fn last_level(&self) -> u32 {
        self.level + u32::from(self.blend > 0.0)
    }

    /// Draws the part of some whole rows of pixels that shows the texture. Returns whether it was exact.
    pub fn draw_band(&self, rows: &Range<usize>, pixels: &mut [[u8; 4]]) -> bool {
        let inexact = self.runs.iter().filter(|columns| !self.draw_patch([columns, rows], pixels));
        inexact.count() == 0
    }

    /// Each row of a patch within its band's pixels, with its number.
    fn lines<'p>(
        &self,
        [columns, rows]: Patch,
        pixels: &'p mut [[u8; 4]],
    ) -> impl Iterator<Item = (usize, &'p mut [[u8; 4]])> + use<'p> {
        let (left, len) = (self.raster.inside[0].start as usize + columns.start, columns.len());
        rows.clone().zip(
            pixels.chunks_mut(self.raster.width as usize).map(move |line| &mut line[left..][..len]),
        )
    }

    /// Starts to read a level beneath a patch. If a tile there is missing, it reports that instead.
    fn rows(&self, level: u32, why: Why, patch @ [columns, _]: Patch) -> Option<Rows<'a>> {
        let [across, down] = [0, 1].map(|axis| {
            [
                self.tap(axis, level, patch[axis].start).texel,
                self.tap(axis, level, patch[axis].end - 1).last(),
            ]
        });
        let (mut reader, layer) = (self.view.reader(self.texture, why), self.raster.first.layer);
        // The texels inside each edge count too, since one beyond the level may be on any tile, or on none.
        let with_inner =
            |[first, last]: [i64; 2]| [first, (first + 1).min(last), (last - 1).max(first), last];
        for corner in with_inner(down).into_iter().flat_map(|y| with_inner(across).map(|x| [x, y]))
        {
            reader.read_row(level, corner, layer, &mut [[0.0; 4]]);
        }
        let relative = |pixel| {
            let tap = self.tap(0, level, pixel);
            ([tap.texel, tap.last()].map(|texel| (texel - across[0]) as u32), tap.fraction)
        };
        (!reader.pages.has_missed).then(|| Rows {
            reader,
            level,
            layer,
            first: across[0],
            taps: columns.clone().map(relative).collect(),
            decoded: vec![[0.0; 4]; (across[1] - across[0] + 1) as usize],
            filtered: Default::default(),
        })
    }

    fn draw_patch(&self, patch: Patch, pixels: &mut [[u8; 4]]) -> bool {
        let coarse = (self.blend > 0.0).then(|| self.rows(self.level + 1, Why::Asked, patch));
        match (self.rows(self.level, Why::Asked, patch), coarse) {
            (None, _) | (_, Some(None)) => {
                self.draw_stand_in(patch, pixels);
                false
            }
            (Some(fine), coarse) => {
                self.draw_levels(fine, coarse.flatten(), patch, pixels);
                true
            }
        }
    }

    /// Draws a patch from one level, or from a blend of two, with the widest vectors that the processor has.
    fn draw_levels(
        &self,
        mut fine: Rows,
        mut coarse: Option<Rows>,
        patch: Patch,
        pixels: &mut [[u8; 4]],
    ) {
        // Then a texel's bytes are its pixel's.
        let is_copy = coarse.is_none()
            && self.texture.format == Format::RGBA8_SRGB
            && matches!(self.raster.alpha, Alpha::Opaque | Alpha::Data)
            && (self.raster.gain, self.raster.stretch) == (1.0, None)
            && (0..).zip(&fine.taps).all(|(x, tap)| tap.0 == [x, x]);
        let (mut colors, weight) = (vec![[0.0; 4]; fine.taps.len()], self.blend);
        dispatch!(Level::new(), _simd => for (y, line) in self.lines(patch, pixels) {
            let tap = self.tap(1, fine.level, y);
            let start = [fine.first, tap.texel];
            if is_copy && tap.fraction == 0.0 && fine.reader.copy_opaque(fine.level, start, fine.layer, line) {
                continue;
            }
            fine.blend(tap, &mut colors, |out, value| *out = value);
            if let Some(coarse) = &mut coarse {
                let tap = self.tap(1, coarse.level, y);
                coarse.blend(tap, &mut colors, |out, value| *out = *out * (1.0 - weight) + value * weight);
            }
            self.raster.encode(&mut colors, line);
        });
    }

    /// Draws a patch from the finest level that has all of it.
    fn draw_stand_in(&self, patch @ [columns, _]: Patch, pixels: &mut [[u8; 4]]) {
        let layout = &self.texture.layout;
        for level in self.level..layout.desc.levels() {
            if let Some(rows) = self.rows(level, Why::for_level(level, self.last_level()), patch) {
                return self.draw_levels(rows, None, patch, pixels);
            } else if layout.in_tail(level) {
                break;
            }
        }
        let tail = layout.tile_at(self.texture.slot, Tile::TAIL, [0, 0, self.raster.first.layer]);
        let is_patched = self.view.patched_tail(tail).is_some();
        for (y, line) in self.lines(patch, pixels) {
            let color = |x| match is_patched {
                true => self.view.sample(self.id, &self.raster.lookup(x, y)).color,
                false => self.texture.sampler.fallback,
            };
            self.raster.encode(&mut columns.clone().map(color).collect::<Vec<_>>(), line);
        }
    }
}
