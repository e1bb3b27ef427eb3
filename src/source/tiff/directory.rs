//! The structure of a TIFF or BigTIFF file: its directories and their tags.
//!
//! Values are read when asked for, so a table of millions of tiles takes no memory.

use std::sync::Arc;

use super::tags;
use crate::Result;
use crate::source::file::LazyFile;

const MAX_DIRECTORIES: usize = 1024;
const MAX_TAGS: u64 = 4096;
const MAX_TAG_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Container {
    pub file: Arc<LazyFile>,
    pub big_endian: bool,
    /// The size of an offset: 4, or 8 in a BigTIFF.
    word: u64,
}

/// Where a tag's values are.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub count: u64,
    size: u64,
    offset: u64,
}

pub(super) struct Directory {
    container: Container,
    fields: Vec<(u16, Field)>,
}

impl Container {
    /// `None` if the file does not start like a TIFF.
    pub fn new(file: &Arc<LazyFile>) -> Result<Option<Self>> {
        let (big_endian, word) = match &file.read(0, file.len().min(4))?[..] {
            b"II*\0" => (false, 4),
            b"II+\0" => (false, 8),
            b"MM\0*" => (true, 4),
            b"MM\0+" => (true, 8),
            _ => return Ok(None),
        };
        Ok(Some(Self { file: file.clone(), big_endian, word }))
    }

    fn integer(&self, bytes: &[u8]) -> u64 {
        let push = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) }
    }

    fn read_integer(&self, offset: u64, size: u64) -> Result<u64> {
        Ok(self.integer(&self.file.read(offset, size)?))
    }

    pub fn value(&self, field: Field, index: u64) -> Result<u64> {
        self.read_integer(field.offset.saturating_add(index.saturating_mul(field.size)), field.size)
    }

    /// The first directory, then its sub-directories if it has any, or else the pages after it.
    pub fn directories(&self) -> Result<Vec<Directory>> {
        let (first, mut next) = self.directory(self.read_integer(self.word, self.word)?)?;
        let children = first.values(tags::SUB_IFDS)?;
        let mut all = vec![first];
        if let Some(&child) = children.first() {
            if children.len() > 1 {
                for &child in children.iter().take(MAX_DIRECTORIES) {
                    all.push(self.directory(child)?.0);
                }
                return Ok(all);
            }
            next = child;
        }
        while next != 0 && all.len() < MAX_DIRECTORIES {
            let (directory, after) = self.directory(next)?;
            all.push(directory);
            next = after;
        }
        Ok(all)
    }

    /// A directory, and the offset of the next.
    fn directory(&self, offset: u64) -> Result<(Directory, u64)> {
        let (word, count_size) = (self.word as usize, if self.word == 8 { 8 } else { 2 });
        let count = self.read_integer(offset, count_size)?;
        if count > MAX_TAGS {
            return Err(self.file.error(format!("a TIFF directory claims {count} tags")));
        }
        let (start, entry_size) = (offset + count_size, 4 + 2 * self.word);
        let bytes = self.file.read(start, count * entry_size + self.word)?;
        let (entries, next) = bytes.split_at(bytes.len() - word);
        let fields = (0..).zip(entries.chunks(entry_size as usize)).map(|(i, entry)| {
            let size: u64 = match self.integer(&entry[2..4]) {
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
            (self.integer(&entry[..2]) as u16, Field { count, size, offset })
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
        let Some(field) = self.field(tag) else { return Ok(Vec::new()) };
        let len = field.count.saturating_mul(field.size).min(MAX_TAG_BYTES);
        self.container.file.read(field.offset, len)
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
