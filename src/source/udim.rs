//! Finding the files of a UDIM set from a pattern.

use std::path::{Path, PathBuf};

use crate::{Error, Result};

#[derive(Clone, Copy)]
enum Part {
    /// 1001 + u + 10 v.
    Number,
    /// A coordinate that counts from `first`, after its letter or not.
    Axis { axis: usize, first: u32 },
}

const U0: Part = Part::Axis { axis: 0, first: 0 };
const V0: Part = Part::Axis { axis: 1, first: 0 };
const U1: Part = Part::Axis { axis: 0, first: 1 };
const V1: Part = Part::Axis { axis: 1, first: 1 };

const TOKENS: [(&str, Part); 14] = [
    ("<UDIM>", Part::Number),
    ("<udim>", Part::Number),
    ("%(UDIM)d", Part::Number),
    ("%(udim)d", Part::Number),
    ("{UDIM}", Part::Number),
    ("${UDIM}", Part::Number),
    ("$UDIM", Part::Number),
    ("_MAPID_", Part::Number),
    ("<u>", U0),
    ("<v>", V0),
    ("<U>", U1),
    ("<V>", V1),
    ("%(U)d", U1),
    ("%(V)d", V1),
];
const ALIASES: [(&str, &str); 4] = [
    ("<UVTILE>", "u<U>_v<V>"),
    ("<uvtile>", "u<U>_v<V>"),
    ("%(UVTILE)d", "u<U>_v<V>"),
    ("<tile>", "_u<U>_v<V>"),
];

fn pattern_of(path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?.to_owned();
    let name = ALIASES.iter().fold(name, |name, (alias, meaning)| name.replace(alias, meaning));
    TOKENS.iter().any(|(token, _)| name.contains(token)).then_some(name)
}

pub(crate) fn is_pattern(path: &Path) -> bool {
    pattern_of(path).is_some()
}

/// The place that a file's name gives, if it fits the pattern.
fn place_of(mut pattern: &str, mut name: &str) -> Option<[u32; 2]> {
    let mut place = [0; 2];
    while let Some(next) = pattern.chars().next() {
        let Some(&(token, part)) = TOKENS.iter().find(|(token, _)| pattern.starts_with(token))
        else {
            (pattern, name) = (&pattern[next.len_utf8()..], name.strip_prefix(next)?);
            continue;
        };
        let most = match part {
            Part::Number => 4,
            Part::Axis { axis, .. } => {
                name = name.strip_prefix([['u', 'U'], ['v', 'V']][axis]).unwrap_or(name);
                5
            }
        };
        let (digits, rest) =
            name.split_at(name.bytes().take(most).take_while(u8::is_ascii_digit).count());
        let value: u32 = digits.parse().ok()?;
        match part {
            Part::Number => {
                place = value.checked_sub(1001).map(|index| [index % 10, index / 10])?
            }
            Part::Axis { axis, first } => place[axis] = value.checked_sub(first)?,
        }
        (pattern, name) = (&pattern[token.len()..], rest);
    }
    name.is_empty().then_some(place)
}

fn required_pattern(path: &Path) -> Result<String> {
    pattern_of(path).ok_or_else(|| Error::file(path, "its name has no <UDIM>, <UVTILE> or <u>_<v>"))
}

pub(crate) fn name_of(path: &Path, place @ [u, v]: [u32; 2]) -> Result<PathBuf> {
    let pattern = required_pattern(path)?;
    // `${UDIM}` must go before the `{UDIM}` within it.
    let name = TOKENS.iter().rev().fold(pattern.clone(), |name, (token, part)| {
        let number = match *part {
            Part::Number => 1001 + u64::from(u) + 10 * u64::from(v),
            Part::Axis { axis, first } => u64::from(place[axis]) + u64::from(first),
        };
        name.replace(token, &number.to_string())
    });
    match place_of(&pattern, &name) == Some(place) {
        true => Ok(path.with_file_name(name)),
        false => Err(Error::file(path, format!("this pattern cannot name a member at {u},{v}"))),
    }
}

/// In order of their places.
pub(crate) fn files(path: &Path) -> Result<Vec<([u32; 2], PathBuf)>> {
    let pattern = required_pattern(path)?;
    let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let mut found = Vec::new();
    for entry in folder.read_dir().map_err(|error| Error::io(folder, error))? {
        let entry = entry.map_err(|error| Error::io(folder, error))?;
        let place = entry.file_name().to_str().and_then(|name| place_of(&pattern, name));
        found.extend(place.map(|place| (place, entry.path())));
    }
    found.sort_by_key(|&([u, v], _)| [v, u]);
    if let Some(pair) = found.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        let [a, b] = [&pair[0].1, &pair[1].1].map(|path| path.display());
        return Err(Error::file(path, format!("{a} and {b} are the same tile of the set")));
    }
    if found.is_empty() { Err(Error::file(path, "no file fits this pattern")) } else { Ok(found) }
}
