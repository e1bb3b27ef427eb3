//! A TIFF that follows no vendor's convention, whose pictures are found from the flags and sizes of its pages.
//!
//! A page at full resolution starts a picture, or is one more plane of it if it is like the page before.
//! A reduced page or a mask belongs to the last full page before it.

use super::catalog::{Catalog, Level, MAX_PAGES, Scene};
use super::directory::{Chain, Directory};
use super::tags::{self, subfile};
use super::{notes, xml};
use crate::Result;
use crate::source::contents::count_planes;
use crate::source::{Axis, AxisKind, Role};
use crate::texture::Extent;

/// A page, and what its tags say that it is for.
struct Listed {
    directory: Directory,
    flags: u64,
    extent: Extent,
    /// The tags that planes of one picture agree on.
    samples: [u64; 4],
    /// What its description calls it, if that is an associated picture.
    role: Option<Role>,
    /// Whether it starts a series of tifffile's.
    has_shape: bool,
}

impl Listed {
    fn new(directory: Directory) -> Result<Self> {
        let [a, b, c, d] = [
            tags::SAMPLES_PER_PIXEL,
            tags::BITS_PER_SAMPLE,
            tags::SAMPLE_FORMAT,
            tags::PHOTOMETRIC,
        ]
        .map(|tag| directory.value_or(tag, 1));
        let description = directory.text(tags::DESCRIPTION).unwrap_or_default();
        Ok(Self {
            flags: directory.value_or(tags::SUBFILE_TYPE, 0)?,
            extent: directory.size()?,
            samples: [a?, b?, c?, d?],
            role: notes::role(&description),
            has_shape: description.starts_with("{\"shape\""),
            directory,
        })
    }

    fn is_full(&self) -> bool {
        self.flags & (subfile::REDUCED | subfile::MASK) == 0
    }

    /// Whether it is smaller than `full`, with the same proportions to within a texel on each side.
    fn could_be_level_of(&self, full: &Self) -> bool {
        let [width, height, full_width, full_height] =
            [self.extent.width, self.extent.height, full.extent.width, full.extent.height]
                .map(u64::from);
        self.extent.texels() < full.extent.texels()
            && (width * full_height).abs_diff(height * full_width) <= full_width + full_height
            && (self.directory.is_tiled() || !full.directory.is_tiled())
            && self.role.is_none()
    }

    /// Some writers leave their levels unmarked, but those are tiled, and whole fractions of the picture.
    fn looks_like_level_of(&self, full: &Self) -> bool {
        let long = |page: &Self| u64::from(page.extent.width.max(page.extent.height).max(1));
        let factor = (long(full) + long(self) / 2) / long(self);
        let is_fraction = factor >= 2 && (long(full) / factor).abs_diff(long(self)) <= 1;
        self.flags == 0 && self.directory.is_tiled() && is_fraction && self.could_be_level_of(full)
    }
}

/// The pages of one plane, by their indices.
struct Plane {
    full: usize,
    reduced: Vec<usize>,
    masks: Vec<usize>,
}

/// The planes of one picture.
struct Group {
    role: Role,
    planes: Vec<Plane>,
}

pub(super) fn catalog(chain: &Chain) -> Result<Catalog> {
    let (mut pages, mut notes) = (Vec::new(), Vec::new());
    for directory in chain.up_to(MAX_PAGES)? {
        if pages.len() < MAX_PAGES {
            let children = directory.children()?;
            for page in std::iter::once(directory).chain(children) {
                pages.push(Listed::new(page)?);
            }
        }
    }
    if pages.len() >= MAX_PAGES {
        notes.push(format!("Only its first {MAX_PAGES} pages are read."));
    }
    let scenes = group(&pages).into_iter().map(|group| scene(&pages, group)).collect();
    Ok(Catalog { notes, ..Catalog::new("", scenes).unwrap_or_default() })
}

fn group(pages: &[Listed]) -> Vec<Group> {
    // Some files start with a preview of the picture.
    let first = pages.iter().position(|page| page.is_full() && page.role.is_none());
    let first = first.or(pages.iter().position(Listed::is_full)).unwrap_or(0);
    let plane = |full| Plane { full, reduced: Vec::new(), masks: Vec::new() };
    let (mut groups, mut associated) =
        (vec![Group { role: Role::Scene, planes: vec![plane(first)] }], Vec::new());
    let mut index = 0;
    while let Some(page) = pages.get(index) {
        let owner = owner_of_level(pages, index, &groups);
        let current = owner.unwrap_or(groups.len() - 1);
        let planes = &mut groups[current].planes;
        let (last, mut taken) = (planes.len() - 1, 1);
        let full = &pages[planes[last].full];
        if index == first {
        } else if page.flags & subfile::MASK != 0 {
            planes[last].masks.push(index);
        } else if owner.is_some() {
            // A file can also give one level of all its planes, and then the next level.
            let alike = pages[index..]
                .iter()
                .take_while(|other| (other.flags, other.extent) == (page.flags, page.extent));
            taken = if alike.take(planes.len()).count() == planes.len() { planes.len() } else { 1 };
            planes[last + 1 - taken..]
                .iter_mut()
                .zip(index..)
                .for_each(|(plane, page)| plane.reduced.push(page));
        } else if !page.is_full() || page.role.is_some() {
            // A stack can have a preview of each plane, of which one is enough.
            let role = page.role.unwrap_or(Role::Thumbnail);
            if page.role.is_some() || associated.iter().all(|group: &Group| group.role != role) {
                associated.push(Group { role, planes: vec![plane(index)] });
            }
        } else if (page.extent, page.samples) == (full.extent, full.samples) {
            planes.push(plane(index));
        } else {
            groups.push(Group { role: Role::Scene, planes: vec![plane(index)] });
        }
        index += taken;
    }
    groups.extend(associated);
    groups
}

/// The picture of which a page is a level, if it is one. A stripped preview can lie between a tiled picture
/// and its levels.
fn owner_of_level(pages: &[Listed], index: usize, groups: &[Group]) -> Option<usize> {
    let page = &pages[index];
    let latest_tiled = groups
        .iter()
        .rev()
        .take(4)
        .position(|group| pages[group.planes[0].full].directory.is_tiled());
    let candidates = latest_tiled.filter(|_| page.directory.is_tiled()).into_iter().chain([0]);
    candidates.map(|back| groups.len() - 1 - back).find(|&group| {
        let plane = &groups[group].planes[groups[group].planes.len() - 1];
        match page.is_full() {
            true => is_unmarked_level(pages, index, plane),
            false => {
                page.flags & !subfile::PAGE == subfile::REDUCED
                    && page.could_be_level_of(&pages[plane.full])
            }
        }
    })
}

/// Whether a page that is marked as full is really a level of the plane before it.
fn is_unmarked_level(pages: &[Listed], index: usize, plane: &Plane) -> bool {
    let (page, full, next) = (&pages[index], &pages[plane.full], pages.get(index + 1));
    if full.directory.field(tags::PIXAR_TEXTURE_FORMAT).is_some() {
        return page.could_be_level_of(full);
    }
    // A writer that marks one level marks them all.
    let is_marked = |other: &Listed| other.flags & !subfile::PAGE == subfile::REDUCED;
    let others_are_marked = plane.reduced.iter().any(|&level| is_marked(&pages[level]))
        || next.is_some_and(|next| is_marked(next) && next.could_be_level_of(page));
    let is_lone =
        plane.reduced.is_empty() && !next.is_some_and(|next| next.looks_like_level_of(page));
    page.looks_like_level_of(full) && !others_are_marked && !(is_lone && page.has_shape)
}

fn scene(pages: &[Listed], Group { role, planes }: Group) -> Scene {
    let levels = |plane: &Plane| {
        let level = |&index: &usize| {
            let mask = plane
                .masks
                .iter()
                .map(|&mask| &pages[mask])
                .find(|mask| mask.extent == pages[index].extent);
            Level {
                mask: mask.map(|mask| mask.directory.clone()),
                ..Level::new(pages[index].directory.clone())
            }
        };
        std::iter::once(&plane.full).chain(&plane.reduced).map(level).collect()
    };
    let (first, count) = (&pages[planes[0].full].directory, planes.len() as u32);
    let channels = || {
        let names: Option<_> =
            planes.iter().map(|plane| channel_name(&pages[plane.full].directory)).collect();
        Some(vec![Axis::new(AxisKind::Channel, count).named(names?)])
    };
    let axes = shaped_axes(first).filter(|axes| count_planes(axes) == count).or_else(channels);
    Scene {
        name: first.text(tags::PAGE_NAME).ok().filter(|_| count == 1).unwrap_or_default(),
        axes: if count > 1 {
            axes.unwrap_or_else(|| vec![Axis::new(AxisKind::Page, count)])
        } else {
            Vec::new()
        },
        ..Scene::of_planes(role, planes.iter().map(levels).collect())
    }
}

/// The axes that tifffile's description gives in front of the rows.
fn shaped_axes(page: &Directory) -> Option<Vec<Axis>> {
    let description: serde_json::Value =
        serde_json::from_str(&page.text(tags::DESCRIPTION).ok()?).ok()?;
    let letters =
        description["axes"].as_str()?.chars().take_while(|letter| !matches!(letter, 'Y' | 'S'));
    let axis = |(letter, len): (char, &serde_json::Value)| {
        let kind = [('C', AxisKind::Channel), ('Z', AxisKind::Depth), ('T', AxisKind::Time)];
        Some(Axis::new(
            kind.iter().find(|kind| kind.0 == letter)?.1,
            len.as_u64()?.try_into().ok()?,
        ))
    };
    letters.zip(description["shape"].as_array()?).map(axis).collect()
}

/// The name of a channel of a PerkinElmer or Akoya QPTIFF.
fn channel_name(page: &Directory) -> Option<String> {
    let text =
        page.text(tags::DESCRIPTION).ok().filter(|text| text.contains("<PerkinElmer-QPI"))?;
    Some(xml::child(xml::parse(&text).ok()?.root_element(), "Name")?.text()?.into())
}
