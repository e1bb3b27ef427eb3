//! Leica's SCN. Its XML lists the scanned areas and the overview of the glass, and the page of each level.

use std::sync::Arc;

use roxmltree::Node;

use super::catalog::{Catalog, Level, MAX_PAGES, Scene};
use super::directory::{Chain, Directory};
use super::{tags, xml};
use crate::Result;
use crate::source::{Axis, AxisKind, PixelSize, Role};

pub(super) fn catalog(pages: &Arc<Chain>, first: &Directory) -> Result<Option<Catalog>> {
    let description = first.text(tags::DESCRIPTION)?;
    if !description.contains("leica-microsystems.com/scn/") {
        return Ok(None);
    }
    let document = xml::parse(&description)
        .map_err(|error| first.input().error(format!("its XML is damaged: {error}")))?;
    let Some(glass) = xml::child(document.root_element(), "collection") else { return Ok(None) };
    let images: Vec<_> = xml::children(glass, "image").take(MAX_PAGES).collect();
    let mut scenes = Vec::new();
    for &image in &images {
        match scene(pages, glass, image)? {
            Some(scene) => scenes.push(scene),
            // Another program has kept the description, and written other pages.
            None => return Ok(None),
        }
    }
    for extra in xml::children(glass, "supplementalImage") {
        let role =
            if extra.attribute("type") == Some("label") { Role::Label } else { Role::Thumbnail };
        let page = xml::number(extra, "ifd").map(|index| pages.get(index)).transpose()?.flatten();
        scenes.extend(page.map(|page| Scene::of_page(role, page)));
    }
    let Some(catalog) = Catalog::slide("Leica", scenes, Vec::new()) else { return Ok(None) };
    let main = images.get(catalog.usual).copied().unwrap_or(glass);
    let texts = xml::children(glass, "barcode").chain(main.descendants().filter(Node::is_element));
    let property = |node: Node| {
        let text = node.text().map(str::trim).filter(|text| !text.is_empty())?;
        Some((format!("leica.{}", node.tag_name().name()), text.into()))
    };
    let mut properties: Vec<_> = texts.filter_map(property).collect();
    for (index, view) in
        images.iter().enumerate().filter_map(|(i, &image)| Some((i, xml::child(image, "view")?)))
    {
        let place = view.attributes().map(|given| {
            (format!("leica.picture[{index}].{}", given.name()), given.value().into())
        });
        properties.extend(place);
    }
    Ok(Some(Catalog { properties, ..catalog }))
}

/// `None` if the pages are not those that the XML describes.
fn scene(pages: &Chain, glass: Node, image: Node) -> Result<Option<Scene>> {
    let dimensions: Vec<_> = xml::all(image, "dimension").collect();
    let position = |dimension: Node| {
        ["z", "c"].map(|axis| xml::number::<u16>(dimension, axis).map_or(0, usize::from))
    };
    let [depths, channels] = [0, 1]
        .map(|axis| dimensions.iter().map(|&node| position(node)[axis] + 1).max().unwrap_or(0));
    if !(1..=MAX_PAGES).contains(&(depths * channels)) || dimensions.len() > MAX_PAGES {
        return Ok(None);
    }
    let mut planes = vec![Vec::new(); depths * channels];
    for dimension in dimensions {
        let page =
            xml::number(dimension, "ifd").map(|index| pages.get(index)).transpose()?.flatten();
        let Some(level) = page.map(Level::new) else { return Ok(None) };
        if xml::number::<u32>(dimension, "sizeX").is_some_and(|width| width != level.extent().width)
        {
            return Ok(None);
        }
        let [depth, channel] = position(dimension);
        planes[depth * channels + channel].push(level);
    }
    // The view is the area of the glass that the image shows, in nanometres.
    let view = xml::child(image, "view");
    let of_view = |name| view.and_then(|view| xml::number::<f64>(view, name));
    let shows_all =
        ["sizeX", "sizeY"].iter().all(|&side| of_view(side) == xml::number(glass, side))
            && ["offsetX", "offsetY"].iter().all(|&offset| of_view(offset).unwrap_or(0.0) == 0.0);
    let scene = Scene::of_planes(if shows_all { Role::Macro } else { Role::Scene }, planes);
    let size = of_view("sizeX").zip(of_view("sizeY")).map(|(across, down)| {
        [
            across * 1e-9 / f64::from(scene.extent.width),
            down * 1e-9 / f64::from(scene.extent.height),
        ]
    });
    let names = xml::all(image, "channel")
        .filter_map(|channel| Some(channel.attribute("name")?.into()))
        .collect();
    Ok(Some(Scene {
        name: image.attribute("name").unwrap_or_default().into(),
        axes: vec![
            Axis::new(AxisKind::Depth, depths as u32)
                .with_step(of_view("spacingZ").map(|step| step * 1e-9)),
            Axis::new(AxisKind::Channel, channels as u32).named(names),
        ],
        pixel_size: size.and_then(PixelSize::metres),
        ..scene
    }))
}
