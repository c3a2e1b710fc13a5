//! Adding to the environment of a process whose other threads may be reading it.
//!
//! libtpu and the xla crate take some settings from nowhere else. `setenv`, and so Rust's `set_var`,
//! may free the list of variables while C code on another thread is in `getenv`. Here a new list is
//! put in place with one atomic store, and the old one is neither changed nor freed, so a reader
//! sees one of the two, whole.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_char};
use std::sync::atomic::{AtomicPtr, Ordering};

use parking_lot::Mutex;

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// Gives a variable this value, unless it has it already. Each change leaks one list of pointers.
pub fn publish(name: &str, value: impl AsRef<OsStr>) {
    static WRITER: Mutex<()> = Mutex::new(());
    let (_writer, value, prefix) = (WRITER.lock(), value.as_ref(), format!("{name}="));
    if std::env::var_os(name).is_some_and(|old| old == value) {
        return;
    }
    let entry = CString::new([prefix.as_bytes(), value.as_encoded_bytes()].concat());
    let mut list = vec![entry.expect("our settings, and the values of variables, hold no NUL").into_raw()];
    // SAFETY: `environ` is null or a list of C strings that ends in null. Whoever else changes it
    // calls `setenv` or `set_var`, and must already make sure that no thread reads it meanwhile.
    unsafe {
        let shared = AtomicPtr::from_ptr(&raw mut environ);
        let mut next = shared.load(Ordering::Acquire);
        while let Some(&entry) = next.as_ref().filter(|entry| !entry.is_null()) {
            if !CStr::from_ptr(entry).to_bytes().starts_with(prefix.as_bytes()) {
                list.push(entry);
            }
            next = next.add(1);
        }
        list.push(std::ptr::null_mut());
        shared.store(list.leak().as_mut_ptr(), Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    unsafe extern "C" {
        fn getenv(name: *const c_char) -> *const c_char;
    }

    #[test]
    fn c_code_reads_on_while_variables_are_added_and_replaced() {
        let path = std::env::var_os("PATH").unwrap();
        std::thread::scope(|scope| {
            let writer =
                scope.spawn(|| (0..300).for_each(|n| publish(&format!("TEST_{}", n % 200), n.to_string())));
            while !writer.is_finished() {
                // SAFETY: nothing calls `setenv`, and the variable is set.
                let found = unsafe { CStr::from_ptr(getenv(c"PATH".as_ptr())) };
                assert_eq!(found.to_bytes(), path.as_encoded_bytes());
            }
        });
        let values = std::env::vars().filter(|(name, _)| name == "TEST_7").map(|(_, value)| value);
        assert_eq!(values.collect::<Vec<_>>(), ["207"]);
    }
}
