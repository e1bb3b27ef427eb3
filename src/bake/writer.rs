//! Writes the TIFF container beside its destination, and renames it into place when whole.
//!
//! Tiles go first and directories last, so the choice of BigTIFF can wait until the size is known.

use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::source::formats::tiff::tags;
use crate::{Error, Result};

/// Room for either kind of header.
const HEADER_BYTES: usize = 16;

pub(super) enum Value {
    Text(&'static str),
    Bytes(Vec<u8>),
    /// A numerator and a denominator.
    Fraction([u32; 2]),
    Shorts(Vec<u64>),
    Longs(Vec<u64>),
    /// As wide as the file's offsets.
    Words(Vec<u64>),
}

pub(super) struct Writer {
    path: PathBuf,
    file: BufWriter<NamedTempFile>,
    position: u64,
    /// As in `BakeOptions`.
    pub yields: bool,
    /// The offsets and the lengths of each level's tiles.
    tiles: Vec<(Vec<u64>, Vec<u64>)>,
}

fn put(bytes: &mut Vec<u8>, value: u64, size: usize) {
    bytes.extend(&value.to_le_bytes()[..size]);
}

impl Writer {
    pub fn create(path: &Path, levels: u32) -> Result<Self> {
        // Renaming over a device or a pipe would replace it, rather than write to it.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(Error::file(path, "not a regular file"));
        }
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        // Made by hand, because a temporary file would otherwise be readable by its owner only.
        let file = tempfile::Builder::new()
            .prefix(".miptail-")
            .make_in(folder, |path| std::fs::File::create_new(path))
            .map_err(|error| Error::io(path, error))?;
        let tiles = vec![Default::default(); levels as usize];
        let mut writer = Self {
            path: path.into(),
            file: BufWriter::new(file),
            position: 0,
            yields: false,
            tiles,
        };
        writer.write(&[0; HEADER_BYTES])?;
        Ok(writer)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<u64> {
        let start = self.position;
        // Everything starts on an even offset, as the format asks of directories and values.
        let padding = &[0][..bytes.len() % 2];
        self.position += (bytes.len() + padding.len()) as u64;
        (self.file.write_all(bytes).and_then(|()| self.file.write_all(padding)))
            .map_err(|error| Error::io(&self.path, error))?;
        Ok(start)
    }

    /// Each level's tiles must come in order.
    pub fn add_tile(&mut self, level: usize, data: &[u8]) -> Result<()> {
        let offset = self.write(data)?;
        self.tiles[level].0.push(offset);
        self.tiles[level].1.push(data.len() as u64);
        Ok(())
    }

    pub fn finish(self, tags: impl Fn(u32) -> Vec<(u16, Value)>) -> Result<()> {
        // With room for the largest ICC profile.
        let tables =
            self.tiles.iter().fold(64 << 20, |sum, level| sum + 8 * level.0.len() as u64 + 1024);
        let word = if self.position + tables > u32::MAX.into() { 8 } else { 4 };
        self.finish_with_word(word, tags)
    }

    fn finish_with_word(
        mut self,
        word: usize,
        tags: impl Fn(u32) -> Vec<(u16, Value)>,
    ) -> Result<()> {
        // Last level first, so that each directory knows where the next one is.
        let mut next = 0;
        while let Some((offsets, lengths)) = self.tiles.pop() {
            let mut tags = tags(self.tiles.len() as u32);
            tags.push((tags::TILE_OFFSETS, Value::Words(offsets)));
            tags.push((tags::TILE_BYTE_COUNTS, Value::Words(lengths)));
            tags.sort_by_key(|tag| tag.0);
            next = self.write_directory(word, tags, next)?;
        }
        let mut header = if word == 8 { b"II+\0\x08\0\0\0".to_vec() } else { b"II*\0".to_vec() };
        put(&mut header, next, word);
        let Self { path, file, yields, .. } = self;
        let commit = || -> io::Result<()> {
            let mut file = file.into_inner()?;
            file.rewind()?;
            file.write_all(&header)?;
            file.as_file().sync_all()?;
            match if yields { file.persist_noclobber(&path) } else { file.persist(&path) } {
                Err(failure) if !(yields && path.exists()) => Err(failure.error),
                _ => Ok(()),
            }
        };
        commit().map_err(|error| Error::io(&path, error))
    }

    fn write_directory(&mut self, word: usize, tags: Vec<(u16, Value)>, next: u64) -> Result<u64> {
        let mut directory = Vec::new();
        put(&mut directory, tags.len() as u64, if word == 8 { 8 } else { 2 });
        for (tag, value) in tags {
            let (kind, size, values) = match value {
                Value::Text(text) => (2, 1, text.bytes().chain([0]).map(u64::from).collect()),
                Value::Bytes(bytes) => (7, 1, bytes.into_iter().map(u64::from).collect()),
                Value::Fraction([over, under]) => {
                    (5, 8, vec![u64::from(under) << 32 | u64::from(over)])
                }
                Value::Shorts(values) => (3, 2, values),
                Value::Words(values) if word == 8 => (16, 8, values),
                Value::Longs(values) | Value::Words(values) => (4, 4, values),
            };
            let mut bytes = Vec::new();
            values.iter().for_each(|&value| put(&mut bytes, value, size));
            put(&mut directory, tag.into(), 2);
            put(&mut directory, kind, 2);
            put(&mut directory, values.len() as u64, word);
            if bytes.len() > word {
                put(&mut directory, self.write(&bytes)?, word);
            } else {
                bytes.resize(word, 0);
                directory.extend(bytes);
            }
        }
        put(&mut directory, next, word);
        self.write(&directory)
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Compression, TILE, encode::Encoder};
    use super::*;
    use crate::{Format, Region, TextureDesc};

    #[test]
    fn a_bigtiff_reads_back_here_and_in_another_reader() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("big.tif");
        let texels: Vec<u8> = (0..TILE.texels() * 4).map(|i| (i % 251) as u8).collect();
        let desc = TextureDesc::new(TILE.width, TILE.height, Format::RGBA8);
        let encoder = Encoder::new(desc, Compression::Deflate).unwrap();
        let mut writer = Writer::create(&path, 1).unwrap();
        writer.add_tile(0, &encoder.encode(TILE, &texels).unwrap()).unwrap();
        writer.finish_with_word(8, |level| encoder.tags(level)).unwrap();

        assert!(std::fs::read(&path).unwrap().starts_with(b"II+\0"));
        let mut ours = vec![0; texels.len()];
        crate::open(&path).unwrap().read(0, Region::from(TILE), &mut ours).unwrap();
        assert!(ours == texels);
        assert!(image::open(&path).unwrap().as_bytes() == texels);
    }
}
