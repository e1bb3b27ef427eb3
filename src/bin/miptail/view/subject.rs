//! What the viewer shows: a file, which of its planes, and in which range of values.
//!
//! Only the plane in view is a texture, so that a stack of thousands costs no more than one.

use std::path::PathBuf;
use std::sync::Arc;

use miptail::{
    Axis, AxisKind, Hints, OpenOptions, Sampler, Shape, Streamer, TextureId, TileSource,
};

use crate::Result;
use crate::range::{self, Choice, Range};
use crate::reading::{Opened, Reading, plane_names, usual_layer};

pub struct Subject {
    file: PathBuf,
    options: OpenOptions,
    /// The same, as the command takes them.
    pub flags: Vec<String>,
    opened: Opened,
    /// The axes along which the layers run.
    axes: Vec<Axis>,
    pub layer: u32,
    pub layers: u32,
    /// A volume stays one texture, and the layer is then a slice of it.
    is_volume: bool,
    pub is_labels: bool,
    choice: Option<Choice>,
    pub range: Option<Range>,
}

impl Subject {
    pub fn open(file: PathBuf, reading: &Reading, choice: Option<Choice>) -> Result<Self> {
        let options = reading.options()?;
        let opened = Opened::new(&file, &options)?;
        let (metadata, desc) = (opened.first().metadata(), opened.first().info().desc());
        let (layer, layers) =
            (reading.layer.unwrap_or_else(|| usual_layer(&metadata)), desc.extent().depth);
        if layer >= layers {
            return Err(format!("there is no layer {layer}: the last is {}", layers - 1).into());
        }
        let (axes, is_volume) = (
            metadata.axes.into_iter().filter(|axis| axis.chosen.is_none()).collect(),
            desc.shape() == Shape::Volume,
        );
        let mut subject = Self {
            file,
            options,
            flags: reading.flags(),
            opened,
            axes,
            layer,
            layers,
            is_volume,
            is_labels: reading.labels,
            choice,
            range: None,
        };
        subject.open_layer(layer)?;
        subject.find_range();
        Ok(subject)
    }

    pub fn source(&self) -> &Arc<dyn TileSource> {
        self.opened.first()
    }

    /// Its path, or its address without any secrets.
    pub fn path(&self) -> PathBuf {
        let name = self.source().metadata().name;
        if name.contains("://") && !miptail::is_udim(&self.file) {
            name.into()
        } else {
            self.file.clone()
        }
    }

    /// The layer of the texture that is in view.
    pub fn slice(&self) -> u32 {
        if self.is_volume { self.layer } else { 0 }
    }

    pub fn add(&self, streamer: &mut Streamer) -> miptail::Result<TextureId> {
        match &self.opened {
            Opened::One(source) => {
                streamer.add_with(source.clone(), Sampler::trilinear(), Hints::SEQUENTIAL)
            }
            Opened::Set(members) => {
                streamer.add_udim(members.clone(), Sampler::trilinear(), Hints::empty())
            }
        }
    }

    /// Returns whether the layer is another texture.
    fn open_layer(&mut self, layer: u32) -> miptail::Result<bool> {
        let is_apart = self.layers > 1 && !self.is_volume;
        if is_apart {
            self.opened = Opened::new(&self.file, &self.options.clone().layer(layer))?;
        }
        self.layer = layer;
        Ok(is_apart)
    }

    /// A damaged file has no range, and its errors are told when it is drawn.
    fn find_range(&mut self) {
        self.range = range::find(self.source(), self.choice, self.is_labels).unwrap_or_default();
    }

    pub fn toggle_range(&mut self) {
        self.choice = Some(if self.range.is_some() { Choice::None } else { Choice::Auto });
        self.find_range();
    }

    /// How many layers lie between neighbours along an axis, and how many planes it has.
    fn span(&self, kind: AxisKind) -> Option<(u32, u32)> {
        let index = self.axes.iter().position(|axis| axis.kind == kind)?;
        Some((self.axes[index + 1..].iter().map(|axis| axis.len).product(), self.axes[index].len))
    }

    /// Moves along an axis, or through all the layers. Returns whether the texture must be replaced.
    pub fn step(&mut self, axis: Option<AxisKind>, steps: i32) -> miptail::Result<bool> {
        let Some((stride, len)) = axis.map_or(Some((1, self.layers)), |kind| self.span(kind))
        else {
            return Ok(false);
        };
        let at = self.layer / stride % len;
        let layer =
            self.layer - at * stride + at.saturating_add_signed(steps).min(len - 1) * stride;
        let channel = |subject: &Self| {
            subject.span(AxisKind::Channel).map(|(stride, len)| subject.layer / stride % len)
        };
        let before = channel(self);
        let is_new = layer != self.layer && self.open_layer(layer)?;
        // Depths and times are shown alike, so that they can be compared.
        if channel(self) != before {
            self.find_range();
        }
        Ok(is_new)
    }

    /// For the title.
    pub fn describe(&self) -> String {
        let names = plane_names(&self.source().metadata());
        let is_named =
            self.axes.iter().any(|axis| axis.kind != AxisKind::Page) && !names.is_empty();
        let names = if is_named { format!(" ({names})") } else { String::new() };
        let layer = (self.layers > 1)
            .then(|| format!(", layer {} of 0 to {}{names}", self.layer, self.layers - 1));
        layer.into_iter().chain(self.range.map(|range| format!(", range {range}"))).collect()
    }
}
