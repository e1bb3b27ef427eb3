//! Resamples a rectangle of a level to any size.
//!
//! Each pixel is the mean of a box that is a pixel wide, or a texel wide if that is more. So a reduction
//! averages exact areas, and an enlargement is bilinear.

use std::ops::Range;

use super::pixels::Pixels;
use crate::source::{Storage, add_terms};
use crate::texture::Region;

/// Where the pixels along one axis lie in a level.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    /// The edge of pixel 0, and the width of a pixel, in texels.
    pub start: f64,
    pub step: f64,
    /// The level's size.
    pub side: u32,
    pub is_nearest: bool,
}

impl Scale {
    /// Those of the first `count` pixels whose centres are within the level.
    pub fn inside(&self, count: u32) -> Range<u32> {
        let first_at =
            |texel: f64| (((texel - self.start) / self.step - 0.5).ceil() as u32).min(count);
        first_at(0.0)..first_at(self.side.into())
    }

    /// The texels that a pixel takes in, each with its weight.
    fn taps(&self, pixel: u32) -> impl Iterator<Item = (u32, f64)> + use<> {
        let (centre, last) = (self.start + (f64::from(pixel) + 0.5) * self.step, self.side - 1);
        // The margin keeps rounding from bringing in a neighbour, which could be infinite.
        let (reach, margin) =
            if self.is_nearest { (0.0, 0.0) } else { (self.step.max(1.0) / 2.0, 1e-6) };
        let (low, high) = (centre - reach, centre + reach);
        let weight =
            move |texel: u32| (high.min(f64::from(texel) + 1.0) - low.max(texel.into())).max(1e-9);
        (((low + margin) as u32).min(last)..=((high - margin) as u32).min(last))
            .map(move |texel| (texel, weight(texel)))
    }

    /// The texels that some pixels take in.
    pub fn span(&self, pixels: &Range<u32>) -> (u32, u32) {
        let (first, last) = (self.taps(pixels.start).next(), self.taps(pixels.end - 1).last());
        (first.map_or(0, |tap| tap.0), last.map_or(0, |tap| tap.0) + 1)
    }
}

/// Some rows of a resized crop, and the texels that they are made from.
pub(super) struct Band<'a> {
    pub scales: [Scale; 2],
    pub pixels: [Range<u32>; 2],
    pub rows: Vec<&'a mut [u8]>,
    pub fill: &'a [u8],
    pub source: Region,
    pub texels: Vec<u8>,
}

impl Band<'_> {
    pub fn resample(&mut self, storage: Storage, pixels: &Pixels) {
        let Self { scales: [across, down], pixels: [columns, lines], source, texels, .. } = self;
        let (size, count) = (storage.unit_bytes(), storage.channels());
        let taps: Vec<Vec<_>> = columns
            .clone()
            .map(|x| {
                across.taps(x).map(|(tap, weight)| ((tap - source.x) as usize, weight)).collect()
            })
            .collect();
        let row_of = |y: u32| {
            &texels[(y - source.y) as usize * source.width as usize * size..]
                [..source.width as usize * size]
        };
        let (mut terms, mut resampled) =
            (vec![[0.0; 2]; source.width as usize * count], vec![0; taps.len() * size]);
        let (mut column_sums, mut sums) = (terms.clone(), vec![[0.0; 2]; taps.len() * count]);
        for (y, out) in lines.clone().zip(&mut self.rows) {
            if across.is_nearest {
                let row = row_of(down.span(&(y..y + 1)).0);
                resampled
                    .chunks_mut(size)
                    .zip(&taps)
                    .for_each(|(out, taps)| out.copy_from_slice(&row[taps[0].0 * size..][..size]));
            } else {
                column_sums.fill([0.0; 2]);
                for (line, weight) in down.taps(y) {
                    storage.to_terms(row_of(line), &mut terms);
                    add_terms(&mut column_sums, &terms, weight);
                }
                sums.fill([0.0; 2]);
                for (sums, taps) in sums.chunks_mut(count).zip(&taps) {
                    taps.iter().for_each(|&(tap, weight)| {
                        add_terms(sums, &column_sums[tap * count..], weight)
                    });
                }
                storage.store_means(&sums, &mut resampled);
            }
            pixels.convert(&resampled, self.fill, out);
        }
    }
}
