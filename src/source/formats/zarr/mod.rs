//! OME-Zarr 0.1 to 0.5: a folder of groups, whose attributes name the array of each level and its axes.

mod array;
mod reader;

use std::sync::Arc;

use serde_json::Value;

use array::Array;
use reader::Reader;

use super::Opened;
use crate::codec::Samples;
use crate::codec::color::{Color, Meaning};
use crate::source::contents::{Selection, choose_picture, count_planes};
use crate::source::metadata::in_si_units;
use crate::source::{
    Axis, AxisKind, Input, Metadata, OpenOptions, Picture, PixelSize, Place, Role, SourceInfo,
};
use crate::texture::{Alpha, ColorSpace, Extent, Region, Shape, TextureDesc};
use crate::{Error, Result};

const MAX_JSON_BYTES: u64 = 16 << 20;
const MAX_IMAGES: usize = 4096;
const MAX_LEVELS: usize = 64;

fn read_json(folder: &Place, name: &str) -> Result<Option<Value>> {
    let Some(input) = folder.child(name)?.find()? else { return Ok(None) };
    let bytes = input.read(0, input.len().min(MAX_JSON_BYTES))?;
    serde_json::from_slice(&bytes)
        .map(Some)
        .map_err(|error| input.error(format!("its JSON is damaged, or over 16 MiB: {error}")))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A group or an array.
struct Node {
    place: Place,
    is_version_3: bool,
    /// OME's attributes, or else all of them.
    attributes: Value,
}

impl Node {
    fn open(place: Place, is_version_3: bool) -> Result<Option<Self>> {
        let Some(mut json) = read_json(&place, if is_version_3 { "zarr.json" } else { ".zattrs" })?
        else {
            return Ok(None);
        };
        for key in ["attributes", "ome"] {
            json = json.get_mut(key).map(Value::take).unwrap_or(json);
        }
        Ok(Some(Self { place, is_version_3, attributes: json }))
    }

    fn child(&self, path: &str) -> Result<Option<Self>> {
        Self::open(self.place.child(path)?, self.is_version_3)
    }

    /// The description of the array at `path`, which may be empty.
    fn array(&self, path: &str) -> Result<Option<(Place, Value)>> {
        let place = self.place.child(path)?;
        let description =
            read_json(&place, if self.is_version_3 { "zarr.json" } else { ".zarray" })?;
        Ok(description.filter(|json| json.get("shape").is_some()).map(|json| (place, json)))
    }

    /// The paths of the images that a well, or the root that bioformats2raw writes, holds.
    fn members(&self) -> Result<Vec<String>> {
        let texts = |list: &Value, key: Option<&str>| {
            items(list)
                .filter_map(|item| Some(key.map_or(item, |key| &item[key]).as_str()?.to_string()))
                .collect::<Vec<_>>()
        };
        if let [first, ..] = &texts(&self.attributes["plate"]["wells"], Some("path"))[..] {
            let count = items(&self.attributes["plate"]["wells"]).count();
            return Err(Error::file(
                self.place.name(),
                format!(
                    "it is a plate of {count} wells: open one of them, such as {first} within it"
                ),
            ));
        } else if self.attributes.get("bioformats2raw.layout").is_none() {
            return Ok(texts(&self.attributes["well"]["images"], Some("path")));
        }
        let listed = self
            .child("OME")?
            .map(|ome| texts(&ome.attributes["series"], None))
            .filter(|paths| !paths.is_empty());
        Ok(listed.unwrap_or_else(|| (0..MAX_IMAGES).map(|index| index.to_string()).collect()))
    }
}

/// One picture: a group with levels, or a bare array.
struct Image {
    name: String,
    node: Node,
    finest: Array,
    /// The name and the unit of each dimension.
    axes: Vec<(String, String)>,
}

impl Image {
    fn open(node: Node, path: &str) -> Result<Option<Self>> {
        let levels = &node.attributes["multiscales"][0];
        let Some((place, description)) =
            node.array(levels["datasets"][0]["path"].as_str().unwrap_or_default())?
        else {
            return Ok(None);
        };
        let finest = Array::new(place, &description)?;
        let lists = [
            &levels["axes"],
            &description["dimension_names"],
            &node.attributes["_ARRAY_DIMENSIONS"],
        ];
        let axis = |axis: &Value| {
            let name = match axis["type"].as_str() {
                Some("channel") => "c",
                Some("time") => "t",
                _ => axis["name"].as_str().or(axis.as_str()).unwrap_or_default(),
            };
            (name.to_lowercase(), axis["unit"].as_str().unwrap_or_default().to_string())
        };
        let mut axes: Vec<_> = lists
            .into_iter()
            .find(|list| list.is_array())
            .into_iter()
            .flat_map(items)
            .map(axis)
            .collect();
        let count = finest.shape.len();
        if axes.len() != count
            || !["x", "y"].iter().all(|name| axes.iter().any(|axis| axis.0 == *name))
        {
            // With no names, a short last dimension might be colour.
            if count > 5 || (count > 2 && finest.shape[count - 1] <= 4 && levels.is_null()) {
                return Err(Error::file(
                    node.place.name(),
                    format!(
                        "it does not say which of its dimensions, {:?}, are x and y",
                        finest.shape
                    ),
                ));
            }
            axes = ["t", "c", "z", "y", "x"][5 - count..]
                .iter()
                .map(|name| (name.to_string(), String::new()))
                .collect();
        }
        let own_name = levels["name"]
            .as_str()
            .filter(|name| !["", "/"].contains(name) && !path.starts_with("labels/"));
        let name = own_name.unwrap_or(if path.is_empty() { "image" } else { path }).into();
        Ok(Some(Self { name, node, finest, axes }))
    }

    fn dimension(&self, name: &str) -> Option<usize> {
        self.axes.iter().position(|axis| axis.0 == name)
    }

    fn xy(&self) -> [usize; 2] {
        ["x", "y"].map(|name| self.dimension(name).unwrap_or(0))
    }

    /// The size of a sample of level 0 along a dimension, in metres or seconds.
    fn step(&self, dimension: usize) -> Option<f64> {
        let levels = &self.node.attributes["multiscales"][0];
        let transforms = [&levels["datasets"][0], levels]
            .into_iter()
            .flat_map(|holder| items(&holder["coordinateTransformations"]));
        let scale = transforms
            .filter_map(|transform| transform["scale"][dimension].as_f64())
            .reduce(|a, b| a * b)?;
        Some(scale * in_si_units(&self.axes[dimension].1)?)
    }

    /// The axes along which it has several planes, each with its dimension.
    fn plane_axes(&self) -> Vec<(usize, Axis)> {
        let axis = |dimension: usize| {
            let len = self.finest.shape[dimension] as u32;
            match self.axes[dimension].0.as_str() {
                "c" => {
                    let channels = items(&self.node.attributes["omero"]["channels"]);
                    Axis::new(AxisKind::Channel, len).named(
                        channels
                            .filter_map(|channel| Some(channel["label"].as_str()?.into()))
                            .collect(),
                    )
                }
                "z" => Axis::new(AxisKind::Depth, len).with_step(self.step(dimension)),
                "t" => Axis::new(AxisKind::Time, len).with_step(self.step(dimension)),
                _ => Axis::new(AxisKind::Page, len),
            }
        };
        let others = (0..self.axes.len()).filter(|dimension| {
            !self.xy().contains(dimension) && self.finest.shape[*dimension] > 1
        });
        others.map(|dimension| (dimension, axis(dimension))).collect()
    }

    fn picture(&self) -> Picture {
        let [width, height] = self.xy().map(|dimension| self.finest.shape[dimension] as u32);
        let depth = count_planes(self.plane_axes().iter().map(|(_, axis)| axis));
        let role = match self.name.as_str() {
            "label image" => Role::Label,
            "macro image" => Role::Macro,
            _ => Role::Scene,
        };
        Picture { name: self.name.clone(), role, extent: Extent { width, height, depth } }
    }
}

/// `None` if the folder is not a Zarr.
pub(super) fn open(folder: &Arc<Input>, options: &OpenOptions) -> Result<Option<Opened>> {
    let place = &folder.place;
    let root = match Node::open(place.clone(), true)? {
        Some(root) => root,
        None => Node::open(place.clone(), false)?.unwrap_or(Node {
            place: place.clone(),
            is_version_3: false,
            attributes: Value::Null,
        }),
    };
    let has_attributes = !root.attributes.is_null();
    let mut images = list_images(root)?;
    if images.is_empty() {
        return if has_attributes {
            Err(folder.error("its Zarr attributes name no image that it holds"))
        } else {
            Ok(None)
        };
    }
    let pictures: Vec<_> = images.iter().map(Image::picture).collect();
    let usual = pictures.iter().position(|picture| picture.role == Role::Scene).unwrap_or(0);
    let picture = choose_picture(&pictures, usual, options, folder)?;
    let mut opened = open_image(folder, images.swap_remove(picture), options)?;
    (opened.metadata.pictures, opened.metadata.picture) = (pictures, picture);
    Ok(Some(opened))
}

fn list_images(root: Node) -> Result<Vec<Image>> {
    let mut paths = root.members()?;
    if root.attributes.get("multiscales").is_some() {
        let names = root
            .child("labels")?
            .map(|labels| labels.attributes["labels"].clone())
            .unwrap_or_default();
        paths =
            items(&names).filter_map(|name| Some(format!("labels/{}", name.as_str()?))).collect();
    }
    let mut members = Vec::new();
    for path in paths.iter().take(MAX_IMAGES) {
        let Some(node) = root.child(path)? else { break };
        members.extend(Image::open(node, path)?);
    }
    Ok(Image::open(root, "")?.into_iter().chain(members).collect())
}

/// The channels that the caller chose to make a colour of, by number or by name.
fn chosen_channels(folder: &Input, axis: &Axis, wanted: &[String]) -> Result<Vec<u64>> {
    let index =
        |name: &String| crate::source::contents::index_on(axis, name, folder).map(u64::from);
    wanted.iter().take(4).map(index).collect()
}

fn open_image(folder: &Input, image: Image, options: &OpenOptions) -> Result<Opened> {
    let (xy, mut axes) = (image.xy(), image.plane_axes());
    let of_channels = axes.iter().position(|(_, axis)| axis.kind == AxisKind::Channel);
    let choices = of_channels.map_or(0, |index| axes[index].1.len.min(1024));
    let channels = match of_channels
        .filter(|_| !options.channels.is_empty())
        .map(|index| axes.remove(index))
    {
        Some((dimension, axis)) => {
            Some((dimension, chosen_channels(folder, &axis, &options.channels)?))
        }
        None => None,
    };
    let (dimensions, axes) = axes.into_iter().unzip();
    let selection = Selection::new(axes, options, folder)?;
    let (count, bits) = (
        channels.as_ref().map_or(1, |chosen| chosen.1.len()),
        8 * image.finest.sample_type.bytes(),
    );
    let samples = Samples { count, bits, is_planar: false, is_rgba: false };
    let plain = Meaning::plain(&samples, image.finest.number);
    let color = Color::new(
        &samples,
        if count == 4 {
            Meaning { picks: vec![0, 1, 2, 3], alpha: Alpha::Data, ..plain }
        } else {
            plain
        },
    );
    let size = xy.map(|dimension| image.finest.shape[dimension] as u32);
    let desc =
        selection.shape(TextureDesc::new(size[0], size[1], color.format).with_alpha(color.alpha()));

    let is_labels = image.node.attributes.get("image-label").is_some();
    let mut metadata = Metadata {
        dialect: if image.node.attributes.get("multiscales").is_some() { "OME" } else { "" }.into(),
        axes: selection.axes.clone(),
        channels: (0..choices).map(|index| index.to_string()).collect(),
        stored_type: image.finest.sample_type.to_string(),
        compression: image.finest.compression(),
        color_space: is_labels.then_some(ColorSpace::Linear),
        pixel_size: image
            .step(xy[0])
            .zip(image.step(xy[1]))
            .and_then(|size| PixelSize::metres(size.into())),
        ..Metadata::of("Zarr")
    };
    metadata.origin.describe_bands(&color.meaning, true);
    (metadata.origin.has_companions, metadata.origin.has_nearest_levels) = (true, is_labels);

    let mut reader =
        Reader { levels: vec![image.finest], xy, selection, dimensions, channels, samples, color };
    let mut stored = vec![reader.stored_level(&reader.levels[0])];
    // Only a volume can use levels that are also reduced in depth.
    let reducible =
        [&xy[..], &if desc.shape == Shape::Volume { reader.free_dimensions() } else { Vec::new() }]
            .concat();
    for level in
        items(&image.node.attributes["multiscales"][0]["datasets"]).take(MAX_LEVELS).skip(1)
    {
        let Some((place, description)) =
            image.node.array(level["path"].as_str().unwrap_or_default())?
        else {
            continue;
        };
        let (array, finest) = (Array::new(place, &description)?, &reader.levels[0]);
        let has_all_planes = |(dimension, side): (usize, &u64)| {
            reducible.contains(&dimension) || *side == finest.shape[dimension]
        };
        if (array.sample_type, array.shape.len()) == (finest.sample_type, finest.shape.len())
            && array.shape.iter().enumerate().all(has_all_planes)
        {
            let (level, finer) = (reader.stored_level(&array), stored[stored.len() - 1].extent);
            if level.extent != finer && Region::from(level.extent).is_within(finer) {
                stored.push(level);
                reader.levels.push(array);
            }
        }
    }
    let info = SourceInfo::with_levels(desc, stored);
    Ok(Opened::new(reader, if is_labels { info.labels() } else { info }, metadata))
}
