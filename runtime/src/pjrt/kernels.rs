//! Offering `tf2hlo-kernels` to the CPU plugin, through PJRT's FFI extension.
//!
//! The structs are those of `pjrt_c_api_ffi_extension.h` and of `xla/ffi/api/c_api.h` at version 0.2.

use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::LazyLock;

use once_map::OnceMap;
use tf2hlo_kernels::{Elements, Operand, Routine, TARGET};

use super::ffi::Handle;
use super::{Plugin, slice};

const FFI_VERSION: [c_int; 2] = [0, 2];
const PJRT_FFI_EXTENSION: c_int = 5;
const METADATA_EXTENSION: c_int = 1;
const STAGE_EXECUTE: c_int = 3;
const ATTRIBUTE_ARRAY: c_int = 1;
const S32: c_int = 4;
const S64: c_int = 5;
const U32: c_int = 8;
const F32: c_int = 11;
const F64: c_int = 12;
const INVALID_ARGUMENT: c_int = 3;

/// In tests of padding, what a kernel skips holds NaN, which the next kernel then meets.
static TESTS_PADDING: LazyLock<bool> =
    LazyLock::new(|| std::env::var("TF2HLO_TEST_PADDING").is_ok_and(|mode| !mode.contains("clean")));

/// How an extension of either interface starts.
#[repr(C)]
struct Extension {
    struct_size: usize,
    kind: c_int,
    next: *const Extension,
}

#[repr(C)]
struct FfiExtension {
    base: Extension,
    others: [Handle; 2],
    register_handler: Option<unsafe extern "C" fn(*mut RegisterHandler) -> Handle>,
}

#[repr(C)]
struct RegisterHandler {
    struct_size: usize,
    target_name: *const u8,
    target_name_size: usize,
    handler: unsafe extern "C" fn(*const CallFrame) -> Handle,
    platform_name: *const u8,
    platform_name_size: usize,
    traits: c_int,
}

/// How each of XLA's structs starts.
#[repr(C)]
struct Header {
    struct_size: usize,
    extension_start: *const Extension,
}

#[repr(C)]
struct Version {
    header: Header,
    numbers: [c_int; 2],
}

#[repr(C)]
struct MetadataExtension {
    base: Extension,
    metadata: *mut Metadata,
}

#[repr(C)]
struct Metadata {
    struct_size: usize,
    api_version: Version,
    traits: u32,
}

#[repr(C)]
struct Api {
    header: Header,
    api_version: Version,
    internal_api: Handle,
    create_error: unsafe extern "C" fn(*mut CreateError) -> Handle,
}

#[repr(C)]
struct CreateError {
    header: Header,
    message: *const c_char,
    code: c_int,
}

#[repr(C)]
struct CallFrame {
    header: Header,
    api: *const Api,
    context: Handle,
    stage: c_int,
    arguments: Buffers,
    results: Buffers,
    attributes: Attributes,
}

#[repr(C)]
struct Buffers {
    header: Header,
    size: i64,
    kinds: *const c_int,
    buffers: *const *const Buffer,
}

#[repr(C)]
struct Buffer {
    header: Header,
    dtype: c_int,
    data: *mut f32,
    rank: i64,
    dims: *const i64,
}

#[repr(C)]
struct Attributes {
    header: Header,
    size: i64,
    kinds: *const c_int,
    names: Handle,
    values: *const *const Array,
}

#[repr(C)]
struct Array {
    dtype: c_int,
    size: usize,
    data: *const i64,
}

/// Whether the plugin's programs can call the kernels. The first call for a plugin registers them.
pub fn offer(plugin: Plugin) -> bool {
    static ANSWERS: LazyLock<OnceMap<usize, bool>> = LazyLock::new(OnceMap::new);
    // SAFETY: the plugin's list of extensions lives as long as the process.
    ANSWERS.insert_cloned(plugin.id(), |_| unsafe { register(plugin, plugin.extensions().cast()) }.is_some())
}

/// # Safety
/// `start` is null or the head of a list of extensions.
unsafe fn find(start: *const Extension, kind: c_int) -> Option<*const Extension> {
    let present = |extension: *const Extension| (!extension.is_null()).then_some(extension);
    std::iter::successors(present(start), |&extension| present(unsafe { (*extension).next }))
        .find(|&extension| unsafe { (*extension).kind } == kind)
}

/// # Safety
/// `extensions` is the head of this plugin's list.
unsafe fn register(plugin: Plugin, extensions: *const Extension) -> Option<()> {
    let platform = "Host";
    let mut request = RegisterHandler {
        struct_size: size_of::<RegisterHandler>(),
        target_name: TARGET.as_ptr(),
        target_name_size: TARGET.len(),
        handler,
        platform_name: platform.as_ptr(),
        platform_name_size: platform.len(),
        traits: 0,
    };
    // SAFETY: the extension is large enough to have the function, and the names outlive the call.
    unsafe {
        let extension = find(extensions, PJRT_FFI_EXTENSION)
            .filter(|&extension| (*extension).struct_size >= size_of::<FfiExtension>())?;
        let error = (*extension.cast::<FfiExtension>()).register_handler?(&mut request);
        let outcome = plugin.check(error, "PJRT_FFI_Register_Handler");
        outcome.inspect_err(|error| tracing::warn!("running without the CPU kernels: {error}")).ok()
    }
}

/// # Safety
/// `frame` is a call frame of XLA's.
unsafe extern "C" fn handler(frame: *const CallFrame) -> Handle {
    // SAFETY: XLA keeps all that the frame points at alive during the call.
    unsafe {
        // On registration, XLA asks which version the handler was written for.
        if let Some(extension) = find((*frame).header.extension_start, METADATA_EXTENSION) {
            let metadata = (*extension.cast::<MetadataExtension>()).metadata;
            (*metadata).api_version = Version { header: header::<Version>(), numbers: FFI_VERSION };
            (*metadata).traits = 0;
            return null_mut();
        }
        let frame = &*frame;
        let outcome = catch_unwind(AssertUnwindSafe(|| execute(frame)));
        let Err(why) = outcome.unwrap_or_else(|_| Err("it panicked".into())) else { return null_mut() };
        let message = CString::new(format!("{TARGET}: {why}")).unwrap_or_default();
        let mut error = CreateError {
            header: header::<CreateError>(),
            message: message.as_ptr(),
            code: INVALID_ARGUMENT,
        };
        ((*frame.api).create_error)(&mut error)
    }
}

fn header<T>() -> Header {
    Header { struct_size: size_of::<T>(), extension_start: std::ptr::null() }
}

/// # Safety
/// The frame is live, and its result overlaps no argument, as XLA promises without an alias.
unsafe fn execute(frame: &CallFrame) -> Result<(), String> {
    unsafe {
        let Attributes { size, kinds, values, .. } = frame.attributes;
        let buffers = |list: &Buffers| slice(list.buffers.cast::<&Buffer>(), list.size as usize);
        let has_code = slice(kinds, size as usize) == [ATTRIBUTE_ARRAY] && (**values).dtype == S64;
        let (STAGE_EXECUTE, true, &[result]) = (frame.stage, has_code, buffers(&frame.results)) else {
            return Err("expected one result, and one array of i64".into());
        };
        let (code, arguments) = (slice((**values).data, (**values).size), buffers(&frame.arguments));
        let outcome = match Routine::decode(code) {
            Some(routine) => call_routine(routine, arguments, result),
            None => call_kernel(code, arguments, result),
        };
        outcome.unwrap_or_else(|| Err("an array is empty, has over 4 axes, or has the wrong type".into()))
    }
}

/// # Safety
/// The buffers are those of a live frame.
unsafe fn call_kernel(code: &[i64], arguments: &[&Buffer], result: &Buffer) -> Option<Result<(), String>> {
    unsafe {
        let (arguments, sizes) = match arguments {
            [rest @ .., last] if last.dtype == S32 && last.rank == 1 => {
                (rest, slice(last.data.cast::<i32>(), *last.dims as usize))
            }
            all => (all, &[][..]),
        };
        // Narrow weights are words of u32.
        let operand = |buffer: &&Buffer| {
            let (dims, count) = shape(buffer).filter(|_| [F32, U32].contains(&buffer.dtype))?;
            Some(Operand { dims, data: slice(buffer.data, count) })
        };
        let operands: Vec<_> = arguments.iter().map(operand).collect::<Option<_>>()?;
        let (dims, count) = shape(result).filter(|_| result.dtype == F32)?;
        let result = std::slice::from_raw_parts_mut(result.data, count);
        // Padding that is skipped should take no memory.
        if sizes.is_empty() {
            tf2hlo_tensor::memory::prefer_huge_pages(result);
        } else if *TESTS_PADDING {
            result.fill(f32::NAN);
        }
        Some(tf2hlo_kernels::execute(code, &operands, sizes, dims, result))
    }
}

/// # Safety
/// The buffers are those of a live frame.
unsafe fn call_routine(
    routine: Routine,
    arguments: &[&Buffer],
    result: &Buffer,
) -> Option<Result<(), String>> {
    unsafe {
        let width = match result.dtype {
            F32 | S32 => 4,
            F64 => 8,
            _ => return None,
        };
        let result = std::slice::from_raw_parts_mut(result.data.cast::<u8>(), shape(result)?.1 * width);
        if let Routine::Tick(part) = routine {
            crate::profile::tick(part);
            result.fill(0);
            return Some(Ok(()));
        }
        let array = |buffer: &&Buffer| {
            let ((dims, count), data) = (shape(buffer)?, buffer.data);
            Some((
                dims,
                match buffer.dtype {
                    F32 => Elements::F32(slice(data, count)),
                    F64 => Elements::F64(slice(data.cast(), count)),
                    S32 => Elements::I32(slice(data.cast(), count)),
                    S64 => Elements::I64(slice(data.cast(), count)),
                    _ => return None,
                },
            ))
        };
        Some(routine.run(&arguments.iter().map(array).collect::<Option<Vec<_>>>()?, result))
    }
}

/// The sizes, with ones in front to make four, and the number of elements, which is not zero.
///
/// # Safety
/// The buffer is live.
unsafe fn shape(buffer: &Buffer) -> Option<([usize; 4], usize)> {
    let (given, mut dims) = (unsafe { slice(buffer.dims, buffer.rank as usize) }, [1; 4]);
    for (size, &given) in dims[4_usize.checked_sub(given.len())?..].iter_mut().zip(given) {
        *size = given as usize;
    }
    Some((dims, dims.iter().product())).filter(|&(_, count)| count > 0)
}
