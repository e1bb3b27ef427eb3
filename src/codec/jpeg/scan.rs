//! Takes the markers and the stuffed bytes out of a scan, so that only its Huffman codes are left.

use super::Frame;
use super::header::END_OF_IMAGE;

const FIRST_RESTART: u8 = 0xd0;

pub(crate) struct Scan {
    /// Where each restart interval ends, in bytes. There is at least one, and none is empty.
    pub ends: Vec<usize>,
}

/// Copies the codes of a scan to `out`. Returns `None` if they do not fit, or if its markers are wrong.
pub(crate) fn unstuff(frame: &Frame, mut stuffed: &[u8], out: &mut [u8]) -> Option<Scan> {
    let intervals = frame.mcus().iter().product::<usize>().div_ceil(frame.interval as usize);
    let (mut ends, mut len) = (Vec::new(), 0);
    loop {
        let run = memchr::memchr(0xff, stuffed)?;
        let (codes, marker) = stuffed.split_off(..run + 2)?.split_at(run + 1);
        // A zero says that the 0xff before it is data.
        let codes = if marker[0] == 0 { codes } else { &codes[..run] };
        out.get_mut(len..len + codes.len())?.copy_from_slice(codes);
        len += codes.len();
        if marker[0] == 0 {
            continue;
        }
        let is_last = ends.len() + 1 == intervals;
        let expected = if is_last { END_OF_IMAGE } else { FIRST_RESTART + (ends.len() % 8) as u8 };
        if marker[0] != expected || len == ends.last().copied().unwrap_or(0) {
            return None;
        }
        ends.push(len);
        if is_last {
            return Some(Scan { ends });
        }
    }
}
