//! Tensors on their way in and out.

use std::ffi::{CStr, CString, c_char, c_void};

use ::tf2hlo_tensor::proto::{dtype_of, number_of};
use ::tf2hlo_tensor::{DType, Tensor, TensorType, Tensors};

use crate::error::{Result, tf2hlo_error};
use crate::{array, c_text, optional_text};

/// The type of a tensor's elements. The numbers are those of TensorFlow's DataType.
pub type tf2hlo_dtype = i32;
pub const TF2HLO_F32: tf2hlo_dtype = 1;
pub const TF2HLO_F64: tf2hlo_dtype = 2;
pub const TF2HLO_I32: tf2hlo_dtype = 3;
pub const TF2HLO_U8: tf2hlo_dtype = 4;
pub const TF2HLO_I16: tf2hlo_dtype = 5;
pub const TF2HLO_I8: tf2hlo_dtype = 6;
/// Each element is a tf2hlo_string.
pub const TF2HLO_STRING: tf2hlo_dtype = 7;
pub const TF2HLO_C64: tf2hlo_dtype = 8;
pub const TF2HLO_I64: tf2hlo_dtype = 9;
/// Each element is a byte that is 0 or 1.
pub const TF2HLO_BOOL: tf2hlo_dtype = 10;
pub const TF2HLO_BF16: tf2hlo_dtype = 14;
pub const TF2HLO_U16: tf2hlo_dtype = 17;
pub const TF2HLO_C128: tf2hlo_dtype = 18;
pub const TF2HLO_F16: tf2hlo_dtype = 19;
pub const TF2HLO_U32: tf2hlo_dtype = 22;
pub const TF2HLO_U64: tf2hlo_dtype = 23;

/// Any bytes, with no zero byte to end them.
#[repr(C)]
pub struct tf2hlo_string {
    pub data: *const c_char,
    pub size: usize,
}

/// A named array in row-major order. It owns nothing.
#[repr(C)]
pub struct tf2hlo_tensor {
    /// NULL stands for a signature's only input.
    pub name: *const c_char,
    pub dtype: tf2hlo_dtype,
    /// The number of `dims`.
    pub rank: usize,
    pub dims: *const i64,
    pub data: *const c_void,
    /// The bytes at `data`, which must be just those of all the elements.
    pub size: usize,
}

/// Outputs or state. It owns all that its tensors point at, and may outlive its model.
pub struct tf2hlo_tensors {
    views: Vec<tf2hlo_tensor>,
    /// What the views point at, all of which is on the heap.
    _owned: Vec<(CString, Tensor, Vec<tf2hlo_string>)>,
}

/// Copies the caller's tensors, since a model may keep an input after the call.
pub unsafe fn read(start: *const tf2hlo_tensor, count: usize) -> Result<Tensors> {
    let mut tensors = Tensors::new();
    for view in unsafe { array(start, count, "tensors") }? {
        let name = unsafe { optional_text(view.name, "name") }?.unwrap_or_default();
        if tensors.insert(name.to_owned(), unsafe { view.copy(name) }?).is_some() {
            return Err(tf2hlo_error::input(format!("`{name}` is given twice")));
        }
    }
    Ok(tensors)
}

impl tf2hlo_tensor {
    unsafe fn copy(&self, name: &str) -> Result<Tensor> {
        let wrong = |why: &dyn std::fmt::Display| tf2hlo_error::input(format!("tensor `{name}`: {why}"));
        let dtype =
            dtype_of(self.dtype).ok_or_else(|| wrong(&format!("{} is not a tf2hlo_dtype", self.dtype)))?;
        let ty = TensorType::new(dtype, unsafe { array(self.dims, self.rank, "dims") }?);
        let count = ty.count().map_err(|why| wrong(&why))?;
        let size = count * if dtype == DType::String { size_of::<tf2hlo_string>() } else { dtype.size() };
        if size != self.size {
            return Err(wrong(&format!("{ty} takes {size} bytes, but `size` is {}", self.size)));
        }
        let bytes = |data: *const c_void, size| unsafe { array(data.cast::<u8>(), size, "data") };
        let tensor = if dtype == DType::String {
            let strings = unsafe { array(self.data.cast::<tf2hlo_string>(), count, "data") }?.iter();
            Tensor::from_strings(
                &ty.dims,
                strings.map(|it| Ok(bytes(it.data.cast(), it.size)?.to_vec())).collect::<Result<_>>()?,
            )
        } else {
            Tensor::from_foreign_bytes(ty, bytes(self.data, size)?)
        };
        tensor.map_err(|why| wrong(&why))
    }
}

impl tf2hlo_tensors {
    pub fn new(tensors: Tensors) -> Result<Self> {
        let own = |(name, tensor): (String, Tensor)| {
            // A slice of another tensor need not be aligned, and C expects that.
            let is_aligned = tensor.bytes().as_ptr().addr().is_multiple_of(tensor.dtype().size().max(1));
            let tensor = if is_aligned { Ok(tensor) } else { tensor.copied() };
            let tensor = tensor.map_err(tf2hlo_runtime::Error::from)?;
            let strings = tensor
                .strings()
                .iter()
                .map(|it| tf2hlo_string { data: it.as_ptr().cast(), size: it.len() })
                .collect();
            Ok((c_text(&name), tensor, strings))
        };
        let owned: Vec<(_, _, Vec<_>)> = tensors.into_iter().map(own).collect::<Result<_>>()?;
        let view = |(name, tensor, strings): &(CString, Tensor, Vec<tf2hlo_string>)| {
            let (data, size) = match tensor.dtype() {
                DType::String => (strings.as_ptr().cast(), size_of_val(&strings[..])),
                _ => (tensor.bytes().as_ptr().cast(), tensor.bytes().len()),
            };
            let dims = tensor.dims();
            tf2hlo_tensor {
                name: name.as_ptr(),
                dtype: number_of(tensor.dtype()),
                rank: dims.len(),
                dims: dims.as_ptr(),
                data,
                size,
            }
        };
        Ok(Self { views: owned.iter().map(view).collect(), _owned: owned })
    }
}

unsafe fn views<'a>(tensors: *const tf2hlo_tensors) -> &'a [tf2hlo_tensor] {
    unsafe { tensors.as_ref() }.map_or(&[], |tensors| &tensors.views)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_tensors_count(tensors: *const tf2hlo_tensors) -> usize {
    unsafe { views(tensors) }.len()
}

/// An array of all the tensors, which can be passed on as inputs or as state.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_tensors_items(tensors: *const tf2hlo_tensors) -> *const tf2hlo_tensor {
    unsafe { views(tensors) }.first().map_or(std::ptr::null(), |_| unsafe { views(tensors) }.as_ptr())
}

/// The tensor of this name, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_tensors_find(
    tensors: *const tf2hlo_tensors,
    name: *const c_char,
) -> *const tf2hlo_tensor {
    let is_named = |view: &&tf2hlo_tensor| {
        !name.is_null() && unsafe { CStr::from_ptr(view.name) == CStr::from_ptr(name) }
    };
    unsafe { views(tensors) }.iter().find(is_named).map_or(std::ptr::null(), std::ptr::from_ref)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tf2hlo_tensors_free(tensors: *mut tf2hlo_tensors) {
    unsafe { crate::free(tensors) }
}
