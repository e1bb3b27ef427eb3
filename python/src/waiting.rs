//! Long work that Ctrl-C can interrupt. It runs on a thread of its own, while the caller's handles signals.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// How often a waiting thread looks for signals.
pub const INTERVAL: Duration = Duration::from_millis(50);

pub struct Task<T> {
    outcome: Mutex<mpsc::Receiver<PyResult<T>>>,
    is_cancelled: Arc<AtomicBool>,
}

impl<T: Send + 'static> Task<T> {
    /// `work` gets a flag that is set when nobody wants its result any more.
    pub fn start(
        work: impl FnOnce(Arc<AtomicBool>) -> PyResult<T> + Send + 'static,
    ) -> PyResult<Self> {
        let ((sender, outcome), is_cancelled) = (mpsc::channel(), Arc::<AtomicBool>::default());
        let flag = is_cancelled.clone();
        std::thread::Builder::new()
            .name("miptail-call".into())
            .spawn(move || sender.send(work(flag)).is_ok())?;
        Ok(Self { outcome: outcome.into(), is_cancelled })
    }

    /// After a signal it returns at once, even if the work is waiting for a server.
    pub fn wait(self, py: Python) -> PyResult<T> {
        self.poll(py, || Ok(()))?
    }

    /// For work whose effects the caller would see. After a signal, or an exception from `meanwhile`, it waits
    /// for the work to stop, until `patience` has passed or a second signal comes.
    pub fn finish(
        self,
        py: Python,
        patience: Duration,
        meanwhile: impl FnMut() -> PyResult<()>,
    ) -> PyResult<T> {
        self.poll(py, meanwhile).or_else(|error| {
            let started = Instant::now();
            let give_up =
                || if started.elapsed() < patience { Ok(()) } else { Err(error.clone_ref(py)) };
            self.poll(py, give_up).and(Err(error))
        })?
    }

    /// The outer error is the caller's own, and cancels the work.
    fn poll(
        &self,
        py: Python,
        mut meanwhile: impl FnMut() -> PyResult<()>,
    ) -> PyResult<PyResult<T>> {
        loop {
            match py.detach(|| self.outcome.lock().recv_timeout(INTERVAL)) {
                Ok(outcome) => return Ok(outcome),
                Err(RecvTimeoutError::Disconnected) => {
                    return Ok(Err(PyRuntimeError::new_err("miptail has failed within itself")));
                }
                Err(RecvTimeoutError::Timeout) => {
                    let checked = py.check_signals().and_then(|()| meanwhile());
                    checked.inspect_err(|_| self.is_cancelled.store(true, Relaxed))?;
                }
            }
        }
    }
}
