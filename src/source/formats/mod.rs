//! One reader for each format, and the choice among them, which goes by a file's first bytes.

#[cfg(feature = "basis")]
mod basis;
#[cfg(feature = "dds")]
mod dds;
#[cfg(feature = "dicom")]
mod dicom;
#[cfg(feature = "exr")]
mod exr;
#[cfg(feature = "ktx2")]
mod ktx2;
mod page;
mod picture;
mod png;
mod stack;
#[cfg(any(feature = "dds", feature = "ktx2"))]
mod surfaces;
pub(crate) mod tiff;
#[cfg(feature = "zarr")]
mod zarr;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use image::metadata::Orientation;

use super::adapt::{
    Faces, decompressed, linearised, one_layer, remultiplied, through_profile, upright,
};
use super::contents::{Selection, choose_picture};
use super::{
    Axis, AxisKind, Bands, Environment, Input, Metadata, OpenOptions, Place, Prefetched,
    SourceInfo, TileSource, no_bands,
};
use crate::codec::icc;
use crate::texture::{Channels, ColorSpace, Hints, Region, Shape};
use crate::{Error, Result, TileCoding};

/// The part of a reader that knows its format.
trait Decoder: Send + Sync {
    /// The arguments have been checked.
    fn read(&self, level: usize, region: Region, out: &mut [u8]) -> Result<()>;

    fn bands(&self) -> Option<Bands> {
        None
    }

    /// For a decoder that has bands. The arguments have been checked.
    fn read_bands(&self, _level: usize, _region: Region, _out: &mut [u8]) -> Result<()> {
        Err(no_bands())
    }

    /// As [`TileSource::prefetch`], for a distant file. The tiles are within the level.
    fn prefetch(&self, _level: usize, _tiles: &[Region]) -> Option<Prefetched> {
        None
    }

    /// As [`TileSource::coding`].
    fn coding(&self, _level: usize) -> Option<TileCoding> {
        None
    }

    /// As [`TileSource::read_coded`], for a level that has a coding. The tiles have been checked.
    fn read_coded(
        &self,
        _level: usize,
        _tiles: &[Region],
        _out: &mut [u8],
    ) -> Result<Option<Vec<Range<usize>>>> {
        Ok(None)
    }
}

struct Opened {
    decoder: Box<dyn Decoder>,
    info: SourceInfo,
    metadata: Metadata,
    orientation: Orientation,
}

impl Opened {
    fn new(decoder: impl Decoder + 'static, info: SourceInfo, metadata: Metadata) -> Self {
        Self { decoder: Box::new(decoder), info, metadata, orientation: Orientation::NoTransforms }
    }
}

struct FileSource(Arc<Input>, Opened);

impl TileSource for FileSource {
    fn info(&self) -> SourceInfo {
        self.1.info.clone()
    }

    fn read(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.1.info.check_read(level, region, out)?;
        let read = contained(&self.0, || self.1.decoder.read(level as usize, region, out));
        self.0.check_unchanged().and(read)
    }

    fn metadata(&self) -> Metadata {
        self.1.metadata.clone()
    }

    fn bands(&self) -> Option<Bands> {
        self.1.decoder.bands()
    }

    fn read_bands(&self, level: u32, region: Region, out: &mut [u8]) -> Result<()> {
        self.1.info.check_bands(self.bands(), level, region, out)?;
        let read = contained(&self.0, || self.1.decoder.read_bands(level as usize, region, out));
        self.0.check_unchanged().and(read)
    }

    fn prefetch(&self, level: u32, tiles: &[Region]) -> Option<Prefetched> {
        let extent = self.1.info.levels.get(level as usize).filter(|_| self.0.is_distant())?.extent;
        let tiles: Vec<_> = tiles.iter().copied().filter(|tile| tile.is_within(extent)).collect();
        self.1.decoder.prefetch(level as usize, &tiles)
    }

    /// A distant file is bound by its network, and the host cache spares it requests.
    fn coding(&self, level: u32) -> Option<TileCoding> {
        self.1.info.levels.get(level as usize).filter(|_| !self.0.is_distant())?;
        self.1.decoder.coding(level as usize)
    }

    fn read_coded(
        &self,
        level: u32,
        tiles: &[Region],
        out: &mut [u8],
    ) -> Result<Option<Vec<Range<usize>>>> {
        if self.coding(level).is_none() {
            return Ok(None);
        }
        tiles.iter().try_for_each(|&tile| self.1.info.check_tile(level, tile))?;
        let read = contained(&self.0, || self.1.decoder.read_coded(level as usize, tiles, out));
        self.0.check_unchanged().and(read)
    }

    fn advise(&self, hints: Hints) {
        self.0.advise(hints);
    }

    fn release(&self) {
        self.0.release();
    }
}

/// Opens a file, or a folder that holds one picture.
pub(crate) fn open_place(
    place: &Place,
    name: &Path,
    options: &OpenOptions,
) -> Result<Arc<dyn TileSource>> {
    let is_folder = match place {
        Place::Local(path) => path.is_dir(),
        // A server cannot say, so this goes by the name that Zarr's specification asks for.
        _ => name.ancestors().any(|part| part.extension().is_some_and(|end| end == "zarr")),
    };
    let is_zarr_metadata = name
        .file_name()
        .is_some_and(|own| ["zarr.json", ".zattrs", ".zarray"].iter().any(|name| own == *name));
    if !is_folder && !is_zarr_metadata {
        return open(&place.open(name)?, options);
    }
    let folder = Input::folder(name, if is_zarr_metadata { place.parent() } else { place.clone() });
    finish(&folder, contained(&folder, || open_folder(&folder, options))?, options)
}

#[cfg_attr(not(any(feature = "dicom", feature = "zarr")), expect(unused_variables))]
fn open_folder(folder: &Arc<Input>, options: &OpenOptions) -> Result<Opened> {
    #[cfg(feature = "zarr")]
    if let Some(opened) = zarr::open(folder, options)? {
        return Ok(opened);
    }
    #[cfg(feature = "dicom")]
    if let Some(opened) = dicom::open_folder(folder, options)? {
        return Ok(opened);
    }
    Err(folder.error(match cfg!(all(feature = "dicom", feature = "zarr")) {
        true if folder.place.is_remote() => {
            "the server has no zarr.json, .zattrs or .zarray there, or refuses access to them"
        }
        true => "not a regular file, nor a folder that holds an OME-Zarr or a DICOM slide",
        false => "not a regular file: a folder needs miptail's features `zarr` and `dicom`",
    }))
}

pub(crate) fn open(input: &Arc<Input>, options: &OpenOptions) -> Result<Arc<dyn TileSource>> {
    finish(input, contained(input, || read_headers(input, options))?, options)
}

fn read_headers(input: &Arc<Input>, options: &OpenOptions) -> Result<Opened> {
    let start = input.read(0, input.len().min(132))?;
    // A DICOM file may start as a TIFF too, which then shows only one of the slide's levels.
    if start.get(128..) == Some(b"DICM") && (cfg!(feature = "dicom") || !tiff::is_tiff(&start)) {
        #[cfg(feature = "dicom")]
        return dicom::open(input, options);
        #[cfg(not(feature = "dicom"))]
        return Err(needs_feature(input, "DICOM", "dicom"));
    }
    match start.get(..4).unwrap_or_default() {
        _ if tiff::is_tiff(&start) => tiff::open(input, options),
        b"\x89PNG" => png::open(input),
        #[cfg(feature = "exr")]
        b"v/1\x01" => exr::open(input, options),
        #[cfg(feature = "dds")]
        b"DDS " => dds::open(input),
        #[cfg(feature = "ktx2")]
        b"\xabKTX" => ktx2::open(input, options),
        _ => picture::open(input),
    }
}

/// Applies the settings that mean the same for every format.
fn finish(
    input: &Arc<Input>,
    mut opened: Opened,
    options: &OpenOptions,
) -> Result<Arc<dyn TileSource>> {
    if options.channels.len() > 4 {
        return Err(input.error("at most four channels can be chosen"));
    } else if !options.channels.is_empty() && opened.metadata.channels.is_empty() {
        let has_planes = opened.metadata.axes.iter().any(|axis| axis.kind == AxisKind::Channel);
        return Err(input.error(match has_planes {
            true => "its channels are planes: choose one as a plane or as a layer",
            false => "channels can be chosen only from EXR, and grey or RGB TIFF",
        }));
    } else if opened.metadata.pictures.is_empty() {
        choose_picture(&[], 0, options, input)?;
    }
    let faces = Faces::of(&opened.info, &opened.metadata).filter(|_| !options.is_as_stored);
    let layer = match (faces, opened.metadata.axes.is_empty()) {
        (Some(_), _) => {
            choose_plane(input, Axis::new(AxisKind::Page, 6), &mut opened.metadata, options)?
        }
        (None, true) => choose_layer(input, &mut opened, options)?,
        (None, false) => None,
    };
    let Opened { info, metadata, .. } = &mut opened;
    metadata.name = input.path().display().to_string();
    if metadata.stored_type.is_empty() {
        metadata.stored_type = info.desc.format.to_string();
    }
    let (profile_name, profile_space) =
        metadata.icc_profile.as_deref().map(icc::describe).unwrap_or_default();
    (metadata.icc_profile_name, metadata.color_space) =
        (profile_name, metadata.color_space.or(profile_space));
    if let Some(space) = metadata.color_space {
        info.desc.format = info.desc.format.with_color_space(space);
    }
    info.desc = options.apply(info.desc);
    metadata.origin.is_srgb =
        options.chosen_color_space().or(metadata.color_space) == Some(ColorSpace::Srgb);
    if options.is_labels {
        let kept = if metadata.origin.has_nearest_levels { info.levels.len() } else { 1 };
        *info = SourceInfo::with_levels(info.desc, info.levels[..kept].to_vec()).labels();
        metadata.origin.variant += "labels;";
    } else if metadata.origin.is_labels {
        *info = info.clone().labels();
    }
    if metadata.environment.is_some() && metadata.container == "OpenEXR" {
        metadata.origin.edge_levels = info.levels.len().min(31) as u32;
    }
    if layer.is_some() && metadata.environment == Some(Environment::Cube) {
        (metadata.environment, metadata.origin.edge_levels) = (None, 0);
    }
    info.validate().map_err(|error| input.error(error))?;
    for level in info.stored_levels() {
        let tile = level.tile.map(|tile| Region::of_tile([0; 3], tile, level.extent).extent());
        let bytes = tile.map_or(0, |tile| info.desc.format.bytes_for(tile));
        // The readers of pictures in several files check each file themselves.
        input.check_expansion(if metadata.origin.has_companions { 0 } else { bytes })?;
    }
    input.release();

    let orientation = opened.orientation;
    let mut source: Arc<dyn TileSource> = Arc::new(FileSource(input.clone(), opened));
    if let Some(faces) = faces {
        source = faces.into_layers(source);
    }
    if let Some(layer) = layer {
        source = one_layer(source, layer);
    }
    if let Some(why) = source.info().why_not_compressed() {
        source = decompressed(source, why);
    }
    if !options.is_as_stored {
        source = upright(source, orientation);
    }
    convert_color(source, options)
        .map_err(|reason| input.error(format!("its ICC profile {reason}")))
}

/// For a reader that leaves the choice of planes to others. Returns the one layer to keep, if there is one.
fn choose_layer(input: &Input, opened: &mut Opened, options: &OpenOptions) -> Result<Option<u32>> {
    let desc = opened.info.desc;
    let kind = if desc.shape == Shape::Volume { AxisKind::Depth } else { AxisKind::Page };
    let layer =
        choose_plane(input, Axis::new(kind, desc.extent.depth), &mut opened.metadata, options)?;
    if options.is_volume && layer.is_none() {
        let volume = desc.volume(desc.extent.depth);
        opened.info = SourceInfo::with_levels(volume, opened.info.levels.clone());
    }
    Ok(layer)
}

/// Makes this the picture's only axis, and returns the plane that the caller has chosen on it.
fn choose_plane(
    input: &Input,
    axis: Axis,
    metadata: &mut Metadata,
    options: &OpenOptions,
) -> Result<Option<u32>> {
    metadata.axes = Selection::new(vec![axis], options, input)?.axes;
    Ok(metadata.axes.first().and_then(|axis| axis.chosen))
}

/// Brings colour to what a sampler can filter. Fails with the end of a sentence about the ICC profile.
fn convert_color(
    source: Arc<dyn TileSource>,
    options: &OpenOptions,
) -> Result<Arc<dyn TileSource>, String> {
    let (metadata, chosen) = (source.metadata(), options.chosen_color_space());
    let profile = metadata.icc_profile.filter(|_| options.applies_icc_profile && chosen.is_none());
    if let Some(profile) = profile.filter(|_| metadata.color_space != Some(ColorSpace::Srgb)) {
        return through_profile(source, &profile);
    }
    let source = match chosen.or(metadata.color_space.filter(|_| !options.is_as_stored)) {
        Some(ColorSpace::Srgb) => linearised(source),
        _ => source,
    };
    Ok(if options.is_as_stored { source } else { remultiplied(source) })
}

/// Runs a decoder. They are other crates', so this catches their panics, and does not trust them to
/// pass on a read that failed for a moment.
fn contained<T>(input: &Input, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    let decode = || std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode));
    super::io::unless_interrupted(decode)?
        .unwrap_or_else(|_| Err(input.error("it is damaged in a way that made its decoder panic")))
}

fn needs_feature(input: &Input, what: &str, feature: &str) -> Error {
    input.error(format!("{what} needs miptail's feature `{feature}`"))
}

/// The error for a kind of file that libvips is known to convert.
fn convert_with_vips(input: &Input, what: &str) -> Error {
    input.error(format!(
        "{what} cannot be read: convert it, as `vips tiffsave IN OUT.tif --tile --pyramid` does"
    ))
}

/// For [`Decoder::read_coded`], where each tile's bytes are read or put together by themselves.
fn one_after_another(
    tiles: impl Iterator<Item = Result<Option<Vec<u8>>>>,
    out: &mut [u8],
) -> Result<Option<Vec<Range<usize>>>> {
    let mut places = Vec::<Range<usize>>::new();
    for bytes in tiles {
        let start = places.last().map_or(0, |last| last.end);
        let Some(bytes) = bytes?.filter(|bytes| bytes.len() <= out.len() - start) else {
            return Ok(None);
        };
        out[start..][..bytes.len()].copy_from_slice(&bytes);
        places.push(start..start + bytes.len());
    }
    Ok(Some(places))
}

/// What holds this many samples a texel: grey, grey and alpha, or colour.
fn channels_for(samples: usize) -> Channels {
    [Channels::Grey, Channels::GreyAlpha, Channels::Rgba][samples.clamp(1, 3) - 1]
}
