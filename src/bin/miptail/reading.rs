//! The flags that every command shares: what to read from a file, and how to work.

use std::path::Path;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use miptail::{Alpha, AxisKind, ColorSpace, Metadata, OpenOptions, TileSource};

use crate::Result;

/// What to take from the file, and what overrides its own word.
#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub struct Reading {
    /// One of the pictures that `info` lists: its number, its name, or label, macro or thumbnail
    #[arg(long, value_name = "P")]
    pub picture: Option<String>,
    /// A plane along each of some axes, by number or name, as in c=DAPI,z=4,t=0
    #[arg(long, value_name = "A=N", value_delimiter = ',', value_parser = parse_plane)]
    plane: Vec<(AxisKind, String)>,
    /// One of the planes that are left, a layer of an array or a cube, or a slice of a volume
    #[arg(long, value_name = "N")]
    pub layer: Option<u32>,
    /// Take a stack of planes in depth for a volume
    #[arg(long)]
    volume: bool,
    /// One to four channels: of an EXR by name, or of a TIFF or a Zarr by number from 0
    #[arg(long, value_name = "R,G,B", value_delimiter = ',')]
    pub channels: Vec<String>,
    /// Treat values as linear or as data, rather than as sRGB colour
    #[arg(long)]
    linear: bool,
    /// Treat values of any depth as sRGB colour
    #[arg(long, conflicts_with = "linear")]
    pub srgb: bool,
    /// Convert colour from the file's ICC profile to sRGB
    #[arg(long, conflicts_with_all = ["linear", "srgb", "labels"])]
    pub apply_icc: bool,
    /// Treat values as labels, which levels and resizing never average
    #[arg(long, conflicts_with = "srgb")]
    pub labels: bool,
    /// What the alpha channel means
    #[arg(long, value_enum, value_name = "A")]
    pub alpha: Option<Meaning>,
    /// A header to send with each request to a server, as in "Authorization: Bearer TOKEN"
    #[arg(long, value_name = "H")]
    header: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Meaning {
    Straight,
    Premultiplied,
    Data,
}

fn parse_plane(text: &str) -> std::result::Result<(AxisKind, String), String> {
    let (axis, plane) = text.split_once('=').unwrap_or_default();
    let kind = match axis.to_lowercase().as_str() {
        "c" | "channel" => AxisKind::Channel,
        "z" | "depth" => AxisKind::Depth,
        "t" | "time" => AxisKind::Time,
        "p" | "page" => AxisKind::Page,
        _ => return Err("expected c, z, t or p, and a plane, as in z=4".into()),
    };
    Ok((kind, plane.into()))
}

type Setting = fn(OpenOptions) -> OpenOptions;

impl Reading {
    /// All but the layer, which each command takes in its own way.
    pub fn options(&self) -> Result<OpenOptions> {
        let mut options = self.access()?.channels(&self.channels);
        options = self.picture.iter().fold(options, OpenOptions::picture);
        options =
            self.plane.iter().fold(options, |options, (axis, plane)| options.plane(*axis, plane));
        let switches: [(bool, Setting); 5] = [
            (self.volume, OpenOptions::volume),
            (self.labels, OpenOptions::labels),
            (self.apply_icc, OpenOptions::apply_icc_profile),
            (self.linear, |options| options.color_space(ColorSpace::Linear)),
            (self.srgb, |options| options.color_space(ColorSpace::Srgb)),
        ];
        options = switches
            .iter()
            .filter(|(is_on, _)| *is_on)
            .fold(options, |options, (_, set)| set(options));
        Ok(match self.alpha {
            None => options,
            Some(Meaning::Straight) => options.alpha(Alpha::Straight),
            Some(Meaning::Premultiplied) => options.alpha(Alpha::Premultiplied),
            Some(Meaning::Data) => options.alpha(Alpha::Data),
        })
    }

    /// The flags that read the same again, but for the layer and for headers, which may be secrets.
    #[cfg(feature = "view")]
    pub fn flags(&self) -> Vec<String> {
        let planes =
            self.plane.iter().map(|(axis, plane)| format!("{axis}={plane}")).collect::<Vec<_>>();
        let alpha =
            self.alpha.and_then(|alpha| Some(alpha.to_possible_value()?.get_name().to_string()));
        let values = [
            ("picture", self.picture.clone().unwrap_or_default()),
            ("plane", planes.join(",")),
            ("channels", self.channels.join(",")),
            ("alpha", alpha.unwrap_or_default()),
        ];
        let switches = [
            ("volume", self.volume),
            ("linear", self.linear),
            ("srgb", self.srgb),
            ("apply-icc", self.apply_icc),
            ("labels", self.labels),
        ];
        let values = values
            .into_iter()
            .filter(|flag| !flag.1.is_empty())
            .map(|(name, value)| format!("--{name}={value}"));
        values
            .chain(switches.into_iter().filter(|flag| flag.1).map(|(name, _)| format!("--{name}")))
            .collect()
    }

    /// With the layer too.
    pub fn all_options(&self) -> Result<OpenOptions> {
        Ok(self.layer.into_iter().fold(self.options()?, OpenOptions::layer))
    }

    /// Only what it takes to reach the file.
    #[cfg(feature = "remote")]
    pub fn access(&self) -> Result<OpenOptions> {
        // The message leaves the header out, since it may be a secret.
        let add = |remote: miptail::Remote, header: &String| {
            header.split_once(':').map(|(name, value)| remote.header(name, value))
        };
        let remote = self.header.iter().try_fold(miptail::Remote::new(), add);
        Ok(OpenOptions::new().remote(remote.ok_or("a --header is a name, a colon and a value")?))
    }

    #[cfg(not(feature = "remote"))]
    pub fn access(&self) -> Result<OpenOptions> {
        if self.header.is_empty() {
            Ok(OpenOptions::new())
        } else {
            Err("--header needs miptail's feature `remote`".into())
        }
    }
}

/// The layer to show unless the caller chooses.
pub fn usual_layer(metadata: &Metadata) -> u32 {
    let free = metadata.axes.iter().filter(|axis| axis.chosen.is_none());
    free.fold(0, |layer, axis| layer * axis.len + axis.usual)
}

/// Names the planes that a layer is, as in `channel DAPI, depth 3`.
pub fn plane_names(metadata: &Metadata) -> String {
    let name = |axis: &miptail::Axis| {
        let index = axis.chosen?;
        Some(format!(
            "{} {}",
            axis.kind,
            axis.names.get(index as usize).cloned().unwrap_or(index.to_string())
        ))
    };
    crate::text::escaped(&metadata.axes.iter().filter_map(name).collect::<Vec<_>>().join(", "))
}

/// What a name on the command line stands for.
pub enum Opened {
    One(Arc<dyn TileSource>),
    Set(Vec<miptail::UdimMember>),
}

impl Opened {
    /// The source, or a set's first member.
    #[cfg(feature = "view")]
    pub fn first(&self) -> &Arc<dyn TileSource> {
        match self {
            Self::One(source) => source,
            Self::Set(members) => &members[0].1,
        }
    }

    pub fn new(name: &Path, options: &OpenOptions) -> miptail::Result<Self> {
        if miptail::is_udim(name) {
            options.open_udim(name).map(Self::Set)
        } else {
            options.open(name).map(Self::One)
        }
    }
}
