//! Each frame's reports, on their way from the device to the engine. Nothing waits for them.

use std::collections::VecDeque;

use crossbeam_channel::{bounded, unbounded};

use super::device::{Gpu, Mapping};
use crate::Result;
use crate::texture::{Feedback, FrameIndex, Report};

/// This many buffers are kept for later frames.
const SPARE_BUFFERS: usize = 8;

pub(super) struct Sender {
    ended: crossbeam_channel::Sender<(FrameIndex, Mapping)>,
    spare: crossbeam_channel::Receiver<wgpu::Buffer>,
}

pub(super) struct Receiver {
    ended: crossbeam_channel::Receiver<(FrameIndex, Mapping)>,
    spare: crossbeam_channel::Sender<wgpu::Buffer>,
    running: VecDeque<(FrameIndex, Mapping)>,
    arrived: Vec<Feedback>,
    frames_done: FrameIndex,
}

pub(super) fn channel() -> (Sender, Receiver) {
    let ((send_ended, ended), (spare, take_spare)) = (unbounded(), bounded(SPARE_BUFFERS));
    let (running, arrived, frames_done) = Default::default();
    (
        Sender { ended: send_ended, spare: take_spare },
        Receiver { ended, spare, running, arrived, frames_done },
    )
}

impl Sender {
    /// Submits the end of a frame. `feedback` has its count of reports at `start`, and then the reports.
    /// All of it up to them is cleared for the next frame.
    pub fn end_frame(
        &self,
        gpu: &Gpu,
        frame: FrameIndex,
        feedback: &wgpu::Buffer,
        start: u64,
    ) -> Result<wgpu::SubmissionIndex> {
        let size = feedback.size() - start;
        let (mapping, submission) = gpu.checked(|| {
            let spare = self.spare.try_iter().find(|buffer| buffer.size() == size);
            let buffer = spare.unwrap_or_else(|| gpu.readback_buffer(size));
            let mut encoder = gpu.encoder("miptail feedback");
            encoder.copy_buffer_to_buffer(feedback, start, &buffer, 0, size);
            encoder.clear_buffer(feedback, 0, Some(start + 8));
            (
                Mapping::after(&encoder, buffer, wgpu::MapMode::Read),
                gpu.queue.submit([encoder.finish()]),
            )
        })?;
        // Nobody listens once the engine has stopped, and the streamer reports why it did.
        let _ = self.ended.send((frame, mapping));
        Ok(submission)
    }
}

impl Receiver {
    /// Reads the reports that have arrived, and returns the last frame that has ended.
    pub fn poll(&mut self, gpu: &Gpu) -> Result<FrameIndex> {
        self.running.extend(self.ended.try_iter());
        while self.running.front().map_or(Ok(false), |frame| frame.1.is_ready())?
            && let Some((frame, mapping)) = self.running.pop_front()
        {
            let reports = mapping.read(|bytes| {
                let mut words = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
                let count = words.next().unwrap_or(0) as usize;
                words.take(count).map(Report).collect()
            })?;
            gpu.checked(|| mapping.buffer.unmap())?;
            let _ = self.spare.try_send(mapping.buffer);
            // The flags of use are cleared after every frame, whatever period the engine has asked for.
            self.arrived.push(Feedback { frame, period: 1, reports });
            self.frames_done = frame;
        }
        Ok(self.frames_done)
    }

    pub fn take(&mut self) -> Vec<Feedback> {
        std::mem::take(&mut self.arrived)
    }
}
