//! A source whose colour is converted, texel by texel, to something that a sampler can filter.

use std::sync::Arc;

use super::decompressed;
use crate::codec::icc::Transform;
use crate::codec::premultiplied;
use crate::source::{Bands, Metadata, SourceInfo, TileSource, keep_leading, zeroed};
use crate::texture::{Alpha, Channels, ColorSpace, Encoding, Format, Region, srgb};
use crate::{Result, TileCoding};

enum Conversion {
    /// From sRGB to linear floats.
    Linearise,
    /// See [`premultiplied`].
    Remultiply,
    Profile(Transform),
}

struct Converted {
    inner: Arc<dyn TileSource>,
    from: Format,
    info: SourceInfo,
    metadata: Metadata,
    /// The inner source's, or else its texels, which are as they were stored.
    bands: Bands,
    conversion: Conversion,
}

fn converted(
    inner: Arc<dyn TileSource>,
    to: Format,
    conversion: Conversion,
    note: String,
) -> Converted {
    let (mut info, mut metadata) = (inner.info(), inner.metadata());
    let from = std::mem::replace(&mut info.desc.format, to);
    metadata.notes.push(note);
    let stored = inner.info().desc;
    let bands = inner.bands().unwrap_or_else(|| {
        let (bands, origin) = (Bands::of_texels(&stored), &mut metadata.origin);
        (origin.is_plain, origin.colors) =
            (true, from.channels().count() - usize::from(from.has_alpha()));
        origin.alpha_band = Some(origin.colors).filter(|&band| band < bands.count as usize);
        bands
    });
    Converted { inner, from, info, metadata, bands, conversion }
}

fn as_floats(from: Format) -> Format {
    Format::new(
        from.channels(),
        if from.encoding() == Encoding::F32 { Encoding::F32 } else { Encoding::F16 },
    )
}

/// For sRGB values that the hardware cannot decode, which is all but plain 8-bit ones and BC colour.
pub(crate) fn linearised(inner: Arc<dyn TileSource>) -> Arc<dyn TileSource> {
    let format = inner.info().desc.format;
    if format.encoding() == Encoding::Srgb8 || format.channels() == Channels::Rg {
        return inner;
    }
    let inner = decompressed(inner, "since it is sRGB");
    let from = inner.info().desc.format;
    let note = format!("It is decoded from sRGB {from} to linear {}.", as_floats(from));
    let mut source = converted(inner, as_floats(from), Conversion::Linearise, note);
    source.metadata.origin.is_linearised = true;
    if source.is_multiplied_encoded() {
        source.metadata.origin.variant += "remultiplied;";
    } else if from.encoding() == Encoding::F32
        && source.metadata.color_space == Some(ColorSpace::Srgb)
    {
        source.metadata.origin.variant += "linearised;";
    }
    Arc::new(source)
}

/// The source itself, unless it is 8-bit sRGB that was multiplied by alpha after it was encoded.
pub(crate) fn remultiplied(inner: Arc<dyn TileSource>) -> Arc<dyn TileSource> {
    let desc = inner.info().desc;
    let is_needed = desc.format.encoding() == Encoding::Srgb8
        && desc.alpha == Alpha::Premultiplied
        && inner.metadata().origin.multiplies_encoded;
    if !is_needed {
        return inner;
    }
    let note =
        "Its colour was multiplied by alpha after encoding, and is now multiplied in linear light.";
    let mut source = converted(inner, desc.format, Conversion::Remultiply, note.into());
    source.metadata.origin.variant += "remultiplied;";
    source.metadata.origin.is_remultiplied = true;
    Arc::new(source)
}

/// Fails with the end of a sentence about the profile.
pub(crate) fn through_profile(
    inner: Arc<dyn TileSource>,
    profile: &[u8],
) -> Result<Arc<dyn TileSource>, String> {
    let from = inner.info().desc.format;
    let to = if from.encoding().bytes() == 1 {
        from.with_color_space(ColorSpace::Srgb)
    } else {
        as_floats(from)
    };
    let (transform, note) = (Transform::new(profile, from)?, "Its ICC profile is applied.".into());
    let mut source = converted(inner, to, Conversion::Profile(transform), note);
    // Its bands are then the converted texels, so that whatever is written from it is converted too.
    (source.metadata.icc_profile, source.metadata.color_space) = (None, None);
    source.metadata.origin.variant += "profile;";
    let origin = &mut source.metadata.origin;
    (origin.is_srgb, origin.is_linearised) = (false, to.encoding().bytes() > 1);
    Ok(Arc::new(source))
}

impl Converted {
    fn is_multiplied_encoded(&self) -> bool {
        self.info.desc.alpha == Alpha::Premultiplied && self.metadata.origin.multiplies_encoded
    }

    /// Converts one row. `values` has room for its channels.
    fn convert(&self, stored: &[u8], values: &mut [f32], out: &mut [u8]) {
        let (to, is_multiplied) = (self.info.desc.format, self.is_multiplied_encoded());
        let count = to.channels().count();
        if let (Conversion::Profile(transform), false) = (&self.conversion, is_multiplied)
            && transform.apply_to_bytes(stored, out)
        {
            return;
        }
        self.from.with_color_space(ColorSpace::Linear).decode(stored, values);
        let scale_colors = |values: &mut [f32], factor: fn(f32) -> f32| {
            for texel in
                values.chunks_mut(count).filter(|texel| is_multiplied && texel[count - 1] > 0.0)
            {
                let factor = factor(texel[count - 1]);
                texel[..count - 1].iter_mut().for_each(|value| *value *= factor);
            }
        };
        scale_colors(values, f32::recip);
        if let Conversion::Profile(transform) = &self.conversion {
            transform.apply_to_floats(values);
        } else {
            let colors = values
                .chunks_mut(count)
                .flat_map(|texel| &mut texel[..count - usize::from(to.has_alpha())]);
            colors.for_each(|value| *value = srgb::to_linear(*value));
        }
        scale_colors(values, |alpha| alpha);
        to.encode(values, out);
    }
}

#[deny(clippy::missing_trait_methods)]
impl TileSource for Converted {
    fn info(&self) -> SourceInfo {
        self.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        let to = self.info.desc.format;
        if let Conversion::Remultiply = self.conversion {
            self.inner.read(level, region, out)?;
            premultiplied::to_linear_light(to.channels().count(), out);
            return Ok(());
        }
        self.info.check_read(level, region, out)?;
        let mut stored = zeroed(self.from.bytes_for(region.extent()))?;
        self.inner.read(level, region, &mut stored)?;
        let width = region.width as usize;
        let mut values = vec![0.0; width * to.channels().count()];
        let rows = stored
            .chunks(width * self.from.unit_bytes())
            .zip(out.chunks_mut(width * to.unit_bytes()));
        rows.for_each(|(stored, out)| self.convert(stored, &mut values, out));
        Ok(())
    }

    fn metadata(&self) -> Metadata {
        self.metadata.clone()
    }

    fn coding(&self, level: u32) -> Option<TileCoding> {
        let Conversion::Remultiply = self.conversion else { return None };
        self.inner.coding(level)?.remultiplied()
    }

    fn bands(&self) -> Option<Bands> {
        Some(self.bands).filter(|_| !matches!(self.conversion, Conversion::Profile(_)))
    }

    fn read_bands(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.info.check_bands(self.bands(), level, region, out)?;
        if self.inner.bands().is_some() {
            return self.inner.read_bands(level, region, out);
        }
        let mut stored = zeroed(self.from.bytes_for(region.extent()))?;
        self.inner.read(level, region, &mut stored)?;
        keep_leading(&stored, self.from.unit_bytes(), self.bands.texel_bytes(), out);
        Ok(())
    }

    pass_on!(inner: prefetch, read_coded);
}
