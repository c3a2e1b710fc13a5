//! The `tf2hlo` program.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: tf2hlo::Allocator = tf2hlo::Allocator;

fn main() -> ExitCode {
    // XLA's plugins otherwise log notices that are meant for their own developers.
    let log_level = "TF_CPP_MIN_LOG_LEVEL";
    if std::env::var_os(log_level).is_none() {
        // SAFETY: there is no other thread yet.
        #[allow(unsafe_code)]
        unsafe {
            std::env::set_var(log_level, "2");
        }
    }
    let status = tf2hlo::cli::main(std::env::args_os());
    tf2hlo_runtime::wait_for_compiles();
    status.into()
}
