//! Baking pictures that stream badly into a folder, and finding them there again.

use std::hash::Hasher;
use std::path::{Component, Path};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use siphasher::sip::SipHasher13;

use crate::source::Relabelled;
use crate::source::resample::Reduction;
use crate::{
    BakeOptions, Compression, Error, Metadata, OpenOptions, Result, Shape, SourceInfo, TextureDesc,
    TileSource,
};

/// A smaller picture is decoded in less time than it takes to notice.
const WORTH_BAKING: u64 = 16 << 20;

fn is_worth_baking(info: &SourceInfo) -> bool {
    let (desc, levels) = (info.desc(), info.stored_levels());
    let streams_well =
        levels.len() > 1 && levels[0].tile.is_none_or(|tile| tile.width < desc.extent.width);
    // A TIFF holds no blocks, and the planes of a stack are seldom all wanted.
    let can_be_baked = desc.shape == Shape::Flat && desc.format.block().is_none();
    can_be_baked && !streams_well && desc.format.bytes_for(desc.extent) > WORTH_BAKING
}

/// The baked copy of `source`, which was opened from `path`, or `source` itself if it needs none.
pub(super) fn through(
    source: Arc<dyn TileSource>,
    path: &Path,
    folder: &Path,
    options: &OpenOptions,
) -> Result<Arc<dyn TileSource>> {
    let (info, mut metadata) = (source.info(), source.metadata());
    // The name of a cached file could not tell when a companion file has changed.
    if !is_worth_baking(&info) || metadata.origin.has_companions {
        return Ok(source);
    }
    let (desc, io) = (info.desc(), |error| Error::io(path, error));
    let (file, whole_path) = (path.metadata().map_err(io)?, path.canonicalize().map_err(io)?);
    let has_bands = crate::bake::needs_bands(&*source);
    let variant = variant(&metadata) + if has_bands { "bands;" } else { "" };
    let key = key(&whole_path, file.len(), file.modified().ok(), desc, options, &variant);
    let cached = folder.join(format!("{key:016x}.tif"));
    let open = || {
        // Bands become texels as they did in the original.
        let alike = OpenOptions {
            is_as_stored: options.is_as_stored,
            color_space: options.color_space,
            ..OpenOptions::new()
        };
        let mut reopening = if has_bands { alike } else { OpenOptions::new() }.alpha(desc.alpha);
        reopening.is_labels = info.reduction == Reduction::Nearest;
        let baked = reopening.open(&cached)?;
        match baked.info().desc() == desc {
            true => Ok(baked),
            false => Err(Error::file(&cached, "it is not the picture that was baked")),
        }
    };
    // Another process may bake it first, and be reading it. Only a bad one is replaced.
    let mut bake_options = BakeOptions::new().compression(Compression::Zstd);
    bake_options.yields = !cached.exists();
    let baked = open().or_else(|_| {
        std::fs::create_dir_all(folder).map_err(|error| Error::io(folder, error))?;
        crate::bake(source.clone(), &cached, bake_options)?;
        open()
    })?;
    metadata.origin = baked.metadata().origin;
    metadata.notes.push(format!("It streams from {}.", cached.display()));
    Ok(Arc::new(Relabelled(baked, metadata)))
}

/// What else decides the texels. It is empty where they are those that format version 1 cached.
fn variant(metadata: &Metadata) -> String {
    let picture = (metadata.picture > 0).then(|| format!("picture {};", metadata.picture));
    let planes = metadata
        .axes
        .iter()
        .filter_map(|axis| Some((axis.kind, axis.chosen.filter(|&at| at > 0)?)));
    let planes = planes.map(|(kind, at)| format!("{kind} {at};"));
    picture.into_iter().chain(planes).collect::<String>() + &metadata.origin.variant
}

/// The number in a cached file's name: SipHash-1-3, with a key of zero, of all that decides its texels.
///
/// These bytes are part of the stored format. If they changed, every cache would be baked again.
fn key(
    path: &Path,
    len: u64,
    modified: Option<SystemTime>,
    desc: TextureDesc,
    options: &OpenOptions,
    variant: &str,
) -> u64 {
    let mut key = Key(SipHasher13::new());
    let mut lengths = 0_u64;
    for part in path.components().filter(|part| *part != Component::RootDir) {
        let bytes = part.as_os_str().as_encoded_bytes();
        key.0.write(bytes);
        lengths = lengths.wrapping_add(bytes.len() as u64).rotate_right(2);
    }
    key.words([lengths, len]);
    let modified = modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    key.optional(modified.map(|time| time.as_secs()));
    key.halves(modified.map(|time| time.subsec_nanos()));
    key.words([desc.shape as u64]);
    key.halves(desc.extent.axes());
    key.words([desc.format.channels() as u64, desc.format.encoding() as u64]);
    // The zeros stand for no block compression, and for a whole chain of levels.
    key.words([0, desc.alpha as u64, 0, options.channels.len() as u64]);
    for name in &options.channels {
        key.0.write(name.as_bytes());
        key.0.write(&[0xff]);
    }
    key.0.write(&[options.is_as_stored.into()]);
    key.optional(options.color_space.map(|space| space as u64));
    key.0.write(variant.as_bytes());
    key.0.finish()
}

/// Hashes numbers in the same bytes on every machine.
struct Key(SipHasher13);

impl Key {
    fn words(&mut self, values: impl IntoIterator<Item = u64>) {
        values.into_iter().for_each(|value| self.0.write(&value.to_le_bytes()));
    }

    fn halves(&mut self, values: impl IntoIterator<Item = u32>) {
        values.into_iter().for_each(|value| self.0.write(&value.to_le_bytes()));
    }

    fn optional(&mut self, value: Option<u64>) {
        self.words([value.is_some().into()]);
        self.words(value);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Alpha, ColorSpace, Format};

    #[test]
    fn names_are_those_that_format_version_1_gave() {
        let (path, time) =
            (Path::new("/scans/liver 2.png"), UNIX_EPOCH + Duration::new(1 << 30, 7));
        let desc = TextureDesc::new(3000, 2000, Format::RGBA8_SRGB);
        let chosen =
            OpenOptions::new().channels(["R", "Z"]).as_stored().color_space(ColorSpace::Linear);
        let keys = [
            key(path, 12345, Some(time), desc, &OpenOptions::new(), ""),
            key(path, 9, None, desc.with_alpha(Alpha::Data), &chosen, ""),
        ];
        assert_eq!(keys, [0x44339da93632ee09, 0xce33251ad7fb02e9,]);
    }
}
