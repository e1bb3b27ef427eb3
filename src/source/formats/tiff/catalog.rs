//! Which pages of a TIFF make up which picture.

use std::sync::Arc;

use super::directory::Directory;
use super::stitched::Stitching;
use crate::Result;
use crate::source::contents::{Selection, count_planes};
use crate::source::{Axis, Input, Picture, PixelSize, Role};
use crate::texture::Extent;

/// The most pages that are looked at, in a file whose metadata does not say where its planes are.
pub(super) const MAX_PAGES: usize = 1 << 16;

/// The page that holds one level of one plane.
#[derive(Clone)]
pub(super) struct Level {
    pub directory: Directory,
    pub mask: Option<Directory>,
    /// Its true size, if the page is padded.
    pub crop: Option<Extent>,
    /// How far past the page's own texels this plane's are.
    pub shift: u64,
}

impl Level {
    pub fn new(directory: Directory) -> Self {
        Self { directory, mask: None, crop: None, shift: 0 }
    }

    pub fn extent(&self) -> Extent {
        self.crop.or(self.directory.size().ok()).unwrap_or(Extent::new(0, 0))
    }
}

pub(super) enum Content {
    /// The levels of each plane.
    Listed(Vec<Vec<Level>>),
    /// Finds the levels of a plane, of which one that was never acquired has none. One that was comes with it.
    Found { levels: Box<dyn Fn(u64) -> Result<Vec<Level>> + Send + Sync>, acquired: u64 },
    /// A file of another format within the metadata.
    Embedded(Arc<Input>),
}

/// One picture.
pub(super) struct Scene {
    /// It may be empty.
    pub name: String,
    pub role: Role,
    pub extent: Extent,
    pub axes: Vec<Axis>,
    pub content: Content,
    /// It overrides the resolution tags.
    pub pixel_size: Option<PixelSize>,
    pub stitching: Option<Arc<Stitching>>,
}

impl Scene {
    pub fn new(role: Role, extent: Extent, content: Content) -> Self {
        Self {
            name: String::new(),
            role,
            extent,
            axes: Vec::new(),
            content,
            pixel_size: None,
            stitching: None,
        }
    }

    /// Each plane's levels may be in any order.
    pub fn of_planes(role: Role, mut planes: Vec<Vec<Level>>) -> Self {
        for levels in &mut planes {
            levels.sort_by_key(|level| std::cmp::Reverse(level.extent().texels()));
        }
        let extent = planes.iter().flatten().next().map_or(Extent::new(0, 0), Level::extent);
        Self::new(role, extent, Content::Listed(planes))
    }

    pub fn of_page(role: Role, page: Directory) -> Self {
        Self::of_planes(role, vec![vec![Level::new(page)]])
    }

    pub fn levels(&self, plane: u64) -> Result<Vec<Level>> {
        match &self.content {
            Content::Listed(planes) => Ok(planes.get(plane as usize).cloned().unwrap_or_default()),
            Content::Found { levels, .. } => levels(plane),
            Content::Embedded(_) => Ok(Vec::new()),
        }
    }

    /// The plane that the texture is modelled on: its number, and those of its levels that every layer has.
    pub fn model_plane(&self, selection: &Selection) -> Result<(u64, Vec<Level>)> {
        let mut number = selection.plane(0);
        let mut levels = self.levels(number)?;
        if levels.is_empty() {
            number = match &self.content {
                Content::Listed(planes) => {
                    planes.iter().position(|levels| !levels.is_empty()).unwrap_or(0) as u64
                }
                Content::Found { acquired, .. } => *acquired,
                Content::Embedded(_) => 0,
            };
            levels = self.levels(number)?;
        }
        if let Content::Listed(planes) = &self.content {
            let layers = (0..selection.layers())
                .filter_map(|layer| planes.get(selection.plane(layer) as usize));
            for others in layers.filter(|others| !others.is_empty()) {
                levels.retain(|level| others.iter().any(|other| other.extent() == level.extent()));
            }
        }
        Ok((number, levels))
    }
}

#[derive(Default)]
pub(super) struct Catalog {
    /// The name of the file's convention.
    pub dialect: &'static str,
    /// There is at least one.
    pub scenes: Vec<Scene>,
    /// The index of the one that opens unless the caller chooses.
    pub usual: usize,
    /// In a slide, a tile that is left out was not scanned, and is transparent.
    pub is_slide: bool,
    pub has_companions: bool,
    pub properties: Vec<(String, String)>,
    pub notes: Vec<String>,
}

impl Catalog {
    /// `None` if there are no scenes. The usual one is the first that is not an associated picture.
    pub fn new(dialect: &'static str, scenes: Vec<Scene>) -> Option<Self> {
        let usual = scenes.iter().position(|scene| scene.role == Role::Scene).unwrap_or(0);
        (!scenes.is_empty()).then(|| Self { dialect, scenes, usual, ..Self::default() })
    }

    pub fn slide(
        dialect: &'static str,
        scenes: Vec<Scene>,
        properties: Vec<(String, String)>,
    ) -> Option<Self> {
        Some(Self { is_slide: true, properties, ..Self::new(dialect, scenes)? })
    }

    pub fn pictures(&self) -> Vec<Picture> {
        let picture = |(index, scene): (usize, &Scene)| Picture {
            name: match scene.role {
                _ if !scene.name.is_empty() => scene.name.clone(),
                Role::Scene => format!("scene {index}"),
                role => role.to_string(),
            },
            role: scene.role,
            extent: Extent { depth: count_planes(&scene.axes), ..scene.extent },
        };
        self.scenes.iter().enumerate().map(picture).collect()
    }
}
