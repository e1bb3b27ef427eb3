//! The pictures in a file and the planes of a picture, and how a caller's settings choose among them.

use std::fmt;

use super::{Input, OpenOptions};
use crate::Result;
use crate::texture::{Extent, TextureDesc};

/// A message names at most this many choices.
const CHOICES_SHOWN: usize = 24;

/// One of the pictures in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Picture {
    /// The name that the file gives it, or else one made from its role.
    pub name: String,
    /// What it is for.
    pub role: Role,
    /// Its size at level 0. The depth counts all its planes.
    pub extent: Extent,
}

/// What a picture is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// A picture in its own right: a scanned area of a slide, a series, or a page of another size.
    Scene,
    /// A part of an EXR.
    Part,
    /// A photograph of a slide's label.
    Label,
    /// A photograph of the whole glass.
    Macro,
    /// A small preview.
    Thumbnail,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Scene => "scene",
            Self::Part => "part",
            Self::Label => "label",
            Self::Macro => "macro",
            Self::Thumbnail => "thumbnail",
        })
    }
}

/// What changes from one plane to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AxisKind {
    /// The stain or the wavelength.
    Channel,
    /// The focal plane, or the slice of a volume.
    Depth,
    /// The time of the exposure.
    Time,
    /// Anything else: the pages of a plain TIFF, or the layers of an array.
    Page,
}

impl fmt::Display for AxisKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Channel => "channel",
            Self::Depth => "depth",
            Self::Time => "time",
            Self::Page => "page",
        })
    }
}

/// An axis along which a picture has several planes.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Axis {
    /// What changes along it.
    pub kind: AxisKind,
    /// How many planes the file has along it.
    pub len: u32,
    /// The name of each, or nothing.
    pub names: Vec<String>,
    /// The distance between two: in metres for depth, and in seconds for time.
    pub step: Option<f64>,
    /// The plane to show first. That is 0, unless the file says which plane is in focus.
    pub usual: u32,
    /// The plane that the caller chose. The texture's layers run along the axes that have none.
    pub chosen: Option<u32>,
}

impl Axis {
    pub(crate) fn new(kind: AxisKind, len: u32) -> Self {
        Self { kind, len, names: Vec::new(), step: None, usual: 0, chosen: None }
    }

    /// Keeps the names only if there is one for each plane.
    pub(super) fn named(self, names: Vec<String>) -> Self {
        Self { names: if names.len() == self.len as usize { names } else { Vec::new() }, ..self }
    }

    pub(super) fn with_step(self, step: Option<f64>) -> Self {
        Self { step: step.filter(|step| step.is_finite() && *step > 0.0), ..self }
    }
}

/// How many planes some axes span, or `u32::MAX` if that is more.
pub(super) fn count_planes<'a>(axes: impl IntoIterator<Item = &'a Axis>) -> u32 {
    axes.into_iter().fold(1, |count, axis| count.saturating_mul(axis.len))
}

fn listed(choices: impl ExactSizeIterator<Item = String>) -> String {
    let more = choices.len().saturating_sub(CHOICES_SHOWN);
    let shown = choices.take(CHOICES_SHOWN).collect::<Vec<_>>().join(", ");
    if more > 0 { format!("{shown} and {more} more") } else { shown }
}

/// The index of the picture that the caller asks for by number, name or role, or else `usual`.
pub(super) fn choose_picture(
    pictures: &[Picture],
    usual: usize,
    options: &OpenOptions,
    input: &Input,
) -> Result<usize> {
    let Some(wanted) = &options.picture else { return Ok(usual) };
    if let Some(index) = wanted.parse().ok().filter(|&index| index < pictures.len().max(1)) {
        return Ok(index);
    }
    let matching = |name_of: fn(&Picture) -> String| -> Vec<_> {
        (0..pictures.len())
            .filter(|&i| name_of(&pictures[i]).eq_ignore_ascii_case(wanted))
            .collect()
    };
    let named = matching(|picture| picture.name.clone());
    let found = if named.is_empty() { matching(|picture| picture.role.to_string()) } else { named };
    let describe = |index: usize| format!("{index} ({})", pictures[index].name);
    Err(input.error(match found[..] {
        [index] => return Ok(index),
        [] if pictures.len() < 2 => format!("it holds one picture, and no {wanted}"),
        [] => {
            format!(
                "it has no picture {wanted}: choose from {}",
                listed((0..pictures.len()).map(describe))
            )
        }
        _ => format!(
            "several pictures are {wanted}: choose by number from {}",
            listed(found.into_iter().map(describe))
        ),
    }))
}

/// The planes of a picture that make up its texture.
#[derive(Clone)]
pub(super) struct Selection {
    /// Those along which there is more than one plane.
    pub axes: Vec<Axis>,
    is_volume: bool,
}

impl Selection {
    pub fn new(mut axes: Vec<Axis>, options: &OpenOptions, input: &Input) -> Result<Self> {
        axes.retain(|axis| axis.len > 1);
        for (kind, wanted) in &options.planes {
            match axes.iter_mut().find(|axis| axis.kind == *kind) {
                Some(axis) => axis.chosen = Some(index_on(axis, wanted, input)?),
                None if wanted == "0" => {}
                None => {
                    return Err(input.error(format!("it has one {kind}, and no {kind} {wanted}")));
                }
            }
        }
        let mut selection = Self { axes, is_volume: options.is_volume };
        if options.is_volume {
            selection.check_is_volume(input)?;
        }
        if let Some(layer) = options.layer {
            let last = selection.layers() - 1;
            if layer > last {
                return Err(input.error(format!("there is no layer {layer}: the last is {last}")));
            }
            let position = selection.position(layer);
            selection.axes.iter_mut().zip(position).for_each(|(axis, at)| axis.chosen = Some(at));
        }
        if selection.layers() > TextureDesc::MAX_SIDE {
            return Err(input.error(format!("it has over {} planes", TextureDesc::MAX_SIDE)));
        }
        Ok(selection)
    }

    fn free_axes(&self) -> impl Iterator<Item = &Axis> {
        self.axes.iter().filter(|axis| axis.chosen.is_none())
    }

    fn check_is_volume(&self, input: &Input) -> Result<()> {
        let is_depth = |axis: &&Axis| matches!(axis.kind, AxisKind::Depth | AxisKind::Page);
        let depth = self.free_axes().find(|axis| axis.kind == AxisKind::Depth);
        let Some(depth) = depth.or(self.free_axes().find(is_depth)) else {
            return Err(input.error("it has no planes in depth, so it is not a volume"));
        };
        let others = self.free_axes().filter(|axis| axis.kind != depth.kind);
        let others: Vec<_> =
            others.map(|axis| format!("a {} from 0 to {}", axis.kind, axis.len - 1)).collect();
        match others.is_empty() {
            true => Ok(()),
            false => Err(input.error(format!("for a volume, choose {}", others.join(" and ")))),
        }
    }

    pub fn layers(&self) -> u32 {
        count_planes(self.free_axes())
    }

    /// Where a layer is on each axis.
    pub fn position(&self, mut layer: u32) -> Vec<u32> {
        let mut position = vec![0; self.axes.len()];
        for (axis, at) in self.axes.iter().zip(&mut position).rev() {
            *at = axis.chosen.unwrap_or(layer % axis.len);
            layer /= if axis.chosen.is_some() { 1 } else { axis.len };
        }
        position
    }

    /// The number of a layer among all the picture's planes.
    pub fn plane(&self, layer: u32) -> u64 {
        let steps = self.axes.iter().zip(self.position(layer));
        steps.fold(0u64, |plane, (axis, at)| {
            plane.saturating_mul(axis.len.into()).saturating_add(at.into())
        })
    }

    /// The texture of these planes, given that of one.
    pub fn shape(&self, flat: TextureDesc) -> TextureDesc {
        match self.layers() {
            1 => flat,
            depth if self.is_volume => flat.volume(depth),
            layers => flat.layered(layers),
        }
    }
}

/// The plane that a caller means by a number or a name.
pub(super) fn index_on(axis: &Axis, wanted: &str, input: &Input) -> Result<u32> {
    let by_name = || axis.names.iter().position(|name| name.eq_ignore_ascii_case(wanted));
    let index = wanted.parse().ok().filter(|&index| index < axis.len);
    index.or_else(|| by_name().map(|index| index as u32)).ok_or_else(|| {
        let names = listed(axis.names.iter().cloned());
        let names = if names.is_empty() { names } else { format!(" ({names})") };
        input.error(format!(
            "it has no {} {wanted}: choose from 0 to {}{names}",
            axis.kind,
            axis.len - 1
        ))
    })
}
