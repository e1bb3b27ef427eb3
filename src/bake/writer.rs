//! Writes the TIFF container.
//!
//! Tiles go first and directories last, so the choice of BigTIFF can wait until the size is known.

use super::destination::Destination;
use crate::Result;
use crate::source::formats::tiff::tags;

/// Room for either kind of header.
const HEADER_BYTES: usize = 16;

pub(super) enum Value {
    Text(String),
    Bytes(Vec<u8>),
    /// A numerator and a denominator.
    Fraction([u32; 2]),
    Doubles(Vec<f64>),
    Shorts(Vec<u64>),
    Longs(Vec<u64>),
    /// As wide as the file's offsets.
    Words(Vec<u64>),
}

pub(super) type Tag = (u16, Value);

/// Where the tiles of a page are.
#[derive(Default)]
pub(super) struct Tiles {
    offsets: Vec<u64>,
    lengths: Vec<u64>,
}

pub(super) struct Page {
    pub tags: Vec<Tag>,
    pub tiles: Tiles,
    /// Its sub-directories.
    pub children: Vec<Page>,
}

impl Page {
    /// At least the size of its directories, with offsets of 4 bytes.
    fn bytes(&self) -> u64 {
        let values = self.tags.iter().map(|(_, value)| match value {
            Value::Text(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            Value::Fraction(_) => 8,
            Value::Doubles(values) => 8 * values.len(),
            Value::Shorts(values) | Value::Longs(values) | Value::Words(values) => 4 * values.len(),
        });
        (1024 + 8 * self.tiles.offsets.len() + values.sum::<usize>()) as u64
            + self.children.iter().map(Self::bytes).sum::<u64>()
    }
}

pub(super) struct Writer(Destination);

fn put(bytes: &mut Vec<u8>, value: u64, size: usize) {
    bytes.extend(&value.to_le_bytes()[..size]);
}

impl Writer {
    pub fn new(mut file: Destination) -> Result<Self> {
        file.write_at(0, &[0; HEADER_BYTES]).map(|()| Self(file))
    }

    /// Returns where the bytes start.
    fn write(&mut self, bytes: &[u8]) -> Result<u64> {
        let start = self.0.position();
        self.0.write_at(start, bytes)?;
        // Everything starts on an even offset, as the format asks of directories and values.
        self.0.write_at(self.0.position(), &[0][..bytes.len() % 2])?;
        Ok(start)
    }

    /// A page's tiles must come in order.
    pub fn add_tile(&mut self, tiles: &mut Tiles, data: &[u8]) -> Result<()> {
        tiles.offsets.push(self.write(data)?);
        tiles.lengths.push(data.len() as u64);
        Ok(())
    }

    pub fn finish(self, pages: Vec<Page>) -> Result<()> {
        let bytes = self.0.position() + pages.iter().map(Page::bytes).sum::<u64>();
        self.finish_with_word(if bytes > u32::MAX.into() { 8 } else { 4 }, pages)
    }

    /// Returns where its directory is.
    fn write_page(
        &mut self,
        word: usize,
        Page { mut tags, tiles, children }: Page,
        next: u64,
    ) -> Result<u64> {
        let children: Vec<_> = children
            .into_iter()
            .map(|child| self.write_page(word, child, 0))
            .collect::<Result<_>>()?;
        tags.extend((!children.is_empty()).then_some((tags::SUB_IFDS, Value::Words(children))));
        tags.extend([
            (tags::TILE_OFFSETS, Value::Words(tiles.offsets)),
            (tags::TILE_BYTE_COUNTS, Value::Words(tiles.lengths)),
        ]);
        tags.sort_by_key(|tag| tag.0);
        self.write_directory(word, tags, next)
    }

    fn finish_with_word(mut self, word: usize, pages: Vec<Page>) -> Result<()> {
        // The last page first, so that each directory knows where the next one is.
        let next =
            pages.into_iter().try_rfold(0, |next, page| self.write_page(word, page, next))?;
        let mut header = if word == 8 { b"II+\0\x08\0\0\0".to_vec() } else { b"II*\0".to_vec() };
        put(&mut header, next, word);
        self.0.write_at(0, &header)?;
        self.0.finish()
    }

    fn write_directory(&mut self, word: usize, tags: Vec<Tag>, next: u64) -> Result<u64> {
        let mut directory = Vec::new();
        put(&mut directory, tags.len() as u64, if word == 8 { 8 } else { 2 });
        for (tag, value) in tags {
            let (kind, size, values) = match value {
                Value::Text(text) => (2, 1, text.bytes().chain([0]).map(u64::from).collect()),
                Value::Bytes(bytes) => (7, 1, bytes.into_iter().map(u64::from).collect()),
                Value::Fraction([over, under]) => {
                    (5, 8, vec![u64::from(under) << 32 | u64::from(over)])
                }
                Value::Doubles(values) => (12, 8, values.into_iter().map(f64::to_bits).collect()),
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
    use super::super::{BakeOptions, Container, Plan, encode::Encoder};
    use super::*;
    use crate::{Extent, Format, InMemory, Region, TextureDesc};

    const TILE: Extent = Extent::new(256, 256);

    #[test]
    fn a_bigtiff_reads_back_here_and_in_another_reader() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("big.tif");
        let texels: Vec<u8> = (0..TILE.texels() * 4).map(|i| (i % 251) as u8).collect();
        let desc = TextureDesc::new(TILE.width, TILE.height, Format::RGBA8);
        let (source, options) = (InMemory::new(desc, texels.clone()).unwrap(), BakeOptions::new());
        let plan = Plan::new(&source, Container::Tiff, &options).unwrap();
        let encoder = Encoder::new(plan.samples, plan.storage(&source), TILE, &options);
        let file = Destination::create(&path, &options).unwrap();
        let (mut writer, mut tiles) = (Writer::new(file).unwrap(), Tiles::default());
        writer.add_tile(&mut tiles, &encoder.encode(TILE, &texels).unwrap()).unwrap();
        let page = Page { tags: encoder.tags(0, TILE), tiles, children: Vec::new() };
        writer.finish_with_word(8, vec![page]).unwrap();

        assert!(std::fs::read(&path).unwrap().starts_with(b"II+\0"));
        let mut ours = vec![0; texels.len()];
        crate::open(&path).unwrap().read(0, Region::from(TILE), &mut ours).unwrap();
        assert!(ours == texels);
        assert!(image::open(&path).unwrap().as_bytes() == texels);
    }
}
