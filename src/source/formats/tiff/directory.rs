//! The structure of a TIFF or BigTIFF file: its directories and their tags.
//!
//! Values are read when asked for, so a table of millions of tiles takes no memory.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::tags;
use crate::Result;
use crate::source::Input;
use crate::texture::Extent;

const MAX_DIRECTORIES: usize = 1024;
const MAX_TAGS: u64 = 4096;
const MAX_TAG_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Container {
    pub input: Arc<Input>,
    pub big_endian: bool,
    /// The size of an offset: 4, or 8 in a BigTIFF.
    word: u64,
}

/// Where a tag's values are.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub count: u64,
    kind: u64,
    size: u64,
    offset: u64,
}

pub(super) struct Directory {
    pub container: Container,
    fields: Vec<(u16, Field)>,
}

impl Container {
    /// The file starts like a TIFF.
    pub fn new(input: &Arc<Input>) -> Result<Self> {
        let start = input.read(0, 4)?;
        Ok(Self {
            input: input.clone(),
            big_endian: start[0] == b'M',
            word: if start.contains(&b'+') { 8 } else { 4 },
        })
    }

    fn integer(&self, bytes: &[u8]) -> u64 {
        let push = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) }
    }

    fn read_integer(&self, offset: u64, size: u64) -> Result<u64> {
        let bytes = &mut [0; 8][..size as usize];
        self.input.read_into(offset, bytes).map(|()| self.integer(bytes))
    }

    pub fn value(&self, field: Field, index: u64) -> Result<u64> {
        self.read_integer(field.offset.saturating_add(index.saturating_mul(field.size)), field.size)
    }

    /// Some consecutive values of a field, in one read.
    pub fn run_of_values(&self, field: Field, first: u64, count: usize) -> Result<Vec<u64>> {
        let start = field.offset.saturating_add(first.saturating_mul(field.size));
        let bytes = self.input.read(start, count as u64 * field.size)?;
        Ok(bytes.chunks(field.size.max(1) as usize).map(|value| self.integer(value)).collect())
    }

    /// The pages, with the first one's sub-directories after it. If it has any, later pages are other
    /// pictures, and are left out.
    pub fn directories(&self) -> Result<Vec<Directory>> {
        let start = self.read_integer(self.word, self.word)?;
        let (first, next) = self.directory(start)?;
        let children = first.values(tags::SUB_IFDS)?;
        let (mut all, mut seen) = (vec![first], FxHashSet::from_iter([0, start]));
        for mut next in if children.is_empty() { vec![next] } else { children } {
            while all.len() < MAX_DIRECTORIES && seen.insert(next) {
                let (directory, after) = self.directory(next)?;
                all.push(directory);
                next = after;
            }
        }
        Ok(all)
    }

    /// A directory, and the offset of the next.
    fn directory(&self, offset: u64) -> Result<(Directory, u64)> {
        let (word, count_size) = (self.word as usize, if self.word == 8 { 8 } else { 2 });
        let count = self.read_integer(offset, count_size)?;
        if count > MAX_TAGS {
            return Err(self.input.error(format!("a TIFF directory claims {count} tags")));
        }
        let (start, entry_size) = (offset + count_size, 4 + 2 * self.word);
        let bytes = self.input.read(start, count * entry_size + self.word)?;
        let (entries, next) = bytes.split_at(bytes.len() - word);
        let fields = (0..).zip(entries.chunks(entry_size as usize)).map(|(i, entry)| {
            let kind = self.integer(&entry[2..4]);
            let size: u64 = match kind {
                3 | 8 => 2,
                4 | 9 | 11 | 13 => 4,
                5 | 10 | 12 | 16..=18 => 8,
                _ => 1,
            };
            let count = self.integer(&entry[4..4 + word]);
            let offset = if count.saturating_mul(size) <= self.word {
                start + i * entry_size + 4 + self.word
            } else {
                self.integer(&entry[4 + word..])
            };
            (self.integer(&entry[..2]) as u16, Field { count, kind, size, offset })
        });
        Ok((Directory { container: self.clone(), fields: fields.collect() }, self.integer(next)))
    }
}

impl Directory {
    pub fn field(&self, tag: u16) -> Option<Field> {
        self.fields.iter().find(|field| field.0 == tag).map(|field| field.1)
    }

    /// Empty if the tag is absent.
    pub fn bytes(&self, tag: u16) -> Result<Vec<u8>> {
        self.bytes_up_to(tag, MAX_TAG_BYTES)
    }

    pub fn text(&self, tag: u16) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(tag)?).trim_end_matches('\0').into())
    }

    /// Empty if the tag is absent.
    pub fn reals(&self, tag: u16) -> Result<Vec<f64>> {
        let (kind, is_big) =
            (self.field(tag).map_or(0, |field| field.kind), self.container.big_endian);
        let real = |value: u64| {
            let halves = [value as u32, (value >> 32) as u32];
            let [over, under] = if is_big { [halves[1], halves[0]] } else { halves };
            match kind {
                5 => f64::from(over) / f64::from(under),
                10 => f64::from(over as i32) / f64::from(under as i32),
                11 => f32::from_bits(value as u32).into(),
                12 => f64::from_bits(value),
                _ => value as f64,
            }
        };
        Ok(self.values(tag)?.into_iter().map(real).collect())
    }

    pub fn extent(&self, width: u16, height: u16) -> Result<Extent> {
        let side =
            |tag| self.value_or(tag, 0).map(|value| u32::try_from(value).unwrap_or(u32::MAX));
        Ok(Extent::new(side(width)?, side(height)?))
    }

    pub fn bytes_up_to(&self, tag: u16, most: u64) -> Result<Vec<u8>> {
        let Some(field) = self.field(tag) else { return Ok(Vec::new()) };
        let len = field.count.saturating_mul(field.size).min(most);
        self.container.input.read(field.offset, len)
    }

    /// Empty if the tag is absent.
    pub fn values(&self, tag: u16) -> Result<Vec<u64>> {
        let size = self.field(tag).map_or(1, |field| field.size as usize);
        Ok(self.bytes(tag)?.chunks(size).map(|value| self.container.integer(value)).collect())
    }

    pub fn value_or(&self, tag: u16, default: u64) -> Result<u64> {
        let field = self.field(tag).filter(|field| field.count > 0);
        field.map_or(Ok(default), |field| self.container.value(field, 0))
    }
}
