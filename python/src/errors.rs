//! From the library's errors to the exceptions that Python programs expect.

use miptail::Error;
use pyo3::exceptions::{
    PyConnectionError, PyFileNotFoundError, PyMemoryError, PyNotImplementedError, PyOSError,
    PyPermissionError, PyTimeoutError, PyValueError,
};
use pyo3::prelude::*;

pyo3::import_exception!(miptail._errors, FileError);
pyo3::import_exception!(miptail._errors, GpuError);

pub fn exception(error: Error) -> PyErr {
    classified(&error, error.to_string())
}

fn classified(error: &Error, text: String) -> PyErr {
    match error {
        Error::Io { path, cause, .. } => match cause.raw_os_error().filter(|_| cfg!(unix)) {
            // Python chooses the subclass by the number.
            Some(number) => PyOSError::new_err((
                number,
                cause.to_string().replace(&format!(" (os error {number})"), ""),
                path.clone().into_os_string(),
            )),
            None => std::io::Error::new(cause.kind(), text).into(),
        },
        Error::File { is_transient: true, .. } => PyConnectionError::new_err(text),
        Error::File { status: Some(404 | 410), .. } => PyFileNotFoundError::new_err(text),
        Error::File { status: Some(401 | 403), .. } => PyPermissionError::new_err(text),
        Error::File { .. } => FileError::new_err(text),
        Error::Invalid(_) | Error::UnknownTexture(_) => PyValueError::new_err(text),
        Error::Unsupported(_) => PyNotImplementedError::new_err(text),
        Error::NoGpu(_) | Error::Driver { .. } => GpuError::new_err(text),
        Error::Budget { .. } => PyMemoryError::new_err(text),
        Error::TimedOut(_) => PyTimeoutError::new_err(text),
        Error::Load { cause, .. } => classified(cause, text),
        _ => PyOSError::new_err(text),
    }
}

/// Zeros, or `MemoryError` where Rust would end the process.
pub fn zeroed<T: bytemuck::Zeroable>(len: u64) -> PyResult<Vec<T>> {
    let zeros = usize::try_from(len).ok().and_then(|len| bytemuck::try_zeroed_vec(len).ok());
    zeros.ok_or_else(|| PyMemoryError::new_err(format!("there is no memory for {len} values")))
}
