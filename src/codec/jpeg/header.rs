//! A JPEG stream's markers, up to the start of its one scan.

use bytemuck::{Pod, Zeroable};

use super::huffman::Table;
use crate::codec::JpegColor;

const BASELINE_FRAME: u8 = 0xc0;
const EXTENDED_FRAME: u8 = 0xc1;
const HUFFMAN_TABLES: u8 = 0xc4;
const START_OF_IMAGE: u8 = 0xd8;
pub(super) const END_OF_IMAGE: u8 = 0xd9;
const START_OF_SCAN: u8 = 0xda;
const QUANTIZATION_TABLES: u8 = 0xdb;
const RESTART_INTERVAL: u8 = 0xdd;
const COMMENT: u8 = 0xfe;

/// All that the headers say. `Frame` in `kernels/jpeg.cu` has the same layout.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Frame {
    pub width: u32,
    pub height: u32,
    /// 1 or 3.
    pub(super) components: u32,
    pub(super) is_ycbcr: u32,
    /// The blocks of the first component across and down an MCU. The others have one each.
    pub(super) sampling: [u32; 2],
    /// The MCUs between restart markers, or all of them if there are no such markers.
    pub(super) interval: u32,
    /// For each component, its DC and its AC table among `huffman`.
    pub(super) tables: [[u32; 2]; 3],
    _padding: [u32; 3],
    /// For each component, in zigzag order.
    pub(super) quantization: [[u16; 64]; 3],
    /// Two for DC, and then two for AC.
    pub(super) huffman: [Table; 4],
}

impl Frame {
    pub fn is_grey(&self) -> bool {
        self.components == 1
    }

    /// Across and down.
    pub(super) fn mcus(&self) -> [usize; 2] {
        let sides = [self.width, self.height];
        [0, 1].map(|axis| sides[axis].div_ceil(8 * self.sampling[axis]) as usize)
    }

    pub fn blocks(&self) -> usize {
        let ([across, down], [wide, tall]) = (self.mcus(), self.sampling);
        across * down * (wide * tall + self.components - 1) as usize
    }

    /// The components' planes lie one after another, each padded to whole MCUs.
    pub fn planes_bytes(&self) -> usize {
        64 * self.blocks()
    }

    /// Where a component's plane starts, and the bytes in each of its rows.
    pub(super) fn plane(&self, component: usize) -> (usize, usize) {
        let ([across, down], [wide, tall]) = (self.mcus(), self.sampling.map(|n| n as usize));
        match component {
            0 => (0, 8 * across * wide),
            _ => (64 * across * down * (wide * tall + component - 1), 8 * across),
        }
    }
}

/// Parses tiles' headers, and remembers the last, since a file's tiles usually all have the same.
#[derive(Default)]
pub(crate) struct Headers {
    last: Option<Box<Parsed>>,
}

struct Parsed {
    shared_tables: Vec<u8>,
    header: Vec<u8>,
    color: JpegColor,
    frame: Frame,
}

impl Headers {
    /// Whether a tile has the same headers as the last one that was parsed.
    pub fn repeats(&self, data: &[u8], shared_tables: &[u8], color: JpegColor) -> bool {
        self.last.as_ref().is_some_and(|last| {
            data.starts_with(&last.header)
                && last.shared_tables == shared_tables
                && last.color == color
        })
    }

    /// Returns a tile's frame and the bytes that follow its headers, unless it is of a kind to decline.
    pub fn parse<'a>(
        &mut self,
        data: &'a [u8],
        shared_tables: &[u8],
        color: JpegColor,
    ) -> Option<(&Frame, &'a [u8])> {
        if !self.repeats(data, shared_tables, color) {
            let mut markers = Markers::default();
            if shared_tables.len() > 4 {
                markers.read_until(END_OF_IMAGE, shared_tables)?;
                // Only tables are shared.
                (markers.frame, markers.interval) = (&[], 0);
            }
            let mut rest = markers.read_until(START_OF_SCAN, data)?;
            let frame = markers.frame(take_segment(&mut rest)?, color)?;
            let (shared_tables, header) =
                (shared_tables.into(), data[..data.len() - rest.len()].into());
            self.last = Some(Box::new(Parsed { shared_tables, header, color, frame }));
        }
        self.last.as_ref().map(|last| (&last.frame, &data[last.header.len()..]))
    }
}

/// The segments that have been read so far.
#[derive(Default)]
struct Markers<'a> {
    frame: &'a [u8],
    interval: u32,
    quantization: [Option<&'a [u8; 64]>; 4],
    huffman: [Option<(&'a [u8; 16], &'a [u8])>; 4],
}

fn take_segment<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u16::from_be_bytes(*bytes.first_chunk()?);
    bytes.split_off(..len.into())?.get(2..)
}

impl<'a> Markers<'a> {
    /// Reads a stream from its start, and returns what follows the marker `last`.
    fn read_until(&mut self, last: u8, stream: &'a [u8]) -> Option<&'a [u8]> {
        let mut rest = stream.strip_prefix(&[0xff, START_OF_IMAGE])?;
        loop {
            let &[0xff, marker] = rest.split_off(..2)? else { return None };
            if marker == last {
                return Some(rest);
            }
            let segment = take_segment(&mut rest)?;
            match marker {
                BASELINE_FRAME | EXTENDED_FRAME if self.frame.is_empty() => self.frame = segment,
                HUFFMAN_TABLES => self.read_huffman(segment)?,
                QUANTIZATION_TABLES => self.read_quantization(segment)?,
                RESTART_INTERVAL => {
                    self.interval = u16::from_be_bytes(segment.try_into().ok()?).into()
                }
                0xe0..=0xef | COMMENT => {}
                _ => return None,
            }
        }
    }

    fn read_huffman(&mut self, mut segment: &'a [u8]) -> Option<()> {
        while let Some(&name) = segment.split_off_first() {
            let index = [0x00, 0x01, 0x10, 0x11].iter().position(|&known| known == name)?;
            let counts: &[u8; 16] = segment.split_off(..16)?.try_into().ok()?;
            let len = counts.iter().map(|&count| usize::from(count)).sum();
            self.huffman[index] = Some((counts, segment.split_off(..len)?));
        }
        Some(())
    }

    /// Tables of 16-bit values have names past 3, and so are declined.
    fn read_quantization(&mut self, mut segment: &'a [u8]) -> Option<()> {
        while let Some(&name) = segment.split_off_first() {
            *self.quantization.get_mut(usize::from(name))? =
                segment.split_off(..64)?.try_into().ok();
        }
        Some(())
    }

    /// Puts the frame together, given the segment that starts its scan.
    fn frame(&self, scan: &[u8], color: JpegColor) -> Option<Frame> {
        let [8, h0, h1, w0, w1, count @ (1 | 3), components @ ..] = self.frame else { return None };
        let [in_scan, selectors @ .., 0, 63, 0] = scan else { return None };
        let ((components, []), (selectors, [])) = (components.as_chunks(), selectors.as_chunks())
        else {
            return None;
        };
        if [components.len(), selectors.len(), (*in_scan).into()] != [usize::from(*count); 3] {
            return None;
        }
        let mut frame = Frame {
            width: u16::from_be_bytes([*w0, *w1]).into(),
            height: u16::from_be_bytes([*h0, *h1]).into(),
            components: (*count).into(),
            sampling: sampling(components)?,
            ..Frame::zeroed()
        };
        let is_subsampled = frame.sampling != [1, 1];
        // libjpeg does not interpolate the chroma of so narrow a picture.
        if frame.height == 0 || frame.width <= if is_subsampled { 4 } else { 0 } {
            return None;
        }
        frame.is_ycbcr = (color == JpegColor::YCbCr || is_subsampled).into();
        let mcus = frame.mcus().iter().product::<usize>() as u32;
        frame.interval = if self.interval == 0 { mcus } else { self.interval };

        for (index, (&[id, _, table], &[scanned, pair])) in
            components.iter().zip(selectors).enumerate()
        {
            if id != scanned || pair & 0xee != 0 {
                return None;
            }
            frame.quantization[index] =
                self.quantization.get(usize::from(table))?.as_ref()?.map(u16::from);
            frame.tables[index] = [pair >> 4, 2 + (pair & 1)].map(u32::from);
        }
        let used = frame.tables;
        for index in (0..4).filter(|index| used[..components.len()].as_flattened().contains(index))
        {
            let (counts, bytes) = self.huffman[index as usize]?;
            frame.huffman[index as usize] = Table::new(counts, bytes, index < 2)?;
        }
        Some(frame)
    }
}

/// The first component's sampling, if the picture is grey, 4:4:4, 4:2:2 or 4:2:0.
fn sampling(components: &[[u8; 3]]) -> Option<[u32; 2]> {
    match components {
        [_] | [[_, 0x11, _], [_, 0x11, _], [_, 0x11, _]] => Some([1, 1]),
        [[_, 0x21, _], [_, 0x11, _], [_, 0x11, _]] => Some([2, 1]),
        [[_, 0x22, _], [_, 0x11, _], [_, 0x11, _]] => Some([2, 2]),
        _ => None,
    }
}
