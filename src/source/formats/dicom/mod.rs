//! DICOM's whole-slide images. A slide is the files of one series in one folder: one or more for each level,
//! and one for each associated picture. Any of them opens the whole slide, and so does the folder.

mod elements;
mod instance;
mod level;

use std::collections::BTreeMap;
use std::sync::Arc;

use elements::tag;
use instance::{Instance, role_of};
use level::{Frames, Level};

use super::Opened;
use super::page::Page;
use super::stack::{Sheet, Sheets, Stack, push_level};
use super::tiff::tags::photometric;
use crate::codec::color::Model;
use crate::source::contents::{Selection, choose_picture};
use crate::source::{
    Axis, AxisKind, Input, Metadata, OpenOptions, Picture, PixelSize, Place, Role,
};
use crate::texture::Extent;
use crate::{Error, Result};

fn series_of(input: &Arc<Input>) -> Result<String> {
    Ok(elements::parse(input, tag::SERIES_UID)?.data.text(tag::SERIES_UID).into())
}

/// The DICOM files of a local folder, by series, and in the order of their names.
fn list(folder: &Place) -> Result<BTreeMap<String, Vec<Arc<Input>>>> {
    let mut by_series = BTreeMap::<_, Vec<_>>::new();
    let Place::Local(folder) = folder else { return Ok(by_series) };
    let entries = folder.read_dir().map_err(|error| Error::io(folder, error))?;
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    let inputs = paths.into_iter().filter_map(|path| Place::Local(path).find().ok()?);
    for input in inputs.filter(|input| input.read(128, 4).is_ok_and(|magic| magic == b"DICM")) {
        if let Some(series) = series_of(&input).ok().filter(|series| !series.is_empty()) {
            by_series.entry(series).or_default().push(input);
        }
    }
    Ok(by_series)
}

pub(super) fn open(input: &Arc<Input>, options: &OpenOptions) -> Result<Opened> {
    let own = Instance::open(input)?.ok_or_else(|| {
        input.error("DICOM can be read only as a whole-slide image, which this is not")
    })?;
    let others =
        list(&input.place.parent())?.remove(own.data.text(tag::SERIES_UID)).unwrap_or_default();
    let others: Vec<_> =
        others.into_iter().filter(|other| other.place.name() != input.place.name()).collect();
    let mut opened = open_series(input, Some(own), &others, options)?;
    opened.metadata.notes.extend(input.place.is_remote().then(|| {
        "Only this file of its slide is read, since a server's folder cannot be listed.".into()
    }));
    Ok(opened)
}

/// `None` if the folder holds no slide.
pub(super) fn open_folder(folder: &Arc<Input>, options: &OpenOptions) -> Result<Option<Opened>> {
    let mut slides: Vec<_> = list(&folder.place)?.into_values().collect();
    slides.retain(|files| !matches!(Instance::open(&files[0]), Ok(None)));
    if let [_, _, ..] = slides[..] {
        let names: Vec<_> = slides
            .iter()
            .take(24)
            .filter_map(|files| files[0].path().file_name()?.to_str())
            .collect();
        return Err(folder.error(format!(
            "it holds {} slides: open a file of one, such as {}",
            slides.len(),
            names.join(" or ")
        )));
    }
    slides.first().map(|files| open_series(folder, None, files, options)).transpose()
}

/// The levels of each picture, the scanned regions first, and the finest first.
fn sort_into_pictures(mut instances: Vec<Instance>) -> Result<Vec<Vec<Arc<Level>>>> {
    let order = |instance: &Instance| {
        (instance.role as u8, std::cmp::Reverse(instance.grid.extent.texels()))
    };
    instances.sort_by_key(order);
    let mut groups = Vec::<Vec<Instance>>::new();
    for instance in instances {
        match groups
            .iter_mut()
            .find(|group| group[0].role == instance.role && group[0].is_like(&instance))
        {
            Some(group) => group.push(instance),
            None => groups.push(vec![instance]),
        }
    }
    let mut pictures = Vec::<Vec<Arc<Level>>>::new();
    for level in groups.into_iter().map(Level::new) {
        let level = Arc::new(level?);
        let own = &level.instances[0];
        let is_finer = |levels: &&mut Vec<Arc<Level>>| {
            own.role == Role::Scene && levels[0].instances[0].is_of_same_region(own)
        };
        match pictures.iter_mut().find(is_finer) {
            Some(levels) => levels.push(level),
            None => pictures.push(vec![level]),
        }
    }
    Ok(pictures)
}

fn open_series(
    input: &Arc<Input>,
    own: Option<Instance>,
    others: &[Arc<Input>],
    options: &OpenOptions,
) -> Result<Opened> {
    let (mut instances, mut notes) = (Vec::from_iter(own), Vec::new());
    for other in others {
        // A folder can hold two copies of one file.
        let is_new = |new: &Instance| {
            instances
                .iter()
                .all(|known| known.data.text(tag::INSTANCE_UID) != new.data.text(tag::INSTANCE_UID))
        };
        match Instance::open(other) {
            Ok(instance) => instances.extend(instance.filter(is_new)),
            Err(error)
                if role_of(&elements::parse(other, tag::SERIES_UID)?.data) != Role::Scene =>
            {
                notes.push(format!("An associated picture is left out: {error}."))
            }
            Err(error) => return Err(error),
        }
    }
    let mut all = sort_into_pictures(instances)?;
    let picture = |levels: &Vec<Arc<Level>>| {
        let (role, depth) = (
            levels[0].instances[0].role,
            levels[0].depths.saturating_mul(levels[0].paths.len() as u32),
        );
        Picture {
            name: role.to_string(),
            role,
            extent: Extent { depth, ..levels[0].grid().extent },
        }
    };
    let pictures: Vec<_> = all.iter().map(picture).collect();
    let is_named =
        |instance: &Instance| instance.role == Role::Scene && Arc::ptr_eq(&instance.input, input);
    let usual = all
        .iter()
        .position(|levels| levels.iter().flat_map(|level| &level.instances).any(is_named));
    let picture = choose_picture(&pictures, usual.unwrap_or(0), options, input)?;
    let mut levels = all.swap_remove(picture);
    let finest = levels[0].clone();
    levels.retain(|level| {
        level.depths == finest.depths && finest.paths.iter().all(|path| level.paths.contains(path))
    });

    let metres = |tag, index| Some(finest.instances[0].measure(tag, index)? / 1e3);
    let axes = vec![
        Axis::new(AxisKind::Channel, finest.paths.len() as u32).named(finest.paths.clone()),
        Axis::new(AxisKind::Depth, finest.depths).with_step(metres(tag::SPACING_BETWEEN_SLICES, 0)),
    ];
    let selection = Selection::new(axes, options, input)?;
    let has_gaps = !options.is_as_stored && levels.iter().any(|level| level.has_gaps());
    notes.extend(has_gaps.then(|| "Texels that were not scanned are transparent.".into()));
    let mut metadata = Metadata {
        pictures,
        picture,
        axes: selection.axes.clone(),
        // The spacing of rows comes first.
        pixel_size: metres(tag::PIXEL_SPACING, 1)
            .zip(metres(tag::PIXEL_SPACING, 0))
            .and_then(|size| PixelSize::metres(size.into())),
        notes,
        ..describe(&finest.instances[0], has_gaps)
    };
    metadata.origin.has_companions = !others.is_empty();

    let sheets = move |plane: u64| {
        let (path, depth) = (
            &finest.paths[(plane / u64::from(finest.depths)) as usize],
            (plane % u64::from(finest.depths)) as u32,
        );
        let mut sheets = Sheets::new();
        for level in &levels {
            let path = level.paths.iter().position(|own| own == path).unwrap_or(0);
            let page = Page::new(
                Frames { level: level.clone(), path, depth },
                level.instances[0].color(has_gaps),
                false,
            );
            push_level(&mut sheets, Box::new(page) as Box<dyn Sheet>);
        }
        Ok(sheets)
    };
    let model = (selection.plane(0), sheets(selection.plane(0))?);
    let stack = Stack::new(input, selection, model, sheets);
    let info = stack.info();
    Ok(Opened::new(stack, info, metadata))
}

/// Nothing about the patient is read.
fn describe(instance: &Instance, has_gaps: bool) -> Metadata {
    let (data, meaning) = (&instance.data, instance.color(has_gaps).meaning);
    let path = data.item(tag::OPTICAL_PATHS).unwrap_or(data);
    let properties = [
        ("Manufacturer", data.text(tag::MANUFACTURER)),
        ("ManufacturerModelName", data.text(tag::MODEL_NAME)),
        ("ContainerIdentifier", data.text(tag::CONTAINER_IDENTIFIER)),
        ("SeriesInstanceUID", data.text(tag::SERIES_UID)),
        ("ObjectiveLensPower", path.text(tag::OBJECTIVE_POWER)),
    ];
    let properties = properties.into_iter().filter(|(_, value)| !value.is_empty());
    let mut metadata = Metadata {
        stored_type: meaning.number.name(instance.grid.samples.bits),
        compression: instance.compression.into(),
        icc_profile: [path, data]
            .iter()
            .map(|holder| holder.bytes(tag::ICC_PROFILE))
            .find(|profile| !profile.is_empty())
            .map(Into::into),
        properties: properties
            .map(|(name, value)| (format!("dicom.{name}"), value.into()))
            .collect(),
        ..Metadata::of("DICOM")
    };
    metadata.origin.describe_bands(&meaning, false);
    metadata.origin.photometric =
        (meaning.model == Model::Inverted).then_some(photometric::INVERTED);
    metadata
}
