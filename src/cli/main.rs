//! The command line. Exit status: 0 done, 1 refused, 2 bad usage.

mod bench;
mod compile;
mod devices;
mod inspect;
mod opt;
mod options;
mod report;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Compile TensorFlow models to StableHLO and run them on PJRT devices
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print how long each stage took
    #[arg(long, global = true)]
    timings: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Show a model's signatures, weights and ops, and what is not supported
    Inspect(inspect::Inspect),
    /// Compile a model to a bundle, or print one stage of its compilation
    Compile(compile::Compile),
    /// Run a model or a bundle
    Run(run::Run),
    /// Time calls, from host inputs to host outputs
    Bench(bench::Bench),
    /// Run passes on MLIR text
    Opt(opt::Opt),
    /// List the devices that can be used
    Devices(devices::Devices),
    /// Manage PJRT plugins
    #[command(subcommand)]
    Plugin(devices::Plugin),
}

fn main() -> ExitCode {
    // XLA's plugins otherwise log what is merely informative.
    let log_level = "TF_CPP_MIN_LOG_LEVEL";
    if std::env::var_os(log_level).is_none() {
        // SAFETY: there is no other thread yet.
        #[allow(unsafe_code)]
        unsafe {
            std::env::set_var(log_level, "1");
        }
    }
    let cli = Cli::parse();
    report::install(cli.timings);
    let out = &mut io::stdout().lock();
    let outcome = match cli.command {
        Command::Inspect(command) => command.run(out),
        Command::Compile(command) => command.run(out),
        Command::Run(command) => command.run(out),
        Command::Bench(command) => command.run(out),
        Command::Opt(command) => command.run(out),
        Command::Devices(command) => command.run(out),
        Command::Plugin(command) => command.run(out),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the output, such as `head`, has seen enough.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
