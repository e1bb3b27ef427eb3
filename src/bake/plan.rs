//! Decides what a baked file holds: the source's texels, or its bands where the texels would lose something.

use super::{BakeOptions, Compression, Container};
use crate::Result;
use crate::error::require;
use crate::source::formats::tiff::tags::photometric;
use crate::source::resample::Reduction;
use crate::source::{Bands, Metadata, SampleType, Storage, TileSource};
use crate::texture::{Alpha, Channels, Extent, TextureDesc};

/// The samples of a page.
#[derive(Clone, Copy)]
pub(super) struct PageSamples {
    pub bands: Bands,
    pub photometric: u64,
    /// How many of them the photometric interpretation accounts for.
    pub colors: usize,
    pub alpha: Option<(usize, Alpha)>,
    /// Whether colour must be multiplied by alpha after encoding again, as it was in the source's file.
    pub undoes_remultiplication: bool,
}

pub(super) struct Plan {
    pub container: Container,
    pub tile: Extent,
    pub stamp: Option<u64>,
    /// With any compressed blocks decoded.
    pub desc: TextureDesc,
    pub metadata: Metadata,
    pub samples: PageSamples,
    pub is_native: bool,
    pub is_nearest: bool,
    /// Whether the source's mask or gaps need pages of their own, since no sample can hold them.
    pub has_mask: bool,
    is_single_level: bool,
    source_bands: Option<Bands>,
    was_compressed: bool,
    /// It is named `.tx`, but is a plain TIFF, since it has several planes.
    lacks_tx_tags: bool,
}

/// Whether a source's texels lack some of its bands, their type, or their nodata value.
pub(crate) fn needs_bands(source: &dyn TileSource) -> bool {
    let (texels, metadata) = (Bands::of_texels(&source.info().desc), source.metadata());
    let origin = &metadata.origin;
    let is_more = |bands: Bands| {
        bands.sample_type != texels.sample_type
            || bands.count as usize > origin.colors + origin.alpha_band.iter().len()
    };
    origin.is_plain
        && source.bands().is_some_and(|bands| {
            is_more(bands) || origin.is_linearised || metadata.nodata.is_some()
        })
}

impl Plan {
    pub fn new(
        source: &dyn TileSource,
        container: Container,
        options: &BakeOptions,
    ) -> Result<Self> {
        let (info, mut metadata, source_bands) = (source.info(), source.metadata(), source.bands());
        options.validate(container)?;
        info.validate()?;
        let lacks_tx_tags = container == Container::Tx && info.desc.extent.depth > 1;
        let container = if lacks_tx_tags { Container::Tiff } else { container };
        metadata.wrap = options.wrap.or(metadata.wrap);
        let desc =
            TextureDesc { format: info.desc.format.decompressed(), last_level: None, ..info.desc };
        let (origin, is_jpeg) =
            (&metadata.origin, matches!(options.compression, Compression::Jpeg(_)));
        let is_plain_tiff = container == Container::Tiff;
        // A renderer expects the values of a 16-bit map as they were stored, although they are said to be sRGB.
        let may_hold_bands = is_plain_tiff
            || container == Container::Tx && origin.is_linearised && !origin.is_masked;
        let native = source_bands
            .filter(|_| may_hold_bands && !is_jpeg && (options.is_native || needs_bands(source)));
        // JPEG has no alpha, but a mask can stand beside it.
        let is_only_masked =
            origin.is_masked && origin.alpha_band.is_none() && metadata.nodata.is_none();
        let opaque = if is_jpeg && is_only_masked { desc.with_alpha(Alpha::Opaque) } else { desc };
        let bands = native.unwrap_or(Bands::of_texels(&opaque));
        let (colors, alpha_band) = match (native, desc.format.channels()) {
            (Some(_), _) if origin.colors > 0 => {
                (if origin.colors == 2 { 1 } else { origin.colors }, origin.alpha_band)
            }
            (_, Channels::Rgba) if bands.count >= 3 => (3, Some(3)),
            (_, Channels::GreyAlpha) => (1, Some(1)),
            _ => (1, None),
        };
        let usual = if colors == 3 { photometric::RGB } else { photometric::GREY };
        let samples = PageSamples {
            bands,
            photometric: origin
                .photometric
                .filter(|_| native.is_some() && !origin.is_plain)
                .unwrap_or(usual),
            colors,
            alpha: alpha_band.map(|band| (band, desc.alpha)),
            undoes_remultiplication: origin.is_remultiplied
                && desc.alpha == Alpha::Premultiplied
                && native.is_none(),
        };
        if let Compression::Jpeg(quality) = options.compression {
            require!((1..=100).contains(&quality), "JPEG quality is 1 to 100, not {quality}");
            require!(
                bands.sample_type == SampleType::U8 && bands.count % 2 == 1,
                "JPEG holds only 8-bit grey or colour without alpha, not {}: use deflate or zstd",
                desc.format
            );
        }
        Ok(Self {
            container,
            tile: options.tile_in(container),
            stamp: options.stamp,
            has_mask: origin.is_masked
                && is_plain_tiff
                && (is_jpeg || native.is_some())
                && desc.extent.depth == 1,
            is_native: native.is_some(),
            is_nearest: info.reduction == Reduction::Nearest,
            is_single_level: options.is_single_level,
            was_compressed: info.desc.format.block().is_some(),
            lacks_tx_tags,
            desc,
            metadata,
            samples,
            source_bands,
        })
    }

    pub fn storage(&self, source: &dyn TileSource) -> Storage {
        Storage::bands(source).filter(|_| self.is_native).unwrap_or_else(|| Storage::texels(source))
    }

    /// Whether what is written has been decoded from sRGB, so that what the source's file says of colour is stale.
    pub fn is_linearised(&self) -> bool {
        self.metadata.origin.is_linearised
            && !self.is_native
            && self.samples.bands.sample_type.is_float()
    }

    /// The size of each level of a plane.
    pub fn extents(&self) -> Vec<Extent> {
        let flat =
            TextureDesc::new(self.desc.extent.width, self.desc.extent.height, self.desc.format);
        (0..if self.is_single_level { 1 } else { flat.levels() })
            .map(|level| flat.level_extent(level))
            .collect()
    }

    /// A sentence on each thing in the source that the file will lack.
    pub fn losses(&self) -> Vec<String> {
        let (Self { metadata, samples, desc, .. }, origin) = (self, &self.metadata.origin);
        let (kept, is_converted) =
            (samples.bands.count as usize, !self.is_native && self.source_bands.is_some());
        let had = if self.is_native { kept } else { metadata.channels.len() };
        let is_rescaled = self
            .source_bands
            .is_some_and(|bands| bands.white != Bands::new(1, bands.sample_type).white);
        let (stored, written) = (&metadata.stored_type, samples.bands.sample_type);
        let losses = [
            (metadata.pictures.len() > 1).then(|| {
                format!(
                    "Of its {} pictures, only {} is kept.",
                    metadata.pictures.len(),
                    metadata.pictures[metadata.picture].name
                )
            }),
            (had > kept).then(|| format!("Of its {had} channels, {kept} are kept.")),
            (is_converted && !origin.is_plain && origin.photometric.is_some())
                .then(|| "Its palette, inks or inverted grey become plain colour.".into()),
            (is_rescaled && is_converted && origin.is_plain)
                .then(|| format!("Its {stored} samples are scaled to fill {written}.")),
            (is_rescaled && self.is_native).then(|| {
                format!(
                    "Its {stored} samples keep their values in {written}, where they look darker."
                )
            }),
            (!self.is_native && metadata.nodata.is_some())
                .then(|| "Its nodata value is not kept as such.".into()),
            (origin.is_masked
                && !self.has_mask
                && samples.alpha.is_none_or(|(band, _)| band >= kept))
            .then(|| "Its mask is dropped.".into()),
            self.was_compressed
                .then(|| format!("Its compressed blocks are decoded to {}.", desc.format)),
            (origin.edge_levels > 0).then(|| {
                "Its outer texels lay on the edges of the environment, and will lie half a texel within them.".into()
            }),
            self.lacks_tx_tags.then(|| {
                "It has several planes, so OpenImageIO will not take it for a texture of its own.".into()
            }),
            origin.has_rpcs.then(|| "Its RPCs are dropped.".into()),
            metadata.primaries.map(|_| "Its primaries are dropped.".into()),
        ];
        losses.into_iter().flatten().collect()
    }
}
