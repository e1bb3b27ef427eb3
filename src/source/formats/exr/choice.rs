//! Which part of an EXR, and which of its channels, are the picture.

use exr::meta::header::Header;

use crate::Result;
use crate::source::Input;

/// Sets of channels that make a picture, the best first.
const SETS: [&[&str]; 8] = [
    &["R", "G", "B"],
    &["red", "green", "blue"],
    &["Y", "RY", "BY"],
    &["X", "Y", "Z"],
    &["Y"],
    &["R", "G"],
    &["U", "V"],
    &["R"],
];
/// What renderers call the finished picture.
#[rustfmt::skip]
const BEAUTY: [&str; 13] = [
    "combined", "composite", "beauty", "rgba", "rgb", "color", "c", "ci", "finalimage", "final", "image", "render", "main",
];
/// How the names of other passes begin, and that of a stereo pair's second view.
#[rustfmt::skip]
const PASSES: [&str; 21] = [
    "albedo", "ambient", "ao", "crypto", "denoising", "depth", "diff", "direct", "emi", "gloss", "indirect", "mask",
    "motion", "noisy", "normal", "occlusion", "position", "right", "shadow", "spec", "trans",
];

fn words(layer: &str) -> impl Iterator<Item = String> {
    layer.split('.').map(str::to_lowercase)
}

fn is_pass(layer: &str) -> bool {
    words(layer).any(|word| PASSES.iter().any(|pass| word.starts_with(pass)))
}

fn is_beauty(layer: &str) -> bool {
    words(layer).any(|word| BEAUTY.contains(&word.as_str()))
}

pub(super) struct Choice {
    pub part: usize,
    /// Indices among the part's channels.
    pub picks: Vec<usize>,
    /// Whether the last of those is alpha.
    pub has_alpha: bool,
    /// Whether the first three are luminance and chroma.
    pub is_chroma: bool,
}

/// A part's channels, each with the part's name in front if it has one and they lack it.
pub(super) fn names(header: &Header) -> Vec<String> {
    let part = header.own_attributes.layer_name.as_ref().map(|name| format!("{name}."));
    let name = |name: String| {
        part.as_ref()
            .filter(|part| !name.starts_with(*part))
            .map_or(name.clone(), |part| format!("{part}{name}"))
    };
    header.channels.list.iter().map(|channel| name(channel.name.to_string())).collect()
}

/// A layer that could be the picture.
struct Candidate {
    layer: String,
    set: usize,
    choice: Choice,
}

impl Candidate {
    /// The lowest wins: the channels with no layer, then colour, then any but a known pass, then the finished
    /// picture, then a compositor's output, then one with alpha.
    fn rank(&self) -> [bool; 6] {
        let is_color = SETS[self.set].len() == 3 && SETS[self.set][0] != "X";
        let is_composite = words(&self.layer).any(|word| word == "composite");
        let layer = &self.layer;
        [
            layer.is_empty(),
            is_color,
            !is_pass(layer),
            is_beauty(layer),
            is_composite,
            self.choice.has_alpha,
        ]
        .map(|is_better| !is_better)
    }
}

fn candidates(part: usize, header: &Header) -> Vec<Candidate> {
    let names = names(header);
    let mut layers: Vec<_> =
        names.iter().map(|name| &name[..name.rfind('.').map_or(0, |dot| dot + 1)]).collect();
    layers.sort_by_key(|layer| (layer.len(), *layer));
    layers.dedup();
    let candidate = |layer: &str| {
        let find = |name: &str| {
            names.iter().position(|other| {
                other.strip_prefix(layer).is_some_and(|rest| rest.eq_ignore_ascii_case(name))
            })
        };
        let whole_set = |set: usize| {
            Some((set, SETS[set].iter().map(|name| find(name)).collect::<Option<Vec<_>>>()?))
        };
        let only = (names.len() == 1).then(|| (SETS.len() - 1, vec![0]));
        let (set, mut picks) = (0..SETS.len()).find_map(whole_set).or(only)?;
        let alpha = find("A")
            .or_else(|| find("alpha"))
            .or_else(|| {
                names.iter().position(|name| name == "A" && is_beauty(layer) && !is_pass(layer))
            })
            .filter(|alpha| picks.len() != 2 && !picks.contains(alpha));
        picks.extend(alpha);
        let choice = Choice {
            part,
            picks,
            has_alpha: alpha.is_some(),
            is_chroma: SETS[set].contains(&"RY"),
        };
        Some(Candidate { layer: layer.into(), set, choice })
    };
    layers.into_iter().filter_map(candidate).collect()
}

/// Chooses from some parts, each with its index. `wanted` names the channels, or is empty.
pub(super) fn choose(
    input: &Input,
    parts: &[(usize, &Header)],
    wanted: &[String],
) -> Result<Choice> {
    let none = || {
        let all: Vec<_> = parts.iter().flat_map(|(_, header)| names(header)).collect();
        input.error(format!("choose channels of one part from {}", all.join(", ")))
    };
    if !wanted.is_empty() {
        return parts
            .iter()
            .find_map(|&(part, header)| named(part, header, wanted))
            .ok_or_else(none);
    }
    let mut all: Vec<_> =
        parts.iter().flat_map(|&(part, header)| candidates(part, header)).collect();
    all.sort_by_key(Candidate::rank);
    let best = all.first().ok_or_else(none)?;
    // The order of parts is the writer's, but that of layers is only alphabetical.
    let is_rival =
        |other: &&Candidate| other.rank() == best.rank() && other.choice.part == best.choice.part;
    let rivals: Vec<_> = all.iter().filter(is_rival).collect();
    if rivals.iter().any(|other| !other.layer.starts_with(&best.layer)) {
        let list = |rival: &&Candidate| {
            SETS[rival.set]
                .iter()
                .map(|name| rival.layer.clone() + name)
                .collect::<Vec<_>>()
                .join(",")
        };
        let lists: Vec<_> = rivals.iter().map(list).collect();
        return Err(input.error(format!(
            "it has no main picture: choose channels from {}",
            lists.join(" or ")
        )));
    }
    Ok(all.swap_remove(0).choice)
}

fn named(part: usize, header: &Header, wanted: &[String]) -> Option<Choice> {
    let names = names(header);
    let find = |name: &String| {
        names
            .iter()
            .zip(&header.channels.list)
            .position(|(full, own)| full == name || own.name == *name.as_str())
    };
    let picks = wanted.iter().map(find).collect::<Option<_>>()?;
    Some(Choice { part, picks, has_alpha: wanted.len() == 4, is_chroma: false })
}
