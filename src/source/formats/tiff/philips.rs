//! Philips's TIFF. Its levels are padded to whole tiles, so their true sizes come from their pixel spacings.

use std::sync::Arc;

use base64::Engine;
use roxmltree::Node;

use super::catalog::{Catalog, Content, Level, MAX_PAGES, Scene};
use super::directory::{Chain, Directory};
use super::{notes, tags, xml};
use crate::Result;
use crate::source::{Input, PixelSize, Place, Role};
use crate::texture::Extent;

pub(super) fn is_philips(page: &Directory) -> Result<bool> {
    Ok(page.text(tags::SOFTWARE)?.starts_with("Philips"))
}

fn attribute<'a, 'b>(object: Node<'a, 'b>, name: &str) -> Option<Node<'a, 'b>> {
    xml::children(object, "Attribute").find(|attribute| attribute.attribute("Name") == Some(name))
}

fn objects<'a, 'b>(node: Node<'a, 'b>, kind: &str) -> impl Iterator<Item = Node<'a, 'b>> {
    xml::all(node, "DataObject").filter(move |object| object.attribute("ObjectType") == Some(kind))
}

/// In metres, across and down. The file gives millimetres, down first.
fn spacing(object: Node) -> Option<[f64; 2]> {
    let text = attribute(object, "DICOM_PIXEL_SPACING")?.text()?;
    let mut numbers =
        text.split_whitespace().map(|number| number.trim_matches('"').parse::<f64>().ok());
    let (down, across) = (numbers.next()??, numbers.next()??);
    Some([across / 1e3, down / 1e3])
}

pub(super) fn catalog(pages: &Arc<Chain>, first: &Directory) -> Result<Option<Catalog>> {
    let description = first.text(tags::DESCRIPTION)?;
    if !(is_philips(first)? && description.contains("DPUfsImport")) {
        return Ok(None);
    }
    let input = first.input();
    let document = xml::parse(&description)
        .map_err(|error| input.error(format!("its XML is damaged: {error}")))?;
    let root = document.root_element();
    let image = |kind| {
        objects(root, "DPScannedImage").find(|image| {
            attribute(*image, "PIM_DP_IMAGE_TYPE").and_then(|kind| kind.text()) == Some(kind)
        })
    };
    let slide = image("WSI").unwrap_or(root);
    let spacings: Vec<_> = objects(slide, "PixelDataRepresentation").map(spacing).collect();

    let (full, mut levels, mut associated) = (first.size()?, Vec::new(), Vec::new());
    for page in pages.up_to(MAX_PAGES)? {
        let role =
            if levels.is_empty() { None } else { notes::role(&page.text(tags::DESCRIPTION)?) };
        match role {
            Some(role) => associated.push(Scene::of_page(role, page)),
            None if page.is_tiled() || levels.is_empty() => levels.push(page),
            None => {}
        }
    }
    // A level whose spacing is not given is left out, and made.
    let level = |(index, page): (usize, Directory)| {
        let factor = |axis: usize| {
            Some((spacings.get(index).copied()??[axis] / spacings[0]?[axis]).round() as u32)
        };
        let [across, down] =
            if index == 0 { [1, 1] } else { [factor(0)?.max(1), factor(1)?.max(1)] };
        let crop = Extent::new((full.width / across).max(1), (full.height / down).max(1));
        let fits = crate::Region::from(crop).is_within(page.size().ok()?);
        fits.then(|| Level { crop: Some(crop), ..Level::new(page) })
    };
    let levels = levels.into_iter().enumerate().filter_map(level).collect();
    let pixel_size =
        spacing(slide).or(spacings.first().copied().flatten()).and_then(PixelSize::metres);
    let mut scenes = vec![Scene { pixel_size, ..Scene::of_planes(Role::Scene, vec![levels]) }];
    for (role, kind) in [(Role::Label, "LABELIMAGE"), (Role::Macro, "MACROIMAGE")] {
        if associated.iter().all(|scene| scene.role != role) {
            associated.extend(image(kind).and_then(|image| embedded(input, role, image)));
        }
    }
    scenes.extend(associated);

    let property = |attribute: Node| {
        let value = attribute.text().filter(|_| attribute.first_element_child().is_none())?;
        Some((format!("philips.{}", attribute.attribute("Name")?), value.trim().into()))
    };
    let attributes =
        [root, slide].into_iter().flat_map(|object| xml::children(object, "Attribute"));
    Ok(Catalog::slide("Philips", scenes, attributes.filter_map(property).collect()))
}

/// A JPEG in the XML. One that is damaged does not cost the slide.
fn embedded(slide: &Input, role: Role, image: Node) -> Option<Scene> {
    let text: String = attribute(image, "PIM_DP_IMAGE_DATA")?.text()?.split_whitespace().collect();
    let bytes = base64::engine::general_purpose::STANDARD.decode(text).ok()?;
    let input = Input::new(slide.path(), Place::Nowhere(slide.path().into()), bytes);
    let extent = crate::source::formats::picture::open(&input).ok()?.info.desc.extent;
    Some(Scene::new(role, extent, Content::Embedded(input)))
}
