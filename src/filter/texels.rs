//! Reading texels out of a page, with code made for each format.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use super::line::{self, Line};
use crate::texture::{Encoding, Format, srgb};

/// Stored channels, as linear floats. Those that the format lacks hold anything.
pub(crate) type Texel = [f32; 4];

/// Pages are atomic words, so that one can be filled while its neighbours are read.
pub(crate) type Words = [AtomicU64];
pub(super) type Table = [f32; 256];

#[inline(always)]
pub(crate) fn mix(a: Texel, b: Texel, t: f32) -> Texel {
    std::array::from_fn(|c| a[c] * (1.0 - t) + b[c] * t)
}

pub(super) struct Texels {
    get: fn(&Table, &Words, usize) -> Texel,
    sum_along: fn(&Table, &Words, usize, usize, &Line) -> Texel,
    run: fn(&Table, &Words, usize, &mut [Texel]),
    linear: &'static Table,
}

impl Texels {
    pub fn new(format: Format) -> Self {
        match format.channels().count() {
            4 if format.encoding() == Encoding::Unorm8 => {
                Self { sum_along: line::sum_of_bytes, ..Self::of::<Unorm8, 4>() }
            }
            1 => Self::of_channels::<1>(format.encoding()),
            2 => Self::of_channels::<2>(format.encoding()),
            _ => Self::of_channels::<4>(format.encoding()),
        }
    }

    fn of_channels<const N: usize>(encoding: Encoding) -> Self {
        match encoding {
            Encoding::Unorm8 => Self::of::<Unorm8, N>(),
            Encoding::Srgb8 => Self::of::<Srgb8, N>(),
            Encoding::Unorm16 => Self::of::<Unorm16, N>(),
            Encoding::F16 => Self::of::<f16, N>(),
            Encoding::F32 => Self::of::<f32, N>(),
        }
    }

    fn of<C: Channel, const N: usize>() -> Self {
        Self {
            get: get::<C, N>,
            sum_along: sum_along::<C, N>,
            run: run::<C, N>,
            linear: &srgb::TABLES.linear,
        }
    }

    pub fn get(&self, page: &Words, index: usize) -> Texel {
        (self.get)(self.linear, page, index)
    }

    /// Reads consecutive texels.
    pub fn read_run(&self, page: &Words, index: usize, out: &mut [Texel]) {
        (self.run)(self.linear, page, index, out);
    }

    /// The sum of a line's taps, in a tile that starts at the texel `corner` and has rows of `pitch` texels.
    #[inline(always)]
    pub fn sum_along(&self, page: &Words, corner: usize, pitch: usize, line: &Line) -> Texel {
        (self.sum_along)(self.linear, page, corner, pitch, line)
    }
}

#[inline(always)]
fn get<C: Channel, const N: usize>(linear: &Table, page: &Words, index: usize) -> Texel {
    let first = index * N * C::BYTES;
    let low = page[first / 8].load(Relaxed) >> (first % 8 * 8);
    let high = if N * C::BYTES > 8 { page[first / 8 + 1].load(Relaxed) } else { 0 };
    decode::<C, N>(linear, u128::from(high) << 64 | u128::from(low))
}

#[inline(always)]
fn decode<C: Channel, const N: usize>(linear: &Table, bits: u128) -> Texel {
    let channel =
        |c: usize| C::decode(linear, (bits >> (8 * C::BYTES * c)) as u32, c > 0 && c == N - 1);
    [channel(0), channel(1 % N), channel(2 % N), channel(3 % N)]
}

/// Texels that are smaller than a word are taken from each word together.
fn run<C: Channel, const N: usize>(linear: &Table, page: &Words, first: usize, out: &mut [Texel]) {
    let per_word = 8 / (N * C::BYTES).min(8);
    let head = if N * C::BYTES > 8 {
        out.len()
    } else {
        (first.next_multiple_of(per_word) - first).min(out.len())
    };
    let tail = out.len() - (out.len() - head) % per_word;
    for index in (0..head).chain(tail..out.len()) {
        out[index] = get::<C, N>(linear, page, first + index);
    }
    let words = page.get((first + head) / per_word..).unwrap_or_default();
    for (word, texels) in words.iter().zip(out[head..tail].chunks_exact_mut(per_word)) {
        let word = word.load(Relaxed);
        for (nth, texel) in texels.iter_mut().enumerate() {
            *texel = decode::<C, N>(linear, (word >> (8 * N * C::BYTES * nth)).into());
        }
    }
}

/// Copies consecutive texels of four bytes, and sets their alpha.
pub(super) fn copy_opaque(page: &Words, first: usize, out: &mut [[u8; 4]]) {
    for (index, out) in (first..).zip(out) {
        *out =
            ((page[index / 2].load(Relaxed) >> (index % 2 * 32)) as u32 | 255 << 24).to_le_bytes();
    }
}

fn sum_along<C: Channel, const N: usize>(
    linear: &Table,
    page: &Words,
    corner: usize,
    pitch: usize,
    line: &Line,
) -> Texel {
    let mut sum = [0.0; 4];
    for (index, [x, y]) in line.taps(corner, pitch) {
        let [a, b, c, d] = C::square::<N>(linear, page, index, pitch);
        super::add(&mut sum, mix(mix(a, b, x), mix(c, d, x), y), 1.0);
    }
    sum
}

trait Channel: Sized {
    const BYTES: usize;

    /// From the low bits. `is_last` is for the last of several channels, which may be alpha.
    fn decode(linear: &Table, bits: u32, is_last: bool) -> f32;

    /// A texel, the next, and the two below them.
    #[inline(always)]
    fn square<const N: usize>(linear: &Table, page: &Words, at: usize, pitch: usize) -> [Texel; 4] {
        [
            get::<Self, N>(linear, page, at),
            get::<Self, N>(linear, page, at + 1),
            get::<Self, N>(linear, page, at + pitch),
            get::<Self, N>(linear, page, at + pitch + 1),
        ]
    }
}

/// Each byte over 255. Looking it up is quicker than dividing.
static UNORM8: Table = {
    let (mut table, mut byte) = ([0.0; 256], 0);
    while byte < 256 {
        table[byte] = byte as f32 / 255.0;
        byte += 1;
    }
    table
};

struct Unorm8;
struct Srgb8;
struct Unorm16;

impl Channel for Unorm8 {
    const BYTES: usize = 1;

    fn decode(_: &Table, bits: u32, _: bool) -> f32 {
        UNORM8[usize::from(bits as u8)]
    }
}

impl Channel for Srgb8 {
    const BYTES: usize = 1;

    fn decode(linear: &Table, bits: u32, is_last: bool) -> f32 {
        if is_last { Unorm8::decode(linear, bits, true) } else { linear[usize::from(bits as u8)] }
    }
}

impl Channel for Unorm16 {
    const BYTES: usize = 2;

    fn decode(_: &Table, bits: u32, _: bool) -> f32 {
        f32::from(bits as u16) / 65535.0
    }
}

impl Channel for f16 {
    const BYTES: usize = 2;

    fn decode(_: &Table, bits: u32, _: bool) -> f32 {
        f16::from_bits(bits as u16).to_f32()
    }

    /// Halves are converted much faster together.
    #[inline(always)]
    fn square<const N: usize>(_: &Table, page: &Words, at: usize, pitch: usize) -> [Texel; 4] {
        let word = |at: usize| page[at * N / 4].load(Relaxed) >> (at * N % 4 * 16);
        let words = [word(at), word(at + 1), word(at + pitch), word(at + pitch + 1)];
        let (halves, mut texels) = (bytemuck::cast::<_, [u16; 16]>(words), [[0.0; 4]; 4]);
        halves.reinterpret_cast::<f16>().convert_to_f32_slice(texels.as_flattened_mut());
        texels
    }
}

impl Channel for f32 {
    const BYTES: usize = 4;

    fn decode(_: &Table, bits: u32, _: bool) -> f32 {
        f32::from_bits(bits)
    }
}
