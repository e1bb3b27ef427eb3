//! The structure of a DICOM file: its elements and their sequences, up to the pixel data.
//!
//! Only the elements that are named here are kept, since a slide can describe each of its frames at length.

use std::io::{self, Read, Seek};
use std::sync::Arc;

use crate::Result;
use crate::source::Input;
use crate::source::io::Reader;

macro_rules! tags {
    ($list:ident: $($name:ident = $tag:literal),* $(,)?) => {
        $(pub const $name: u32 = $tag;)*
        pub(super) const $list: &[u32] = &[$($name),*];
    };
}

/// Each is a group in its high half, and an element in its low.
pub(super) mod tag {
    tags!(VALUES:
        TRANSFER_SYNTAX = 0x0002_0010,
        IMAGE_TYPE = 0x0008_0008,
        INSTANCE_UID = 0x0008_0018,
        PYRAMID_UID = 0x0008_0019,
        MANUFACTURER = 0x0008_0070,
        MODEL_NAME = 0x0008_1090,
        SPACING_BETWEEN_SLICES = 0x0018_0088,
        SERIES_UID = 0x0020_000e,
        CONCATENATION_OFFSET = 0x0020_9228,
        DIMENSION_ORGANIZATION = 0x0020_9311,
        SAMPLES_PER_PIXEL = 0x0028_0002,
        PHOTOMETRIC = 0x0028_0004,
        PLANAR = 0x0028_0006,
        FRAMES = 0x0028_0008,
        ROWS = 0x0028_0010,
        COLUMNS = 0x0028_0011,
        PIXEL_SPACING = 0x0028_0030,
        BITS_ALLOCATED = 0x0028_0100,
        PIXEL_REPRESENTATION = 0x0028_0103,
        ICC_PROFILE = 0x0028_2000,
        CONTAINER_IDENTIFIER = 0x0040_0512,
        X_OFFSET = 0x0040_072a,
        Y_OFFSET = 0x0040_073a,
        Z_OFFSET = 0x0040_074a,
        TOTAL_COLUMNS = 0x0048_0006,
        TOTAL_ROWS = 0x0048_0007,
        OPTICAL_PATH_IDENTIFIER = 0x0048_0106,
        OBJECTIVE_POWER = 0x0048_0112,
        COLUMN_POSITION = 0x0048_021e,
        ROW_POSITION = 0x0048_021f,
        FOCAL_PLANES = 0x0048_0303,
        EXTENDED_OFFSETS = 0x7fe0_0001,
    );
    tags!(SEQUENCES:
        PIXEL_MEASURES = 0x0028_9110,
        ORIGIN = 0x0048_0008,
        OPTICAL_PATHS = 0x0048_0105,
        OPTICAL_PATH_IDENTIFICATION = 0x0048_0207,
        PLANE_POSITION = 0x0048_021a,
        SHARED_GROUPS = 0x5200_9229,
        PER_FRAME_GROUPS = 0x5200_9230,
    );
    pub const PIXEL_DATA: u32 = 0x7fe0_0010;
    pub const ITEM: u32 = 0xfffe_e000;
    pub const ITEM_END: u32 = 0xfffe_e00d;
    pub const SEQUENCE_END: u32 = 0xfffe_e0dd;
}

pub(super) const IMPLICIT_SYNTAX: &str = "1.2.840.10008.1.2";
/// A sequence, an item or the pixel data of this length runs to a delimiter.
pub(super) const UNDEFINED: u32 = u32::MAX;
const PREAMBLE: u64 = 132;
const MAX_VALUE_BYTES: u32 = 64 << 20;
const MAX_NESTING: u32 = 32;

enum Value {
    Bytes(Vec<u8>),
    Items(Vec<DataSet>),
}

#[derive(Default)]
pub(super) struct DataSet(Vec<(u32, Value)>);

impl DataSet {
    /// Empty if the element is absent.
    pub fn bytes(&self, tag: u32) -> &[u8] {
        match self.0.iter().find(|element| element.0 == tag) {
            Some((_, Value::Bytes(bytes))) => bytes,
            _ => &[],
        }
    }

    pub fn items(&self, tag: u32) -> &[DataSet] {
        match self.0.iter().find(|element| element.0 == tag) {
            Some((_, Value::Items(items))) => items,
            _ => &[],
        }
    }

    pub fn item(&self, tag: u32) -> Option<&DataSet> {
        self.items(tag).first()
    }

    /// Takes a sequence out, so that its memory is freed once it has been read.
    pub fn take_items(&mut self, tag: u32) -> Vec<DataSet> {
        match self.0.extract_if(.., |element| element.0 == tag).next() {
            Some((_, Value::Items(items))) => items,
            _ => Vec::new(),
        }
    }

    pub fn text(&self, tag: u32) -> &str {
        std::str::from_utf8(self.bytes(tag)).unwrap_or_default().trim_matches([' ', '\0'])
    }

    /// One of the numbers of an element that holds them as text.
    pub fn decimal(&self, tag: u32, index: usize) -> Option<f64> {
        self.text(tag).split('\\').nth(index)?.trim().parse().ok()
    }

    /// An element that holds one number in binary.
    pub fn integer(&self, tag: u32) -> Option<u32> {
        match *self.bytes(tag) {
            [a, b] => Some(u16::from_le_bytes([a, b]).into()),
            [a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d])),
            _ => None,
        }
    }
}

pub(super) struct Parsed {
    pub data: DataSet,
    /// Where the pixel data starts, and its length. Parsing may have stopped before it.
    pub pixels: Option<(u64, u32)>,
}

/// Reads the elements of a file that starts like DICOM, up to and including the tag `last`.
pub(super) fn parse(input: &Arc<Input>, last: u32) -> Result<Parsed> {
    let mut parser = Parser { reader: input.reader(PREAMBLE), position: PREAMBLE };
    parser.file(last).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => {
            input.error("truncated: its DICOM elements end before its pixel data")
        }
        _ => input.error(error),
    })
}

struct Parser {
    reader: Reader,
    position: u64,
}

impl Parser {
    fn take<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.position += N as u64;
        self.reader.read_exact(&mut bytes).map(|()| bytes)
    }

    fn tag(&mut self) -> io::Result<u32> {
        Ok(u32::from_le_bytes(self.take()?).rotate_left(16))
    }

    /// Reads the rest of an element's header: its length, and whether what it holds has implicit types.
    fn length(&mut self, tag: u32, is_implicit: bool) -> io::Result<(u32, bool)> {
        if is_implicit || tag >> 16 == 0xfffe {
            return Ok((u32::from_le_bytes(self.take()?), is_implicit));
        }
        let [first, second, low, high] = self.take()?;
        match &[first, second] {
            b"UN" => Ok((u32::from_le_bytes(self.take()?), true)),
            [b'O', _] | b"SQ" | b"SV" | b"UC" | b"UR" | b"UT" | b"UV" => {
                Ok((u32::from_le_bytes(self.take()?), false))
            }
            _ => Ok((u16::from_le_bytes([low, high]).into(), false)),
        }
    }

    fn skip(&mut self, len: u32) -> io::Result<()> {
        self.position += u64::from(len);
        Seek::seek_relative(&mut self.reader, len.into())
    }

    fn file(&mut self, last: u32) -> io::Result<Parsed> {
        let mut data = DataSet::default();
        loop {
            // The file's own group always has explicit types.
            let (tag, syntax) = (self.tag()?, data.text(tag::TRANSFER_SYNTAX));
            if tag >> 16 != 2 && matches!(syntax, "1.2.840.10008.1.2.2" | "1.2.840.10008.1.2.1.99")
            {
                return Err(io::Error::other("big-endian or deflated DICOM cannot be read"));
            }
            let (len, is_implicit) =
                self.length(tag, tag >> 16 != 2 && syntax == IMPLICIT_SYNTAX)?;
            if tag > last || tag == tag::PIXEL_DATA {
                return Ok(Parsed {
                    data,
                    pixels: (tag == tag::PIXEL_DATA).then_some((self.position, len)),
                });
            }
            self.value(tag, len, is_implicit, 0, &mut data)?;
        }
    }

    /// Adds an element to `data` if it is one that is kept, and otherwise passes over it.
    fn value(
        &mut self,
        tag: u32,
        len: u32,
        is_implicit: bool,
        nesting: u32,
        data: &mut DataSet,
    ) -> io::Result<()> {
        let is_new = data.0.iter().all(|element| element.0 != tag);
        if tag::SEQUENCES.contains(&tag) || len == UNDEFINED {
            let items = self.items(tag, len, is_implicit, nesting + 1)?;
            data.0.extend(
                (is_new && tag::SEQUENCES.contains(&tag)).then_some((tag, Value::Items(items))),
            );
        } else if is_new && tag::VALUES.contains(&tag) && len <= MAX_VALUE_BYTES {
            let mut bytes = Vec::new();
            self.position += u64::from(len);
            self.reader.by_ref().take(len.into()).read_to_end(&mut bytes)?;
            data.0.push((tag, Value::Bytes(bytes)));
        } else {
            self.skip(len)?;
        }
        Ok(())
    }

    fn end_of(&self, len: u32) -> u64 {
        if len == UNDEFINED { u64::MAX } else { self.position + u64::from(len) }
    }

    fn items(
        &mut self,
        sequence: u32,
        len: u32,
        is_implicit: bool,
        nesting: u32,
    ) -> io::Result<Vec<DataSet>> {
        let (end, mut items) = (self.end_of(len), Vec::new());
        while self.position < end {
            match (self.tag()?, u32::from_le_bytes(self.take()?)) {
                (tag::SEQUENCE_END, _) => break,
                // The items of an icon's pixel data are bytes.
                (tag::ITEM, len) if len != UNDEFINED && !tag::SEQUENCES.contains(&sequence) => {
                    self.skip(len)?
                }
                (tag::ITEM, len) if nesting <= MAX_NESTING => {
                    items.push(self.item(len, is_implicit, nesting)?)
                }
                _ => return Err(io::Error::other("one of its DICOM sequences is damaged")),
            }
        }
        Ok(items)
    }

    fn item(&mut self, len: u32, is_implicit: bool, nesting: u32) -> io::Result<DataSet> {
        let (end, mut data) = (self.end_of(len), DataSet::default());
        while self.position < end {
            let tag = self.tag()?;
            let (len, holds_implicit) = self.length(tag, is_implicit)?;
            if tag == tag::ITEM_END {
                break;
            }
            self.value(tag, len, holds_implicit, nesting, &mut data)?;
        }
        Ok(data)
    }
}
