//! The inverse DCT of Loeffler, Ligtenberg and Moschytz, with 13-bit constants. Its two roundings are
//! those of libjpeg's accurate integer method.

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, i32x8, u8x32};

/// Transforms eight vectors, lane by lane. `bias` is added to each result, which is then shifted down.
#[inline(always)]
fn pass<S: Simd>(v: [i32x8<S>; 8], bias: i32, shift: u32) -> [i32x8<S>; 8] {
    let rotated = (v[2] + v[6]) * 4433;
    let (low, high) = (rotated - v[6] * 15137, rotated + v[2] * 6270);
    let (sum, difference) = (((v[0] + v[4]) << 13) + bias, ((v[0] - v[4]) << 13) + bias);
    let even = [sum + high, difference + low, difference - low, sum - high];

    let common = (v[1] + v[3] + v[5] + v[7]) * 9633;
    let (outer, inner) = ((v[1] + v[7]) * -7373, (v[3] + v[5]) * -20995);
    let (first, second) = (common - (v[1] + v[5]) * 3196, common - (v[3] + v[7]) * 16069);
    let odd = [
        v[1] * 12299 + outer + first,
        v[3] * 25172 + inner + second,
        v[5] * 16819 + inner + first,
        v[7] * 2446 + outer + second,
    ];
    let mut out = v;
    for i in 0..4 {
        (out[i], out[7 - i]) = ((even[i] + odd[i]) >> shift, (even[i] - odd[i]) >> shift);
    }
    out
}

/// Three rounds of interleaving the first half with the second transpose a matrix of eight rows.
#[inline(always)]
fn transpose<S: Simd>(mut rows: [i32x8<S>; 8]) -> [i32x8<S>; 8] {
    for _ in 0..3 {
        let old = rows;
        for i in 0..4 {
            (rows[2 * i], rows[2 * i + 1]) = old[i].interleave(old[i + 4]);
        }
    }
    rows
}

/// Writes the samples of a block of coefficients to the top left of `out`.
#[inline(always)]
pub(super) fn transform<S: Simd>(simd: S, block: &[i16; 64], out: &mut [u8], pitch: usize) {
    let mut rows = [i32x8::splat(simd, 0); 8];
    for i in 0..4 {
        (rows[2 * i], rows[2 * i + 1]) = i16x16::from_slice(simd, &block[16 * i..][..16]).widen();
    }
    let rows = transpose(pass(transpose(pass(rows, 1 << 10, 11)), 1 << 17, 18));
    for (half, rows) in rows.as_chunks::<4>().0.iter().enumerate() {
        let (upper, lower) =
            (rows[0].saturating_narrow(rows[1]), rows[2].saturating_narrow(rows[3]));
        let samples = upper.saturating_narrow(lower).bitcast::<u8x32<S>>() ^ 128;
        for (y, row) in samples.as_slice().chunks_exact(8).enumerate() {
            out[(4 * half + y) * pitch..][..8].copy_from_slice(row);
        }
    }
}

/// The same for a block that has only its first coefficient.
#[inline(always)]
pub(super) fn fill(dc: i16, out: &mut [u8], pitch: usize) {
    let sample = ((i32::from(dc) << 15).wrapping_add(1 << 17) >> 18).clamp(-128, 127) + 128;
    (0..8).for_each(|y| out[y * pitch..][..8].fill(sample as u8));
}
