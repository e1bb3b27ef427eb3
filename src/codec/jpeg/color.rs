//! From planes of samples to texels: chroma is interpolated by libjpeg's triangle filter, and converted
//! with its 16-bit constants. The loops are written so that the compiler vectorises them.

use fearless_simd::Simd;

use super::Frame;
use crate::texture::Region;

/// The rows of one chroma plane, at the picture's full size.
struct Chroma<'a> {
    plane: &'a [u8],
    pitch: usize,
    /// The samples across and down that belong to the picture.
    size: [usize; 2],
    sampling: [u32; 2],
    /// A row that has been interpolated downward, with its first and last samples repeated.
    sums: Vec<u16>,
    pairs: Vec<u16>,
}

impl<'a> Chroma<'a> {
    fn new(frame: &Frame, planes: &'a [u8], component: usize) -> Self {
        let ((start, pitch), sampling) = (frame.plane(component), frame.sampling);
        let size = [
            frame.width.div_ceil(sampling[0]) as usize,
            frame.height.div_ceil(sampling[1]) as usize,
        ];
        let (sums, pairs) = (vec![0; size[0] + 2], vec![0; size[0]]);
        Self { plane: &planes[start..], pitch, size, sampling, sums, pairs }
    }

    #[inline(always)]
    fn row(&mut self, y: usize) -> &[u8] {
        let [width, height] = self.size;
        let stored = |y: usize| &self.plane[y * self.pitch..][..width];
        let (near, far, [left_bias, right_bias]) = match self.sampling {
            [1, _] => return stored(y),
            [_, 1] => (y, y, [4, 8]),
            _ if y.is_multiple_of(2) => (y / 2, (y / 2).saturating_sub(1), [8, 7]),
            _ => (y / 2, (y / 2 + 1).min(height - 1), [8, 7]),
        };
        for ((sum, &near), &far) in self.sums[1..].iter_mut().zip(stored(near)).zip(stored(far)) {
            *sum = 3 * u16::from(near) + u16::from(far);
        }
        (self.sums[0], self.sums[width + 1]) = (self.sums[1], self.sums[width]);
        let neighbours = self.sums.iter().zip(&self.sums[1..]).zip(&self.sums[2..]);
        for (pair, ((&left, &own), &right)) in self.pairs.iter_mut().zip(neighbours) {
            let toward =
                |other: u16, bias| own.wrapping_mul(3).wrapping_add(other).wrapping_add(bias) >> 4;
            *pair = toward(left, left_bias) | toward(right, right_bias) << 8;
        }
        bytemuck::cast_slice(&self.pairs)
    }
}

/// Each product is split into a whole multiple and a rest whose constant fits in 16 bits.
#[inline(always)]
fn to_rgb(luma: u8, cb: u8, cr: u8) -> [u8; 3] {
    let (luma, cb, cr) = (i16::from(luma), i16::from(cb) - 128, i16::from(cr) - 128);
    let scaled =
        |value: i16, by: i16| (((i32::from(2 * value) * i32::from(by)) >> 16) as i16 + 1) >> 1;
    let green = ((i32::from(cb) * -22554 + i32::from(cr) * 18734 + 32768) >> 16) as i16 - cr;
    let clamp = |difference: i16| (luma + difference).clamp(0, 255) as u8;
    [clamp(cr + scaled(cr, 26345)), clamp(green), clamp(2 * cb + scaled(cb, -14942))]
}

#[inline(always)]
fn interleave<const N: usize>(rows: [&[u8]; 3], is_ycbcr: bool, out: &mut [u8]) {
    let texel = |[r, g, b]: [u8; 3]| std::array::from_fn(|i| [r, g, b, 255][i]);
    let samples = out.as_chunks_mut::<N>().0.iter_mut().zip(rows[0]).zip(rows[1]).zip(rows[2]);
    if is_ycbcr {
        for (((out, &luma), &cb), &cr) in samples {
            *out = texel(to_rgb(luma, cb, cr));
        }
    } else {
        for (((out, &red), &green), &blue) in samples {
            *out = texel([red, green, blue]);
        }
    }
}

#[inline(always)]
pub(super) fn convert<S: Simd>(
    _: S,
    frame: &Frame,
    planes: &[u8],
    part: Region,
    texel_bytes: usize,
    out: &mut [u8],
) {
    let width = frame.width as usize;
    let rows = out.chunks_exact_mut(width * texel_bytes).zip(planes.chunks(frame.plane(0).1));
    if frame.is_grey() {
        return rows.for_each(|(out, luma)| out.copy_from_slice(&luma[..width]));
    }
    let [mut second, mut third] = [1, 2].map(|component| Chroma::new(frame, planes, component));
    // Whole vectors are quicker than a ragged end.
    let columns =
        part.x as usize / 32 * 32..(part.end()[0] as usize).next_multiple_of(32).min(width);
    for (y, (out, first)) in rows.enumerate().skip(part.y as usize).take(part.height as usize) {
        let rows = [first, second.row(y), third.row(y)].map(|row| &row[columns.clone()]);
        let out = &mut out[columns.start * texel_bytes..];
        match texel_bytes {
            3 => interleave::<3>(rows, frame.is_ycbcr != 0, out),
            _ => interleave::<4>(rows, frame.is_ycbcr != 0, out),
        }
    }
}
