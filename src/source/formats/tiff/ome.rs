//! OME-TIFF. Its XML lists the images, the order of their planes, and the page that holds each, which can be
//! in another file of the same folder. A plane's coarser levels are its page's sub-directories.

use std::sync::Arc;

use parking_lot::Mutex;
use roxmltree::Node;
use rustc_hash::FxHashMap;

use super::catalog::{Catalog, Content, Level, Scene};
use super::directory::{Chain, Container, Directory, MAX_DOCUMENT_BYTES};
use super::{is_tiff, notes, plain, tags, xml};
use crate::Result;
use crate::source::contents::count_planes;
use crate::source::metadata::in_si_units;
use crate::source::{Axis, AxisKind, Input, PixelSize, Role};
use crate::texture::Extent;

/// Planes that are on consecutive pages of one file.
struct Run {
    first_plane: u64,
    count: u64,
    first_page: u64,
    /// `None` is the file that was opened.
    file: Option<String>,
}

/// The files of a set, which are opened as they are needed.
struct Files {
    input: Arc<Input>,
    own: Arc<Chain>,
    others: Mutex<FxHashMap<String, Arc<Chain>>>,
}

impl Files {
    fn find(&self, name: &str) -> Result<Option<Arc<Input>>> {
        self.input.place.parent().child(name)?.find()
    }

    fn pages(&self, name: Option<&str>) -> Result<Arc<Chain>> {
        let Some(name) = name else { return Ok(self.own.clone()) };
        if let Some(pages) = self.others.lock().get(name) {
            return Ok(pages.clone());
        }
        let input = self
            .find(name)?
            .ok_or_else(|| self.input.error(format!("{name}, a file of its set, is missing")))?;
        if !is_tiff(&input.read(0, 4)?) {
            return Err(input.error("not a TIFF, as each file of an OME-TIFF set must be"));
        }
        let pages = Arc::new(Container::new(&input)?.pages()?);
        Ok(self.others.lock().entry(name.into()).or_insert(pages).clone())
    }

    /// `runs` are in the order of their planes.
    fn levels(&self, runs: &[Run], plane: u64) -> Result<Vec<Level>> {
        let run = runs[..runs.partition_point(|run| run.first_plane <= plane)].last();
        let Some(run) = run.filter(|run| plane - run.first_plane < run.count) else {
            return Ok(Vec::new());
        };
        let page = self
            .pages(run.file.as_deref())?
            .page(run.first_page.saturating_add(plane - run.first_plane))?;
        let children = page.children()?;
        Ok(std::iter::once(page).chain(children).map(Level::new).collect())
    }
}

pub(super) fn catalog(pages: &Arc<Chain>, first: &Directory) -> Result<Option<Catalog>> {
    let description = first.text(tags::DESCRIPTION)?;
    if !(description.contains("<OME") || description.contains(":OME ")) {
        return Ok(None);
    }
    let files = Arc::new(Files {
        input: first.input().clone(),
        own: pages.clone(),
        others: Mutex::default(),
    });
    // The pages are still pictures when the XML is of no use.
    Ok(Some(match read(&files, first, &description)? {
        Ok(catalog) => catalog,
        Err(reason) => {
            let mut catalog = plain::catalog(pages)?;
            catalog.notes.push(format!("Its OME-XML is not followed, since {reason}."));
            catalog
        }
    }))
}

/// The inner error ends a sentence about the XML.
fn read(
    files: &Arc<Files>,
    first: &Directory,
    description: &str,
) -> Result<Result<Catalog, String>> {
    let Ok(own) = xml::parse(description) else { return Ok(Err("it is damaged".into())) };
    let uuid = own.root_element().attribute("UUID");
    let Some(name) = xml::child(own.root_element(), "BinaryOnly")
        .and_then(|node| node.attribute("MetadataFile"))
    else {
        return read_images(files, first, own.root_element(), uuid);
    };
    let Some(input) = files.find(name)? else { return Ok(Err(format!("{name} is missing"))) };
    let text = match is_tiff(&input.read(0, input.len().min(4))?) {
        true => files.pages(Some(name))?.page(0)?.text(tags::DESCRIPTION)?,
        false => {
            String::from_utf8_lossy(&input.read(0, input.len().min(MAX_DOCUMENT_BYTES))?).into()
        }
    };
    let Ok(shared) = xml::parse(&text) else { return Ok(Err(format!("{name} is damaged"))) };
    let catalog = read_images(files, first, shared.root_element(), uuid)?;
    Ok(catalog.map(|catalog| Catalog { has_companions: true, ..catalog }))
}

fn read_images(
    files: &Arc<Files>,
    first: &Directory,
    root: Node,
    uuid: Option<&str>,
) -> Result<Result<Catalog, String>> {
    let own_name = files.input.path().file_name().and_then(|name| name.to_str());
    let mut names = xml::all(root, "UUID").filter_map(|node| node.attribute("FileName"));
    let is_one_file = names.next().is_none_or(|one| names.all(|other| other == one));
    // A file is often renamed, so its identifier counts for more than its name.
    let is_own = |node: Node| {
        is_one_file
            || (uuid.is_some() && node.text().map(str::trim) == uuid)
            || node.attribute("FileName") == own_name
    };
    let (mut images, mut next_page) = (Vec::new(), 0);
    for node in xml::children(root, "Image") {
        let Some(image) = Image::read(node, next_page, is_own) else { continue };
        next_page += u64::from(count_planes(&image.axes));
        images.push(image);
    }
    let is_here = |image: &Image| image.runs.iter().any(|run| run.file.is_none());
    let usual = images.iter().position(|image| image.role == Role::Scene && is_here(image));
    let Some(usual) = usual.or(images.iter().position(is_here)) else {
        return Ok(Err("it describes no page of this file".into()));
    };
    if let Some(reason) = images[usual].why_not_there(files, first)? {
        return Ok(Err(reason));
    }
    let has_companions = images.iter().flat_map(|image| &image.runs).any(|run| run.file.is_some());
    let properties = root
        .attribute("Creator")
        .map(|creator| ("ome.Creator".into(), creator.into()))
        .into_iter()
        .collect();
    // Some converters keep the XML of a single plane, and put its levels on the pages that follow.
    let (scenes, usual) = match &images[..] {
        [image]
            if count_planes(&image.axes) == 1
                && !first.is_last()
                && first.field(tags::SUB_IFDS).is_none() =>
        {
            let Catalog { mut scenes, usual, .. } = plain::catalog(&files.own)?;
            scenes[usual].pixel_size = image.pixel_size;
            (scenes, usual)
        }
        _ => (images.into_iter().map(|image| image.into_scene(files.clone())).collect(), usual),
    };
    Ok(Ok(Catalog {
        dialect: "OME",
        scenes,
        usual,
        has_companions,
        properties,
        ..Catalog::default()
    }))
}

struct Image {
    name: String,
    role: Role,
    extent: Extent,
    axes: Vec<Axis>,
    pixel_size: Option<PixelSize>,
    /// In the order of their planes. There is at least one.
    runs: Vec<Run>,
}

impl Image {
    /// If the XML does not say where its planes are, they start at `next_page`.
    fn read(node: Node, next_page: u64, is_own: impl Fn(Node) -> bool) -> Option<Self> {
        let pixels = xml::child(node, "Pixels")?;
        let size =
            |letter: char| xml::number::<u32>(pixels, &format!("Size{letter}")).unwrap_or(1).max(1);
        let measure = |name: &str, usual_unit| {
            let unit = in_si_units(
                pixels.attribute(format!("{name}Unit").as_str()).unwrap_or(usual_unit),
            )?;
            Some(xml::number::<f64>(pixels, name)? * unit)
        };
        // The samples of a colour picture count as channels, but share a plane.
        let channels: Vec<_> = xml::children(pixels, "Channel").collect();
        let samples = channels
            .first()
            .and_then(|&channel| xml::number(channel, "SamplesPerPixel"))
            .unwrap_or(1u32)
            .max(1);
        let names = channels
            .iter()
            .filter_map(|channel| Some(channel.attribute("Name")?.into()))
            .collect::<Vec<_>>();
        let axis = |letter| match letter {
            'C' => Some(
                Axis::new(AxisKind::Channel, (size('C') / samples).max(1)).named(names.clone()),
            ),
            'Z' => Some(
                Axis::new(AxisKind::Depth, size('Z')).with_step(measure("PhysicalSizeZ", "µm")),
            ),
            'T' => {
                Some(Axis::new(AxisKind::Time, size('T')).with_step(measure("TimeIncrement", "s")))
            }
            _ => None,
        };
        let letters: Vec<_> = pixels
            .attribute("DimensionOrder")
            .unwrap_or("XYCZT")
            .get(2..5)?
            .chars()
            .rev()
            .collect();
        let axes: Vec<_> = letters.iter().map(|&letter| axis(letter)).collect::<Option<_>>()?;
        let planes = u64::from(count_planes(&axes));
        let run = |data: Node| {
            let steps = letters.iter().zip(&axes).map(|(letter, axis)| {
                (axis.len, xml::number::<u32>(data, &format!("First{letter}")))
            });
            let page = xml::number(data, "IFD");
            Run {
                first_plane: steps.fold(0u64, |plane, (len, at)| {
                    plane.saturating_mul(len.into()).saturating_add(at.unwrap_or(0).into())
                }),
                count: xml::number(data, "PlaneCount").unwrap_or(if page.is_some() {
                    1
                } else {
                    planes
                }),
                first_page: page.unwrap_or(0),
                file: xml::child(data, "UUID")
                    .filter(|&file| !is_own(file))
                    .and_then(|file| Some(file.attribute("FileName")?.into())),
            }
        };
        let mut runs: Vec<_> = xml::children(pixels, "TiffData").map(run).collect();
        if runs.is_empty() {
            runs.push(Run { first_plane: 0, count: planes, first_page: next_page, file: None });
        }
        runs.retain(|run| run.count > 0 && run.first_plane < planes);
        runs.sort_by_key(|run| run.first_plane);
        let (name, size_of_texel) = (
            node.attribute("Name").unwrap_or_default(),
            measure("PhysicalSizeX", "µm").zip(measure("PhysicalSizeY", "µm")),
        );
        let is_associated = ["label", "macro", "thumbnail", "overview"]
            .contains(&name.to_lowercase().trim_end_matches(" image"));
        (!runs.is_empty()).then(|| Self {
            name: name.into(),
            role: notes::role(name).filter(|_| is_associated).unwrap_or(Role::Scene),
            extent: Extent::new(size('X'), size('Y')),
            pixel_size: size_of_texel.and_then(|size| PixelSize::metres(size.into())),
            axes,
            runs,
        })
    }

    /// The end of a sentence, if the files at hand are not those that the XML describes.
    fn why_not_there(&self, files: &Files, first: &Directory) -> Result<Option<String>> {
        // Each look at a server costs a request, so only the first file is looked for there.
        let mut names: Vec<_> = self.runs.iter().filter_map(|run| run.file.as_deref()).collect();
        names.dedup();
        for name in
            names.into_iter().take(if files.input.place.is_local() { usize::MAX } else { 1 })
        {
            if files.find(name)?.is_none() {
                return Ok(Some(format!("{name} is missing")));
            }
        }
        let mut own = self.runs.iter().filter(|run| run.file.is_none());
        let page =
            own.clone().next().map(|run| files.own.get(run.first_page)).transpose()?.flatten();
        let lacks_pages =
            first.is_last() && own.any(|run| run.first_page.saturating_add(run.count) > 1);
        let is_other =
            lacks_pages || page.map(|page| page.size()).transpose()? != Some(self.extent);
        Ok(is_other.then(|| "it describes other pages than the file has".into()))
    }

    fn into_scene(self, files: Arc<Files>) -> Scene {
        let Self { name, role, extent, axes, pixel_size, runs } = self;
        let content = Content::Found {
            acquired: runs[0].first_plane,
            levels: Box::new(move |plane| files.levels(&runs, plane)),
        };
        Scene { name, axes, pixel_size, ..Scene::new(role, extent, content) }
    }
}
