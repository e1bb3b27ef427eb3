//! DLPack, through which tensors pass to and from PyTorch, CuPy and JAX with no copy.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::sync::Arc;

use miptail::SampleType;
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule, PyTuple};

use crate::device::{Buffer, Device};
use crate::waiting::Task;

/// The name of a capsule whose tensor nobody has taken.
const UNCLAIMED: &CStr = c"dltensor";
/// DLPack's number for a CUDA device.
const CUDA: i32 = 2;

/// `DLManagedTensor`, with its `DLTensor` spelled out.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    data_type: DataType,
    sides: *const i64,
    strides: *const i64,
    byte_offset: u64,
    _context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Tensor)>,
}

#[derive(PartialEq)]
#[repr(C)]
struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

/// The shape and type of a tensor that is packed row by row.
pub struct Shape {
    pub sides: Vec<i64>,
    pub sample_type: SampleType,
}

impl Shape {
    pub fn bytes(&self) -> Option<u64> {
        let times = |bytes: i64, &side| bytes.checked_mul(side);
        self.sides.iter().try_fold(self.sample_type.bytes() as i64, times)?.try_into().ok()
    }

    fn strides(&self) -> Vec<i64> {
        let after = |axis: usize| {
            self.sides[axis + 1..].iter().fold(1, |all: i64, &side| all.saturating_mul(side))
        };
        (0..self.sides.len()).map(after).collect()
    }

    fn data_type(&self) -> DataType {
        use SampleType::*;
        let code = match self.sample_type {
            I8 | I16 | I32 | I64 => 0,
            F16 | F32 | F64 => 2,
            _ => 1,
        };
        DataType { code, bits: 8 * self.sample_type.bytes() as u8, lanes: 1 }
    }
}

/// A batch in a GPU's memory. `torch.from_dlpack` and `cupy.from_dlpack` take it with no copy.
///
/// It is complete, so it can be used on any stream.
#[pyclass(frozen, module = "miptail")]
pub struct DeviceArray {
    contents: Arc<Contents>,
    /// How many of its regions the GPU decoded. The host decoded the others.
    #[pyo3(get)]
    decoded_on_gpu: u64,
}

struct Contents {
    buffer: Buffer,
    shape: Shape,
    strides: Vec<i64>,
}

/// A tensor that has been lent, and all that it points to.
#[repr(C)]
struct Lent {
    tensor: Tensor,
    _contents: Arc<Contents>,
}

unsafe extern "C" fn take_back(tensor: *mut Tensor) {
    // SAFETY: this is only ever the deleter of the first field of a boxed `Lent`, and is called once.
    drop(unsafe { Box::from_raw(tensor.cast::<Lent>()) });
}

unsafe extern "C" fn drop_capsule(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule. Whoever takes its tensor renames it, and calls the deleter later.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNCLAIMED.as_ptr()) == 1 {
            take_back(ffi::PyCapsule_GetPointer(capsule, UNCLAIMED.as_ptr()).cast());
        }
    }
}

impl DeviceArray {
    pub fn new(buffer: Buffer, shape: Shape, decoded_on_gpu: u64) -> Self {
        Self {
            contents: Arc::new(Contents { buffer, strides: shape.strides(), shape }),
            decoded_on_gpu,
        }
    }
}

#[pymethods]
impl DeviceArray {
    /// The number of regions, their height and width, and their bands if they have several.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.contents.shape.sides)
    }

    /// The type of its samples.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, numpy::PyArrayDescr>> {
        numpy::PyArrayDescr::new(py, self.contents.shape.sample_type.to_string())
    }

    fn __repr__(&self) -> String {
        let (Shape { sides, sample_type }, (_, ordinal)) =
            (&self.contents.shape, self.__dlpack_device__());
        format!("<miptail.DeviceArray {sides:?} of {sample_type}, on cuda:{ordinal}>")
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        (CUDA, self.contents.buffer.device().ordinal() as i32)
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // No stream has anything to wait for, and consumers of every version take the first version's tensor.
        let _ = (stream, max_version);
        if copy == Some(true) || dl_device.is_some_and(|device| device != self.__dlpack_device__())
        {
            return Err(PyBufferError::new_err(
                "it makes no copies: take it on its own device, and copy that",
            ));
        }
        let Contents { buffer, shape, strides } = &*self.contents;
        let tensor = Tensor {
            data: buffer.address() as *mut c_void,
            device: self.__dlpack_device__().into(),
            rank: shape.sides.len() as i32,
            data_type: shape.data_type(),
            sides: shape.sides.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
            _context: std::ptr::null_mut(),
            deleter: Some(take_back),
        };
        let lent =
            NonNull::from(Box::leak(Box::new(Lent { tensor, _contents: self.contents.clone() })));
        // SAFETY: the pointer is to a tensor, which lives until its deleter is called.
        unsafe {
            PyCapsule::new_with_pointer_and_destructor(
                py,
                lent.cast(),
                UNCLAIMED,
                Some(drop_capsule),
            )
        }
    }
}

/// The memory of another library's tensor, which lasts as long as this does.
pub struct Borrowed {
    _capsule: Py<PyCapsule>,
    address: u64,
}

impl Borrowed {
    /// Fails unless the tensor has this shape. Its library has the device's stream wait for the current one.
    pub fn new(out: &Bound<PyAny>, shape: &Shape) -> PyResult<(&'static Device, Self)> {
        if out.is_instance_of::<DeviceArray>() {
            return Err(PyTypeError::new_err(
                "a DeviceArray does not know the stream that uses it: give `out` the tensor that was made of it",
            ));
        }
        let (py, (kind, ordinal)) =
            (out.py(), out.call_method0("__dlpack_device__")?.extract::<(i32, usize)>()?);
        if kind != CUDA {
            return Err(PyValueError::new_err("`out` must be in a GPU's memory"));
        }
        let device = Task::start(move |_| Device::open(ordinal))?.wait(py)?;
        let arguments = [("stream", device.stream.cu_stream() as usize)].into_py_dict(py)?;
        let capsule =
            out.call_method("__dlpack__", (), Some(&arguments))?.cast_into::<PyCapsule>()?;
        // SAFETY: a capsule of this name holds a tensor, with `rank` sides, and as many strides or none.
        let (tensor, sides, strides) = unsafe {
            let tensor = capsule.pointer_checked(Some(UNCLAIMED))?.cast::<Tensor>().as_ref();
            let each = |first: *const i64| {
                (!first.is_null()).then(|| std::slice::from_raw_parts(first, tensor.rank as usize))
            };
            (tensor, each(tensor.sides), each(tensor.strides))
        };
        // The stride of an axis with one element means nothing.
        let is_packed = strides.is_none_or(|strides| {
            shape.sides.contains(&0)
                || shape
                    .sides
                    .iter()
                    .zip(shape.strides())
                    .zip(strides)
                    .all(|((&side, own), &given)| side == 1 || own == given)
        });
        if sides != Some(&shape.sides) || tensor.data_type != shape.data_type() || !is_packed {
            let Shape { sides, sample_type } = shape;
            return Err(PyValueError::new_err(format!(
                "`out` must be contiguous, of {sample_type}, with the shape {sides:?}"
            )));
        }
        Ok((
            device,
            Self { address: tensor.data as u64 + tensor.byte_offset, _capsule: capsule.unbind() },
        ))
    }

    pub fn address(&self) -> u64 {
        self.address
    }
}
