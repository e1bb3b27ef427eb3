//! The bilinear taps of a plain lookup, which lie along a line. Nearly all the time of a renderer's lookups
//! is spent here.

use std::sync::atomic::Ordering::Relaxed;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x4, i32x4};

use super::texels::Table;
use super::{Pages, Plan, Reader, Texel, Texture, Words, add, mix};
use crate::texture::Address;

/// One texel, in fixed point. That leaves room for a place 2⁷ times as far out as the widest texture is wide.
const ONE: i64 = 1 << FRACTION_BITS;
const FRACTION_BITS: u32 = 20;

/// Rounds texels to fixed point, more quickly than a cast. What is out of range gives a place that is too.
#[inline(always)]
fn fixed(texels: f64) -> i64 {
    const BIAS: f64 = (3i64 << (51 - FRACTION_BITS)) as f64;
    (texels + BIAS).to_bits().wrapping_sub(BIAS.to_bits()) as i64
}

#[inline(always)]
fn fraction(at: i64) -> f32 {
    (at & (ONE - 1)) as i32 as f32 / ONE as f32
}

/// Taps in fixed point, from the centre of the first texel of a level or a tile.
#[derive(Clone, Copy)]
pub(super) struct Line {
    start: [i64; 2],
    step: [i64; 2],
    taps: u32,
}

impl Line {
    #[inline(always)]
    fn tap(&self, index: u32, axis: usize) -> i64 {
        self.start[axis].wrapping_add(self.step[axis].wrapping_mul(index.into()))
    }

    /// Whether on one axis all its texels are inside a level of `size`, and in one tile.
    #[inline(always)]
    fn fits(&self, axis: usize, size: u32, tile_bits: u32) -> bool {
        let (first, last) = (self.start[axis], self.tap(self.taps - 1, axis));
        let (low, high) =
            (first.min(last) >> FRACTION_BITS, (first.max(last) >> FRACTION_BITS) + 1);
        // A negative place differs from a positive one in its highest bit.
        ((high as u64) < size.into()) & ((low ^ high) >> tile_bits == 0)
    }

    /// The index of each tap's first texel in a tile, and how far the tap is past that.
    #[inline(always)]
    pub fn taps(&self, corner: usize, pitch: usize) -> impl Iterator<Item = (usize, [f32; 2])> {
        (0..self.taps).map(move |index| {
            let (x, y) = (self.tap(index, 0), self.tap(index, 1));
            let (column, row) = ((x >> FRACTION_BITS) as usize, (y >> FRACTION_BITS) as usize);
            (corner + row * pitch + column, [fraction(x), fraction(y)])
        })
    }
}

/// The sum of a line's taps, for four linear bytes a texel. Each lane of a vector has one of a tap's texels.
pub(super) fn sum_of_bytes(
    _: &Table,
    page: &Words,
    corner: usize,
    pitch: usize,
    line: &Line,
) -> Texel {
    #[inline(always)]
    fn texel(page: &Words, index: usize) -> i32 {
        (page[index / 2].load(Relaxed) >> (index % 2 * 32)) as i32
    }

    dispatch!(Level::new(), simd => {
        let lanes = |values: [i32; 4]| -> i32x4<_> { values.simd_into(simd) };
        let (is_left, is_top) = (lanes([-1, 0, -1, 0]), lanes([-1, -1, 0, 0]));
        let (mut x, mut y) = (lanes([line.start[0] as i32; 4]), lanes([line.start[1] as i32; 4]));
        let mut sums = [f32x4::splat(simd, 0.0); 4];
        for (index, _) in line.taps(corner, pitch) {
            let below = index + pitch;
            let texels = lanes([texel(page, index), texel(page, index + 1), texel(page, below), texel(page, below + 1)]);
            // Where a mask is set, this is one less the fraction.
            let across = ((x ^ is_left) & (ONE as i32 - 1)) - is_left;
            let down = ((y ^ is_top) & (ONE as i32 - 1)) - is_top;
            let weights = across.to_float::<f32x4<_>>() * down.to_float::<f32x4<_>>();
            for (shift, sum) in (0..).step_by(8).zip(&mut sums) {
                *sum += ((texels >> shift) & 255).to_float::<f32x4<_>>() * weights;
            }
            (x, y) = (x + line.step[0] as i32, y + line.step[1] as i32);
        }
        let [red, green, blue, alpha] = sums;
        let (upper, lower) = (red.unzip_low(green) + red.unzip_high(green), blue.unzip_low(alpha) + blue.unzip_high(alpha));
        ((upper.unzip_low(lower) + upper.unzip_high(lower)) / (255 * ONE * ONE) as f32).into()
    })
}

impl<P: Pages> Reader<'_, P> {
    /// The sum of a plan's taps on one level.
    #[inline(always)]
    pub(super) fn along(&mut self, level: u32, plan: &Plan) -> Texel {
        let extent = self.texture.layout.desc.extent;
        let size = [(extent.width >> level).max(1), (extent.height >> level).max(1)];
        let ([width, height], first) = ([f64::from(size[0]), f64::from(size[1])], plan.tap(0));
        let line = Line {
            start: [fixed(first[0] * width - 0.5), fixed(first[1] * height - 0.5)],
            step: [fixed(plan.step[0] * width), fixed(plan.step[1] * height)],
            taps: plan.taps,
        };
        match self.is_in_one_tile(size, &line) {
            true => self.sum_in_tile(level, plan.layer, &line),
            false => self.sum_across_tiles(level, size, plan, line),
        }
    }

    /// Whether the taps are bilinear, and all their texels are inside the level and in one tile.
    #[inline(always)]
    fn is_in_one_tile(&self, size: [u32; 2], line: &Line) -> bool {
        let Texture { tile_bits, is_bilinear, .. } = self.texture;
        is_bilinear & line.fits(0, size[0], tile_bits[0]) & line.fits(1, size[1], tile_bits[1])
    }

    #[inline(always)]
    fn sum_in_tile(&mut self, level: u32, layer: u32, line: &Line) -> Texel {
        let Texture { tile_bits, texels, .. } = self.texture;
        let within = |axis: usize| line.start[axis] & ((ONE << tile_bits[axis]) - 1);
        let edge = |axis: usize| ((line.start[axis] - within(axis)) >> FRACTION_BITS) as u32;
        let line_in_tile = Line { start: [within(0), within(1)], ..*line };
        match self.locate(level, [edge(0), edge(1), layer]) {
            Some((page, corner, pitch)) => texels.sum_along(page, corner, pitch, &line_in_tile),
            None => [0.0; 4],
        }
    }

    /// Takes as many taps at a time as are in one tile, and the others texel by texel.
    #[inline(never)]
    fn sum_across_tiles(&mut self, level: u32, size: [u32; 2], plan: &Plan, line: Line) -> Texel {
        let (mut sum, mut done) = ([0.0; 4], 0);
        while done < line.taps {
            let wrapped = |axis: usize| {
                let (at, period) = (line.tap(done, axis), i64::from(size[axis]) * ONE);
                let is_outside = !(0..period).contains(&at);
                if is_outside && self.wraps(axis) { at.rem_euclid(period) } else { at }
            };
            let mut part = Line { start: [wrapped(0), wrapped(1)], taps: 1, ..line };
            let own = if self.is_in_one_tile(size, &part) {
                part.taps = line.taps - done;
                while !self.is_in_one_tile(size, &part) {
                    part.taps -= 1;
                }
                self.sum_in_tile(level, plan.layer, &part)
            } else if let Some(own) = self.on_seam(level, size, plan.layer, part.start) {
                own
            } else {
                self.filter_anywhere(level, plan.tap(done), plan.layer)
            };
            add(&mut sum, own, 1.0);
            done += part.taps;
        }
        sum
    }

    fn wraps(&self, axis: usize) -> bool {
        self.texture.sampler.address[axis] == Address::Wrap
    }

    /// A bilinear tap between tiles. `None` if it is past an edge that does not wrap.
    #[inline(always)]
    fn on_seam(&mut self, level: u32, size: [u32; 2], layer: u32, at: [i64; 2]) -> Option<Texel> {
        let pair = |axis: usize| match u32::try_from(at[axis] >> FRACTION_BITS).ok()? {
            first if first < size[axis] - 1 => Some([first, first + 1]),
            last => self.wraps(axis).then_some([last, 0]),
        };
        let ([left, right], [top, bottom]) =
            pair(0).zip(pair(1)).filter(|_| self.texture.is_bilinear)?;
        let mut row = |y| {
            mix(
                self.texel(level, [left, y, layer]),
                self.texel(level, [right, y, layer]),
                fraction(at[0]),
            )
        };
        Some(mix(row(top), row(bottom), fraction(at[1])))
    }
}
