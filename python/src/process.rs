//! What belongs to one process.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// A value that a forked child neither uses nor drops. The child has none of the parent's threads, which may
/// have held its locks.
pub struct OfProcess<T> {
    value: Option<T>,
    process: u32,
}

impl<T> OfProcess<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: std::process::id() }
    }

    pub fn get(&self) -> PyResult<&T> {
        let own = self.value.as_ref().filter(|_| self.process == std::process::id());
        own.ok_or_else(|| {
            PyRuntimeError::new_err("this was made before a fork, and cannot be used after it")
        })
    }
}

impl<T> Drop for OfProcess<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.value.take());
        }
    }
}
