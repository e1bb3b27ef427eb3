//! The native half of the Python package. It takes arguments that `miptail/*.py` has already put in order,
//! and does the work without the GIL.

mod baking;
mod device;
mod dlpack;
mod errors;
mod options;
mod process;
mod reader;
mod streamer;
mod waiting;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        baking::{bake, encode_png},
        device::release_device_memory,
        dlpack::DeviceArray,
        reader::Reader,
        streamer::Streamer,
    };

    #[pymodule_export]
    const HEADER: &str = miptail::HEADER;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
