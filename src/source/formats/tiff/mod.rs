//! TIFF and BigTIFF, and the formats that are built on them.
//!
//! A TIFF is a list of pages, and does not say how they make up pictures. Each convention for that has a
//! module, which gives a [`Catalog`]. This one chooses from the catalog, and opens the chosen pages.

mod aperio;
mod catalog;
mod chunks;
pub(super) mod codec;
mod color;
mod directory;
mod geo;
mod imagej;
mod leica;
mod ndpi;
mod notes;
mod ome;
mod philips;
mod plain;
mod sidecars;
mod stitched;
pub(crate) mod tags;
mod ventana;
mod xml;

use std::sync::Arc;

use image::metadata::Orientation;

use catalog::{Catalog, Content, Level, Scene};
use chunks::TiffChunks;
use directory::{Chain, Container, Directory};
use stitched::{Stitched, Stitching};

use super::Opened;
use super::page::{Chunks, Page};
use super::stack::{Sheet, Sheets, Stack, push_level};
use crate::Result;
use crate::codec::color::Model;
use crate::source::contents::{Selection, choose_picture};
use crate::source::{Input, Metadata, OpenOptions, Role};

pub(super) fn is_tiff(start: &[u8]) -> bool {
    matches!(start.get(..4), Some(b"II*\0" | b"II+\0" | b"MM\0*" | b"MM\0+"))
}

/// Gives the catalog of a file, given its pages and the first of them, if it follows one convention.
type Convention = fn(&Arc<Chain>, &Directory) -> Result<Option<Catalog>>;

/// OME comes before Aperio, since a converter keeps the scanner's description.
const CONVENTIONS: [Convention; 7] = [
    ndpi::catalog,
    ventana::catalog,
    philips::catalog,
    leica::catalog,
    ome::catalog,
    aperio::catalog,
    imagej::catalog,
];

pub(super) fn open(input: &Arc<Input>, options: &OpenOptions) -> Result<Opened> {
    let pages = Arc::new(Container::new(input)?.pages()?);
    let first = pages.page(0)?;
    let known = CONVENTIONS.iter().find_map(|catalog| catalog(&pages, &first).transpose());
    let mut catalog = known.unwrap_or_else(|| plain::catalog(&pages))?;
    let pictures = catalog.pictures();
    let index = choose_picture(&pictures, catalog.usual, options, input)?;
    let scene = catalog.scenes.swap_remove(index);
    let mut opened = match &scene.content {
        Content::Embedded(picture) => super::picture::open(picture)?,
        _ => open_scene(input, scene, &catalog, index == catalog.usual, options)?,
    };
    let metadata = &mut opened.metadata;
    (metadata.container, metadata.dialect) = ("TIFF".into(), catalog.dialect.into());
    (metadata.pictures, metadata.picture) = (pictures, index);
    metadata.properties.extend(catalog.properties);
    metadata.notes.extend(catalog.notes);
    metadata.origin.has_companions |= catalog.has_companions;
    Ok(opened)
}

fn open_scene(
    input: &Arc<Input>,
    scene: Scene,
    catalog: &Catalog,
    is_main: bool,
    options: &OpenOptions,
) -> Result<Opened> {
    let selection = Selection::new(scene.axes.clone(), options, input)?;
    let (number, mut levels) = scene.model_plane(&selection)?;
    let base =
        levels.first().ok_or_else(|| input.error("its picture has no texels"))?.directory.clone();
    let mut metadata = notes::metadata(&base)?;
    if is_main && scene.axes.is_empty() && catalog.dialect.is_empty() {
        metadata.origin.has_companions = sidecars::add(&mut levels, options)?;
    }
    let is_slide = catalog.is_slide && scene.role == Role::Scene;
    let has_gaps = scene.stitching.as_ref().is_some_and(|stitching| stitching.has_gaps())
        || (is_slide && lacks_tiles(&levels)?);
    let recipe = Recipe {
        channels: options.channels.clone(),
        nodata: metadata.nodata.filter(|_| !options.is_as_stored),
        uses_masks: levels[0].mask.is_some() && !options.is_as_stored,
        has_gaps: has_gaps && !options.is_as_stored,
        stitching: scene.stitching.clone(),
    };
    let has_channel_planes = scene.axes.iter().any(|axis| axis.kind == crate::AxisKind::Channel);
    if has_channel_planes
        && options.channels.len() > base.value_or(tags::SAMPLES_PER_PIXEL, 1)? as usize
    {
        return Err(input.error("its channels are planes: choose one as a plane or as a layer"));
    }
    recipe.describe(&recipe.page(&levels[0])?, &mut metadata);
    metadata.origin.has_nearest_levels |=
        levels.get(1).is_some_and(|level| geo::is_nearest(&level.directory));
    metadata.pixel_size = scene.pixel_size.or(metadata.pixel_size);
    metadata.axes.clone_from(&selection.axes);
    let orientation =
        u8::try_from(base.value_or(tags::ORIENTATION, 1)?).ok().and_then(Orientation::from_exif);

    let model = recipe.sheets(&levels)?;
    let stack = Stack::new(input, selection, (number, model), move |plane| {
        recipe.sheets(&scene.levels(plane)?)
    });
    let info = stack.info();
    Ok(Opened {
        orientation: orientation.unwrap_or(Orientation::NoTransforms),
        ..Opened::new(stack, info, metadata)
    })
}

/// A scanner leaves out the tiles that it did not scan.
fn lacks_tiles(levels: &[Level]) -> Result<bool> {
    for chunks in levels.iter().filter_map(|level| TiffChunks::new(&level.directory, 0).ok()) {
        if chunks.has_gaps()? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// How all the pages of one picture are read.
#[derive(Default)]
struct Recipe {
    channels: Vec<String>,
    nodata: Option<f64>,
    uses_masks: bool,
    /// Whether texels that no tile covers are transparent.
    has_gaps: bool,
    stitching: Option<Arc<Stitching>>,
}

impl Recipe {
    fn page(&self, Level { directory, mask, crop, shift }: &Level) -> Result<Page> {
        fn with(
            recipe: &Recipe,
            directory: &Directory,
            chunks: impl Chunks + 'static,
        ) -> Result<Page> {
            let Recipe { channels, nodata, uses_masks, has_gaps, .. } = recipe;
            let color = color::color(
                directory,
                &chunks.grid().samples,
                channels,
                *nodata,
                *uses_masks || *has_gaps,
            )?;
            let has_chosen_bands = !channels.is_empty() && color.meaning.model == Model::Plain;
            Ok(Page::new(chunks, color, has_chosen_bands))
        }
        let page = match ndpi::Intervals::new(directory)? {
            Some(intervals) => with(self, directory, intervals)?,
            None => with(self, directory, TiffChunks::new(directory, *shift)?)?,
        };
        let mask = mask.as_ref().filter(|_| self.uses_masks);
        let mask = mask.map(|mask| Self::default().page(&Level::new(mask.clone()))).transpose()?;
        if mask.is_some() != self.uses_masks
            || mask.as_ref().is_some_and(|mask| !mask.can_be_mask())
        {
            return Err(directory
                .input()
                .error("its mask is not one sample of up to 8 bits: open it as stored"));
        }
        Ok(page.cropped(crop.unwrap_or(directory.size()?)).masked(mask))
    }

    /// Leaves out any level but the first that cannot be read, which is then made instead.
    fn sheets(&self, levels: &[Level]) -> Result<Sheets> {
        let mut sheets = Sheets::new();
        for level in levels {
            let page = match self.page(level) {
                Err(_) if !sheets.is_empty() => continue,
                page => page?,
            };
            let sheet: Box<dyn Sheet> = match &self.stitching {
                Some(stitching) => Box::new(Stitched::new(page, stitching.clone())),
                None => Box::new(page),
            };
            push_level(&mut sheets, sheet);
        }
        Ok(sheets)
    }

    fn describe(&self, page: &Page, metadata: &mut Metadata) {
        let (samples, meaning) = (page.samples(), &page.color().meaning);
        let count = samples.count - usize::from(samples.is_rgba);
        metadata.stored_type = meaning.number.name(samples.bits);
        metadata.origin.describe_bands(meaning, !self.channels.is_empty());
        if meaning.model == Model::Plain {
            metadata.channels = (0..count).map(|sample| sample.to_string()).collect();
        }
        if !self.channels.is_empty() {
            let items = &mut metadata.origin.gdal_metadata;
            *items = geo::with_bands(items, &meaning.picks);
        }
        if color::palette_white(&metadata.origin.color_map) == 255.0 * 256.0 {
            metadata.origin.variant += "palette;";
        }
        let picks = &meaning.picks;
        let notes = [
            (picks.len() < count).then(|| format!("Of its {count} samples, {picks:?} are read.")),
            self.uses_masks.then(|| "Its mask is its alpha.".into()),
            self.nodata
                .map(|value| format!("Texels of its nodata value, {value:?}, are transparent.")),
            self.has_gaps.then(|| "Texels that were not scanned are transparent.".into()),
        ];
        metadata.notes.extend(notes.into_iter().flatten());
    }
}
