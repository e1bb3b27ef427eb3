//! Makes a level from another, by exact area averaging in linear light, or for labels by the nearest texel.
//!
//! Both levels cover the same picture edge to edge, so odd sizes shift nothing.

use crate::texture::{Alpha, Extent, Format, Region, TextureDesc, srgb};

/// Added to alpha as a weight, so that wholly transparent areas keep their average colour.
const FAINT: f32 = 1.0 / (1u64 << 40) as f32;

/// How the texels of a finer level become one of a coarser.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    Mean,
    /// The mean, for each channel, of the values that are neither NaN nor the float with these bits.
    MeanWithout(u32),
    Nearest,
}

/// Tightly packed texels of one region of a level.
pub(crate) struct Patch<T> {
    pub level: Extent,
    pub region: Region,
    pub texels: T,
}

/// The source texels that one texel overlaps, each with its share.
fn taps(texel: u32, from: u32, to: u32) -> impl Iterator<Item = (u32, f32)> + Clone {
    let (from, to) = (u64::from(from), u64::from(to));
    let (start, end) = (u64::from(texel) * from, u64::from(texel + 1) * from);
    (start / to..end.div_ceil(to)).map(move |tap| {
        let overlap = end.min((tap + 1) * to) - start.max(tap * to);
        (tap as u32, overlap as f32 / from as f32)
    })
}

/// Fills `dst` from `src`, which must cover `dst.region.rescale(dst.level, src.level)`.
pub(crate) fn resample(
    desc: &TextureDesc,
    reduction: Reduction,
    src: Patch<&[u8]>,
    dst: Patch<&mut [u8]>,
) {
    match reduction {
        Reduction::Mean => mean(desc, src, dst),
        Reduction::MeanWithout(bits) => mean_without(desc, f32::from_bits(bits), src, dst),
        Reduction::Nearest => nearest(desc.format.unit_bytes(), src, dst),
    }
}

/// Takes the texel, of `size` bytes, that is under the centre of each.
pub(crate) fn nearest(size: usize, src: Patch<&[u8]>, dst: Patch<&mut [u8]>) {
    let (from, to) = (src.level.axes().map(u64::from), dst.level.axes().map(u64::from));
    for (at, out) in dst.region.positions().zip(dst.texels.chunks_mut(size)) {
        let under =
            std::array::from_fn(|i| ((2 * u64::from(at[i]) + 1) * from[i] / (2 * to[i])) as u32);
        out.copy_from_slice(&src.texels[src.region.index_of(under) * size..][..size]);
    }
}

/// Calls `visit` with the index in `src` and the share of each texel that one of `level` overlaps.
pub(crate) fn for_each_tap<T>(
    src: &Patch<T>,
    level: Extent,
    [x, y, z]: [u32; 3],
    mut visit: impl FnMut(usize, f32),
) {
    for (slice, slice_share) in taps(z, src.level.depth, level.depth) {
        for (line, line_share) in taps(y, src.level.height, level.height) {
            for (column, share) in taps(x, src.level.width, level.width) {
                visit(src.region.index_of([column, line, slice]), slice_share * line_share * share);
            }
        }
    }
}

/// For RGBA with straight alpha, in which one channel of a texel can lack data while the others have it.
fn mean_without(desc: &TextureDesc, nodata: f32, src: Patch<&[u8]>, dst: Patch<&mut [u8]>) {
    let (format, mut texels) = (desc.format, vec![[0.0; 4]; src.region.extent().texels() as usize]);
    format.decode(src.texels, texels.as_flattened_mut());
    let is_missing = |value: f32| value.is_nan() || value == nodata;
    if !texels
        .iter()
        .any(|texel| texel[3] > 0.0 && texel[..3].iter().any(|&value| is_missing(value)))
    {
        return mean(desc, src, dst);
    }
    for (at, out) in dst.region.positions().zip(dst.texels.chunks_mut(format.unit_bytes())) {
        let (mut sums, mut weights, mut alpha) = ([0.0; 3], [0.0; 3], 0.0);
        for_each_tap(&src, dst.level, at, |index, share| {
            let (texel, weight) = (texels[index], texels[index][3] * share);
            alpha += weight;
            for channel in (0..3).filter(|&channel| !is_missing(texel[channel])) {
                sums[channel] += texel[channel] * weight;
                weights[channel] += weight;
            }
        });
        let [r, g, b] = [0, 1, 2].map(|channel| match weights[channel] {
            0.0 if alpha > 0.0 => nodata,
            0.0 => 0.0,
            weight => sums[channel] / weight,
        });
        format.encode(&[r, g, b, alpha], out);
    }
}

fn mean(desc: &TextureDesc, src: Patch<&[u8]>, dst: Patch<&mut [u8]>) {
    let is_halved = src.level == Extent::new(2 * dst.level.width, 2 * dst.level.height)
        && src.region == dst.region.rescale(dst.level, src.level);
    let is_opaque = || {
        src.texels.as_chunks().0.iter().fold(!0, |all, &texel| all & u32::from_le_bytes(texel))
            >> 24
            == 255
    };
    match desc.format.channels().count() {
        _ if desc.format == Format::RGBA8_SRGB && is_halved && is_opaque() => {
            halve_opaque_srgb(src, dst)
        }
        1 => resample_channels::<1>(desc, src, dst),
        2 => resample_channels::<2>(desc, src, dst),
        _ => resample_channels::<4>(desc, src, dst),
    }
}

/// The usual photograph, several times as fast.
fn halve_opaque_srgb(src: Patch<&[u8]>, dst: Patch<&mut [u8]>) {
    let (tables, width) = (&*srgb::TABLES, dst.region.width as usize);
    let (pairs, out) = (src.texels.as_chunks::<8>().0, dst.texels.as_chunks_mut::<4>().0);
    for (rows, out) in pairs.chunks_exact(2 * width).zip(out.chunks_mut(width)) {
        for ((upper, lower), out) in rows.iter().zip(&rows[width..]).zip(out) {
            let mean = |c: usize| tables.mean([upper[c], upper[c + 4], lower[c], lower[c + 4]]);
            *out = [mean(0), mean(1), mean(2), 255];
        }
    }
}

fn resample_channels<const N: usize>(desc: &TextureDesc, src: Patch<&[u8]>, dst: Patch<&mut [u8]>) {
    let (format, weighted) = (desc.format, desc.alpha == Alpha::Straight);
    let (size, width) = (format.unit_bytes(), dst.region.width as usize);
    let mut columns = Vec::new();
    for (i, x) in (dst.region.x..).take(width).enumerate() {
        let taps = taps(x, src.level.width, dst.level.width);
        columns.extend(taps.map(|(tap, share)| (i, (tap - src.region.x) as usize, share)));
    }
    let mut row = vec![[0.0; N]; src.region.width as usize];
    let (mut sum, mut out) = (row.clone(), vec![[0.0; N]; width]);
    for ([_, y, z], bytes) in dst.region.rows().zip(dst.texels.chunks_mut(width * size)) {
        sum.fill([0.0; N]);
        for (slice, slice_share) in taps(z, src.level.depth, dst.level.depth) {
            for (line, line_share) in taps(y, src.level.height, dst.level.height) {
                let start = src.region.index_of([src.region.x, line, slice]) * size;
                format.decode(&src.texels[start..][..row.len() * size], row.as_flattened_mut());
                if weighted {
                    for texel in &mut row {
                        let weight = texel[N - 1] + FAINT;
                        texel[N - 1] = 1.0;
                        *texel = texel.map(|value| value * weight);
                    }
                }
                let share = slice_share * line_share;
                for (sum, value) in sum.as_flattened_mut().iter_mut().zip(row.as_flattened()) {
                    *sum += value * share;
                }
            }
        }
        out.fill([0.0; N]);
        for &(i, tap, share) in &columns {
            out[i] = std::array::from_fn(|c| out[i][c] + sum[tap][c] * share);
        }
        if weighted {
            for texel in &mut out {
                let weight = texel[N - 1];
                *texel = texel.map(|value| value / weight);
                texel[N - 1] = if weight < 2.0 * FAINT { 0.0 } else { weight };
            }
        }
        format.encode(out.as_flattened(), bytes);
    }
}
