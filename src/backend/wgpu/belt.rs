//! Uploads: a belt of mapped buffers that are filled, copied from, and mapped again.
//!
//! The queue is the host's, and wgpu fails a surface's `configure` if another thread submits meanwhile.
//! So the engine only records uploads. They are submitted when a frame begins, ahead of its passes, and
//! while one of the host's threads is waiting for the streamer. A tile can therefore be published as soon
//! as its upload has been recorded.

use std::collections::VecDeque;
use std::ops::Range;

use parking_lot::{Mutex, MutexGuard};

use super::device::{Gpu, Mapping, writable};
use crate::backend::Staged;
use crate::{Error, Result};

const CHUNK_BYTES: usize = 2 << 20;

/// Pages that lie side by side in a slab, and so take one copy, or else one lot of a page.
pub(super) struct Strip {
    pub slab: wgpu::Texture,
    pub origin: wgpu::Origin3d,
    pub size: wgpu::Extent3d,
    /// What it takes of the belt.
    pub bytes: usize,
    /// The bytes in a row of all the pages together.
    pub pitch: usize,
    pub parts: Vec<Rows>,
}

/// A rectangle of texels on its way into a strip. All but `rows` are in bytes.
pub(super) struct Rows {
    pub bytes: Staged,
    pub start: usize,
    pub pitch: usize,
    /// Where they go.
    pub columns: Range<usize>,
    pub rows: Range<usize>,
}

/// The chunk that is being filled, with the copies from it so far.
struct OpenChunk {
    buffer: wgpu::Buffer,
    encoder: wgpu::CommandEncoder,
    used: usize,
}

#[derive(Default)]
struct State {
    open: Option<OpenChunk>,
    recorded: Vec<wgpu::CommandBuffer>,
    /// The chunks that have been closed, oldest first.
    closed: VecDeque<Mapping>,
    waiting_threads: usize,
    /// Why a submission failed, if there was no caller to tell.
    failure: Option<Error>,
}

pub(super) struct Belt {
    gpu: Gpu,
    most_chunks: usize,
    state: Mutex<State>,
}

impl Belt {
    /// It takes its memory as it needs it, up to `budget`, which has room for a chunk.
    pub fn new(gpu: Gpu, budget: u64) -> Self {
        Self { gpu, most_chunks: budget as usize / CHUNK_BYTES, state: Mutex::default() }
    }

    pub fn bytes(&self) -> u64 {
        (self.most_chunks * CHUNK_BYTES) as u64
    }

    pub fn check(&self) -> Result<()> {
        self.state.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// Records a strip's upload. Returns false if the belt has no room for it yet.
    pub fn record(&self, strip: &Strip) -> Result<bool> {
        let mut state = self.state.lock();
        let result = self.gpu.checked(|| self.record_in(&mut state, strip));
        // A frame that is waiting to begin goes ahead of the next strip.
        MutexGuard::unlock_fair(state);
        result?
    }

    fn record_in(&self, state: &mut State, strip: &Strip) -> Result<bool> {
        let size = strip.bytes;
        if state.open.as_ref().is_some_and(|chunk| chunk.used + size > CHUNK_BYTES) {
            state.close();
            if state.waiting_threads > 0 {
                self.submit_recorded(state);
            }
        }
        if state.open.is_none() {
            state.open = self.next_buffer(state)?.map(|buffer| OpenChunk {
                buffer,
                encoder: self.gpu.encoder("miptail uploads"),
                used: 0,
            });
        }
        let Some(OpenChunk { buffer, encoder, used }) = &mut state.open else { return Ok(false) };
        // What the parts leave of a page is never sampled, so it may hold anything.
        let mut mapped = writable(buffer)?;
        for Rows { bytes, start, pitch, columns, rows } in &strip.parts {
            for (row, from) in rows.clone().zip((**bytes).as_ref()[*start..].chunks(*pitch)) {
                let to = *used + row * strip.pitch;
                mapped
                    .slice(to + columns.start..to + columns.end)
                    .copy_from_slice(&from[..columns.len()]);
            }
        }
        encoder.copy_buffer_to_texture(
            wgpu::TexelCopyBufferInfo {
                buffer,
                layout: wgpu::TexelCopyBufferLayout {
                    offset: *used as u64,
                    bytes_per_row: Some(strip.pitch as u32),
                    rows_per_image: None,
                },
            },
            wgpu::TexelCopyTextureInfo { origin: strip.origin, ..strip.slab.as_image_copy() },
            strip.size,
        );
        *used += size;
        Ok(true)
    }

    fn next_buffer(&self, state: &mut State) -> Result<Option<wgpu::Buffer>> {
        if state.closed.front().map_or(Ok(false), Mapping::is_ready)? {
            return Ok(state.closed.pop_front().map(|mapping| mapping.buffer));
        }
        let can_grow = state.closed.len() < self.most_chunks;
        Ok(can_grow.then(|| self.gpu.mapped_buffer("miptail staging", CHUNK_BYTES as u64)))
    }

    fn submit_recorded(&self, state: &mut State) {
        if !state.recorded.is_empty() {
            self.gpu.queue.submit(state.recorded.drain(..));
        }
    }

    /// Submits every upload so far. It is for the host's threads.
    pub fn submit(&self) -> Result<()> {
        let mut state = self.state.lock();
        if state.open.is_none() && state.recorded.is_empty() {
            return Ok(());
        }
        self.gpu.checked(|| {
            state.close();
            self.submit_recorded(&mut state);
        })
    }

    /// Says that one of the host's threads has begun, or ceased, to wait for the streamer.
    pub fn note_wait(&self, is_waiting: bool) {
        let mut state = self.state.lock();
        if !is_waiting {
            state.waiting_threads -= 1;
            return;
        }
        state.waiting_threads += 1;
        if let Err(error) = self.gpu.checked(|| self.submit_recorded(&mut state)) {
            state.failure = Some(error);
        }
    }
}

impl State {
    fn close(&mut self) {
        let Some(OpenChunk { buffer, encoder, .. }) = self.open.take() else { return };
        buffer.unmap();
        self.closed.push_back(Mapping::after(&encoder, buffer, wgpu::MapMode::Write));
        self.recorded.push(encoder.finish());
    }
}
