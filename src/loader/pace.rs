//! Tells sources that keep a core busy from those that mostly wait, by what their tasks have cost.

use std::time::Duration;

/// Some systems count a thread's time in ticks of 10 ms or more, so less than this proves nothing.
const EVIDENCE: Duration = Duration::from_millis(40);
/// Older tasks count for half whenever the sum passes this.
const MEMORY: Duration = Duration::from_millis(400);
/// Tasks shorter than this hold up nobody, whatever they spend the time on.
const NEGLIGIBLE: Duration = Duration::from_millis(2);
/// A source waits if it uses a core for less than one part in this many of its time.
const WAITING_RATIO: u32 = 4;

/// What one task took.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    /// The time for which it ran on a core.
    pub cpu: Duration,
    /// The time from its start to its end, less any that it spent waiting for other tasks or for a core.
    pub wall: Duration,
}

/// How long a thread has been ready to run while others had the cores. On a busy machine, that would
/// otherwise make a source that computes look like one that waits. Only Linux tells.
#[derive(Default)]
pub(super) struct Preemption(Duration);

impl Preemption {
    /// Takes this thread's time in the run queue since the last call out of a task's cost. A task that
    /// cannot be mistaken is left as it is, since asking costs as much as a short one.
    pub fn discount(&mut self, cost: Cost) -> Cost {
        if !cfg!(target_os = "linux") || cost.wall < NEGLIGIBLE {
            return cost;
        }
        let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        let nanoseconds = statistics.split(' ').nth(1).and_then(|field| field.parse().ok());
        let total = nanoseconds.map_or(self.0, Duration::from_nanos);
        let queued = total.saturating_sub(std::mem::replace(&mut self.0, total));
        Cost { wall: cost.wall.saturating_sub(queued).max(cost.cpu), ..cost }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Habit {
    Unknown,
    Computes,
    Waits,
}

/// The sum of recent costs.
#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    total: Cost,
    tasks: f64,
}

impl Pace {
    pub fn add(&mut self, cost: Cost) {
        if self.total.wall > MEMORY {
            self.total = Cost { cpu: self.total.cpu / 2, wall: self.total.wall / 2 };
            self.tasks /= 2.0;
        }
        self.total = Cost { cpu: self.total.cpu + cost.cpu, wall: self.total.wall + cost.wall };
        self.tasks += 1.0;
    }

    pub fn mean(&self) -> Cost {
        let mean = |total: Duration| total.div_f64(self.tasks.max(1.0));
        Cost { cpu: mean(self.total.cpu), wall: mean(self.total.wall) }
    }

    pub fn habit(&self) -> Habit {
        if self.tasks > 0.0 && self.mean().wall < NEGLIGIBLE {
            Habit::Computes
        } else if self.total.wall < EVIDENCE {
            Habit::Unknown
        } else if self.total.wall > WAITING_RATIO * self.total.cpu {
            Habit::Waits
        } else {
            Habit::Computes
        }
    }
}
