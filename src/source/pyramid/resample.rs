//! Makes a level from another, by exact area averaging in linear light.
//!
//! Both levels cover the same picture edge to edge, so odd sizes shift nothing.

use crate::texture::{Alpha, Extent, Format, Region, TextureDesc, srgb};

/// Added to alpha as a weight, so that wholly transparent areas keep their average colour.
const FAINT: f32 = 1.0 / (1u64 << 40) as f32;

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
pub(crate) fn resample(desc: &TextureDesc, src: Patch<&[u8]>, dst: Patch<&mut [u8]>) {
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
