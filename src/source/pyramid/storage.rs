//! What the tiles of a pyramid hold for each texel, and how values of that kind are averaged.

use super::resample::{Patch, Reduction, for_each_tap, nearest, resample};
use crate::source::{Bands, TileSource};
use crate::texture::{Alpha, Encoding, Extent, Region, TextureDesc, blit, srgb};

#[derive(Clone, Copy)]
pub(crate) enum Storage {
    Texels(TextureDesc, Reduction),
    Bands(BandMeaning),
}

/// What is known of stored samples that bears on their mean.
#[derive(Clone, Copy)]
pub(crate) struct BandMeaning {
    pub bands: Bands,
    pub nodata: Option<f64>,
    /// How many of the bands, from the first, are colour.
    colors: usize,
    is_srgb: bool,
    /// The band of straight alpha, by which colour is weighted.
    alpha: Option<usize>,
    is_nearest: bool,
}

impl Storage {
    pub fn texels(source: &dyn TileSource) -> Self {
        let info = source.info();
        Self::Texels(info.desc, info.reduction)
    }

    /// `None` if the source has no bands.
    pub fn bands(source: &dyn TileSource) -> Option<Self> {
        let (bands, info, metadata) = (source.bands()?, source.info(), source.metadata());
        let origin = &metadata.origin;
        // One byte a texel is shown as sRGB, but on a map or from a microscope it is a measurement.
        let is_measured = origin.colors < 3
            && !origin.is_srgb
            && (metadata.georeference.is_some()
                || metadata.container == "Zarr"
                || ["OME", "ImageJ"].contains(&metadata.dialect.as_str()));
        Some(Self::Bands(BandMeaning {
            bands,
            nodata: metadata.nodata.map(|nodata| bands.sample_type.rounded(nodata)),
            colors: origin.colors,
            is_srgb: origin.is_plain
                && !is_measured
                && (origin.is_linearised || info.desc.format.encoding() == Encoding::Srgb8),
            alpha: origin.alpha_band.filter(|_| info.desc.alpha == Alpha::Straight),
            is_nearest: info.reduction == Reduction::Nearest || !origin.color_map.is_empty(),
        }))
    }

    /// The size of a texel, or of a block of them.
    pub fn unit_bytes(&self) -> usize {
        match self {
            Self::Texels(desc, _) => desc.format.unit_bytes(),
            Self::Bands(meaning) => meaning.bands.texel_bytes(),
        }
    }

    pub fn in_units(&self, region: Region) -> Region {
        match self {
            Self::Texels(desc, _) => desc.format.in_units(region),
            Self::Bands(_) => region,
        }
    }

    pub fn bytes_for(&self, extent: Extent) -> u64 {
        match self {
            Self::Texels(desc, _) => desc.format.bytes_for(extent),
            Self::Bands(meaning) => {
                extent.texels().saturating_mul(meaning.bands.texel_bytes() as u64)
            }
        }
    }

    /// Copies what two regions have in common.
    pub fn blit(&self, from: Region, src: &[u8], to: Region, dst: &mut [u8]) {
        blit(self.unit_bytes(), self.in_units(from), src, self.in_units(to), dst);
    }

    pub fn is_nearest(&self) -> bool {
        matches!(
            self,
            Self::Texels(_, Reduction::Nearest) | Self::Bands(BandMeaning { is_nearest: true, .. })
        )
    }

    /// Makes part of a level from a finer one. See [`resample`].
    pub fn reduce(&self, src: Patch<&[u8]>, dst: Patch<&mut [u8]>) {
        match self {
            Self::Texels(desc, reduction) => resample(desc, *reduction, src, dst),
            Self::Bands(_) if self.is_nearest() => nearest(self.unit_bytes(), src, dst),
            Self::Bands(_) => self.mean(src, dst),
        }
    }

    fn mean(&self, src: Patch<&[u8]>, dst: Patch<&mut [u8]>) {
        let (count, size) = (self.channels(), self.unit_bytes());
        let (mut terms, mut sums) =
            (vec![[0.0; 2]; src.texels.len() / size * count], vec![[0.0; 2]; count]);
        self.to_terms(src.texels, &mut terms);
        for (at, out) in dst.region.positions().zip(dst.texels.chunks_mut(size)) {
            sums.fill([0.0; 2]);
            for_each_tap(&src, dst.level, at, |index, share| {
                add_terms(&mut sums, &terms[index * count..], share.into())
            });
            self.store_means(&sums, out);
        }
    }

    pub fn channels(&self) -> usize {
        match self {
            Self::Texels(desc, _) => desc.format.channels().count(),
            Self::Bands(meaning) => meaning.bands.count as usize,
        }
    }

    /// Turns each sample of some texels into a term of a weighted mean: its linear value times its weight,
    /// and that weight. A sample that holds no data weighs nothing.
    pub fn to_terms(self, texels: &[u8], terms: &mut [[f64; 2]]) {
        let (colors, alpha, nodata) = match self {
            Self::Texels(desc, reduction) => {
                let mut values = vec![0.0; terms.len()];
                desc.format.decode(texels, &mut values);
                terms.iter_mut().zip(values).for_each(|(term, value)| *term = [value.into(), 1.0]);
                let nodata = if let Reduction::MeanWithout(bits) = reduction {
                    Some(f32::from_bits(bits).into())
                } else {
                    None
                };
                (
                    self.channels() - 1,
                    (desc.alpha == Alpha::Straight).then_some(self.channels() - 1),
                    nodata,
                )
            }
            Self::Bands(BandMeaning { bands, colors, alpha, nodata, .. }) => {
                let samples = texels.chunks(bands.sample_type.bytes());
                terms
                    .iter_mut()
                    .zip(samples)
                    .for_each(|(term, sample)| *term = [bands.sample_type.value(sample), 1.0]);
                (colors, alpha, nodata)
            }
        };
        let is_float = matches!(self, Self::Bands(meaning) if meaning.bands.sample_type.is_float());
        let rounded = nodata.filter(|_| is_float).map(|nodata| f64::from(nodata as f32));
        let decode = self
            .srgb_white()
            .map(|white| move |value: f64| f64::from(srgb::to_linear((value / white) as f32)));
        for texel in terms
            .chunks_mut(self.channels())
            .filter(|_| alpha.is_some() || nodata.is_some() || decode.is_some())
        {
            // Wholly transparent areas keep their average colour.
            let coverage = alpha.map_or(1.0, |alpha| texel[alpha][0] + 1e-12);
            for (channel, term) in texel.iter_mut().enumerate() {
                let (value, is_color) = (term[0], channel < colors);
                *term = match decode.filter(|_| is_color) {
                    _ if Some(channel) != alpha
                        && nodata.is_some_and(|nodata| {
                            value == nodata || value.is_nan() || Some(value) == rounded
                        }) =>
                    {
                        [0.0; 2]
                    }
                    Some(decode) => [decode(value) * coverage, coverage],
                    None if is_color => [value * coverage, coverage],
                    None => [value, 1.0],
                };
            }
        }
    }

    /// The stored value of white, if bands of colour are sRGB.
    fn srgb_white(&self) -> Option<f64> {
        let Self::Bands(meaning) = self else { return None };
        meaning.is_srgb.then_some(meaning.bands.white)
    }

    /// Writes the texels whose samples are the means of some sums of terms.
    pub fn store_means(&self, sums: &[[f64; 2]], out: &mut [u8]) {
        let mean = |&[sum, weight]: &[f64; 2]| (weight > 0.0).then(|| sum / weight);
        match *self {
            Self::Texels(desc, _) => {
                let values: Vec<_> =
                    sums.iter().map(|sum| mean(sum).unwrap_or(f64::NAN) as f32).collect();
                desc.format.encode(&values, out);
            }
            Self::Bands(BandMeaning { bands, colors, nodata, .. }) => {
                let (white, channels) = (self.srgb_white(), (0..bands.count as usize).cycle());
                for ((sum, out), channel) in
                    sums.iter().zip(out.chunks_mut(bands.sample_type.bytes())).zip(channels)
                {
                    let encode = |value: f64| {
                        white.filter(|_| channel < colors).map_or(value, |white| {
                            f64::from(srgb::to_encoded(value as f32)) * white
                        })
                    };
                    let (value, kind) = (mean(sum).map(encode), bands.sample_type);
                    kind.store(value.or(nodata).unwrap_or(0.0), out);
                    // A mean of data must not become a hole.
                    if let Some(value) = value.filter(|_| Some(kind.value(out)) == nodata) {
                        kind.store(kind.beside(kind.value(out), value), out);
                    }
                }
            }
        }
    }
}

#[inline]
pub(crate) fn add_terms(sums: &mut [[f64; 2]], terms: &[[f64; 2]], share: f64) {
    sums.as_flattened_mut()
        .iter_mut()
        .zip(terms.as_flattened())
        .for_each(|(sum, term)| *sum += term * share);
}
