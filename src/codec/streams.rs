//! Codecs that compress a run of bytes: deflate, zstd, LZMA, LZW and PackBits.

use std::io::{self, BufRead, Read};

#[derive(Clone, Copy)]
pub(crate) enum Method {
    /// With zlib's header and checksum.
    Deflate,
    Lzw,
    PackBits,
    #[cfg(feature = "lzma")]
    Xz,
    Zstd,
}

pub(crate) fn unzlib(data: &[u8], out: &mut [u8]) -> Result<usize, String> {
    libdeflater::Decompressor::new().zlib_decompress(data, out).map_err(|error| error.to_string())
}

pub(crate) fn unzstd(data: &[u8], out: &mut [u8]) -> Result<usize, String> {
    zstd::bulk::decompress_to_buffer(data, out).map_err(|error| error.to_string())
}

/// Decompresses `data` as it is read.
pub(crate) fn reader<'a>(
    method: Method,
    mut data: impl BufRead + Send + 'a,
) -> io::Result<Box<dyn Read + Send + 'a>> {
    use weezl::{BitOrder, decode::Decoder};
    Ok(match method {
        Method::Zstd => Box::new(zstd::Decoder::with_buffer(data)?),
        // The limit is in KiB, and is well above the dictionary of the strongest preset.
        #[cfg(feature = "lzma")]
        Method::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(data, false, 256 << 10)),
        Method::PackBits => Box::new(PackBits { data, left: 0, repeated: None }),
        // Before TIFF 6, the bits went the other way.
        Method::Lzw if matches!(data.fill_buf()?, [0, second, ..] if second & 1 == 1) => {
            Box::new(Lzw(data, Decoder::new(BitOrder::Lsb, 8)))
        }
        Method::Lzw => Box::new(Lzw(data, Decoder::with_tiff_size_switch(BitOrder::Msb, 8))),
        Method::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(data)),
    })
}

struct Lzw<R>(R, weezl::decode::Decoder);

impl<R: BufRead> Read for Lzw<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let step = self.1.decode_bytes(self.0.fill_buf()?, out);
            self.0.consume(step.consumed_in);
            match step.status {
                // What follows the last texel need not be sound.
                _ if step.consumed_out == out.len() => return Ok(out.len()),
                Err(error) => return Err(io::Error::other(error)),
                Ok(weezl::LzwStatus::Ok) if step.consumed_out == 0 => {}
                Ok(_) => return Ok(step.consumed_out),
            }
        }
    }
}

struct PackBits<R> {
    data: R,
    /// What is left of the run, and its byte unless it is literal.
    left: usize,
    repeated: Option<u8>,
}

impl<R: Read> Read for PackBits<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.left == 0 {
            let mut byte = || {
                let mut byte = [0];
                self.data.read_exact(&mut byte).map(|()| byte[0])
            };
            (self.left, self.repeated) = match usize::from(byte()?) {
                128 => (0, None),
                count @ ..128 => (count + 1, None),
                count => (257 - count, Some(byte()?)),
            };
        }
        let len = self.left.min(out.len());
        match self.repeated {
            Some(byte) => out[..len].fill(byte),
            None => self.data.read_exact(&mut out[..len])?,
        }
        self.left -= len;
        Ok(len)
    }
}
