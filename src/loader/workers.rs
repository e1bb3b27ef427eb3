//! The threads that run tasks: a fixed number of core threads that share one queue, and spare threads
//! that start when a task needs one of its own and end when they have been idle for a while.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};

use super::job::Scratch;
use super::open_sources::OpenSources;
use super::{Cost, Done, Task};
use crate::{Error, Result};

/// How long dropping the workers waits for those that are inside a source's read.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(2);
const SPARE_IDLE_LIMIT: Duration = Duration::from_secs(5);

/// A task's claim on a core thread. Whichever of the task's end and the thread's replacement comes first
/// takes it, so that the number of core threads stays the same.
#[derive(Clone, Default)]
pub(crate) struct Seat(Arc<AtomicBool>);

impl Seat {
    fn take(&self) -> bool {
        !self.0.swap(true, SeqCst)
    }
}

/// What each thread has a share of.
struct Common {
    finished: Sender<Done>,
    wake: Box<dyn Fn() + Send + Sync>,
    open_sources: OpenSources,
    is_write_only: bool,
}

/// Dropping this tells every thread to end.
struct Senders {
    core: Sender<(Task, Seat)>,
    /// It has no capacity, so a task can be sent only to a thread that is idle.
    spare: Sender<Task>,
    /// Each thread holds a clone.
    is_alive: Sender<()>,
}

pub(crate) struct Workers {
    senders: Option<Senders>,
    core_queue: Receiver<(Task, Seat)>,
    spare_queue: Receiver<Task>,
    done: Receiver<Done>,
    /// It disconnects when the last thread has ended.
    alive: Receiver<()>,
    common: Arc<Common>,
    threads: Vec<JoinHandle<()>>,
}

impl Workers {
    /// Threads call `wake` after each task. If staging memory `is_write_only`, they never read it.
    pub fn new(
        core_threads: usize,
        open_sources: usize,
        is_write_only: bool,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        let ((core, core_queue), (spare, spare_queue)) = (unbounded(), bounded(0));
        let ((finished, done), (is_alive, alive)) = (unbounded(), bounded(0));
        let open_sources = OpenSources::new(open_sources);
        let mut workers = Self {
            senders: Some(Senders { core, spare, is_alive }),
            core_queue,
            spare_queue,
            done,
            alive,
            common: Arc::new(Common {
                finished,
                wake: Box::new(wake),
                open_sources,
                is_write_only,
            }),
            threads: Vec::new(),
        };
        (0..core_threads).try_for_each(|_| workers.spawn_core(None))?;
        Ok(workers)
    }

    fn senders(&self) -> &Senders {
        self.senders.as_ref().expect("the senders are taken only on drop")
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce(&Common) + Send + 'static) -> Result<()> {
        let (common, is_alive) = (self.common.clone(), self.senders().is_alive.clone());
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            work(&common);
            drop((common, is_alive));
        });
        self.threads.retain(|thread| !thread.is_finished());
        self.threads.push(thread.map_err(Error::transient)?);
        Ok(())
    }

    /// The new thread stays only if it gets the seat that it is to take over.
    fn spawn_core(&mut self, taken_over: Option<Seat>) -> Result<()> {
        let queue = self.core_queue.clone();
        self.spawn("miptail-load", move |common| {
            let (mut scratch, mut is_core) =
                (Scratch::default(), taken_over.is_none_or(|seat| seat.take()));
            while is_core && let Ok((task, seat)) = queue.recv() {
                common.run(task, &mut scratch);
                is_core = seat.take();
            }
        })
    }

    /// Queues a task for the core threads, which take them in order.
    pub fn run_on_core(&mut self, task: Task) -> Seat {
        let seat = Seat::default();
        // It cannot fail, since this holds a receiver.
        let _ = self.senders().core.send((task, seat.clone()));
        seat
    }

    /// Starts a core thread in place of the one that is running a task, which ends with that task.
    pub fn replace(&mut self, seat: Seat) -> Result<()> {
        self.spawn_core(Some(seat))
    }

    /// Runs a task at once, on a thread of its own.
    pub fn run_apart(&mut self, task: Task) -> Result<()> {
        let Err(unsent) = self.senders().spare.try_send(task) else { return Ok(()) };
        let (first, queue) = (unsent.into_inner(), self.spare_queue.clone());
        self.spawn("miptail-wait", move |common| {
            let mut scratch = Scratch::default();
            let later = std::iter::from_fn(|| queue.recv_timeout(SPARE_IDLE_LIMIT).ok());
            std::iter::once(first).chain(later).for_each(|task| common.run(task, &mut scratch));
        })
    }

    pub fn take_done(&mut self) -> Option<Done> {
        self.done.try_recv().ok()
    }
}

impl Common {
    fn run(&self, Task { id, pyramid, watch, inputs, job }: Task, scratch: &mut Scratch) {
        let (mut cost, mut result) = (None, None);
        if !watch.is_cancelled() {
            let (started, cpu_started) = (Instant::now(), ThreadTime::try_now());
            self.open_sources.begin(&pyramid);
            let run = || job.run((&pyramid, &watch, inputs), scratch, self.is_write_only);
            // Sources' panics are caught where they are called. This is for the crate's own.
            let outcome = catch_unwind(AssertUnwindSafe(run));
            result = Some(
                outcome.unwrap_or_else(|_| Err(Error::other("a worker panicked, which is a bug"))),
            );
            self.open_sources.end(&pyramid);
            let wall = started.elapsed().saturating_sub(watch.time_queued());
            let cpu = cpu_started.and_then(|started| started.try_elapsed()).unwrap_or(wall);
            cost = Some(scratch.preemption.discount(Cost { cpu, wall }));
        } else {
            drop(job);
        }
        let result = result.unwrap_or_else(|| Err(Error::other("the read was cancelled")));
        // Nobody listens once the workers have been dropped.
        let _ = self.finished.send(Done { id, cost, result });
        (self.wake)();
        // Only now, since it may be the last share of a source whose destructor is slow.
        drop(pyramid);
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.senders = None;
        self.core_queue.try_iter().for_each(drop);
        // A thread that is stuck in a source is left behind. It owns its buffer, which so stays alive.
        if self.alive.recv_timeout(SHUTDOWN_LIMIT) == Err(RecvTimeoutError::Disconnected) {
            self.threads.drain(..).for_each(|thread| drop(thread.join()));
        }
    }
}
