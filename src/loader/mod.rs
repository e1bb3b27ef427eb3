//! The threads that read and decode, and the [`Scheduler`] that decides what they do next. They never
//! call a GPU API.

mod job;
mod open_sources;
mod pace;
mod scheduler;
mod staging;
mod workers;

#[cfg(test)]
pub(crate) use job::pieces;
pub(crate) use job::{Buffer, Content, Done, Job, LoadJob, Output, Task};
pub(crate) use open_sources::OpenSources;
pub(crate) use pace::Cost;
pub(crate) use scheduler::{Limits, Place, Room, Scheduler, TaskId, Turn, Verdict, Work};
pub(crate) use staging::StagingPool;
pub(crate) use workers::{Seat, Workers};
