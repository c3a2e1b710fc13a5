//! The command line. Exit status: 0 done, 1 refused, 2 bad usage, 3 `compare` found a difference.

mod bench;
mod compare;
mod compile;
mod devices;
mod inspect;
mod opt;
mod options;
mod report;
mod run;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{CommandFactory, Parser, Subcommand};

/// Compile TensorFlow models to StableHLO and run them on PJRT devices
#[derive(Parser)]
#[command(name = "tf2hlo", version)]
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
    /// Compare outputs between devices, precisions or models, and find the node where they part
    Compare(compare::Compare),
    /// Run passes on MLIR text
    Opt(opt::Opt),
    /// List the devices that can be used
    Devices(devices::Devices),
    /// Manage PJRT plugins
    #[command(subcommand)]
    Plugin(devices::Plugin),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs a command, whose first argument is the program's name, and returns its exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let cli = Cli::parse_from(arguments);
    report::install(cli.timings);
    let out = &mut io::stdout().lock();
    let outcome = match cli.command {
        Command::Inspect(command) => command.run(out),
        Command::Compile(command) => command.run(out),
        Command::Run(command) => command.run(out),
        Command::Bench(command) => command.run(out),
        Command::Compare(command) => command.run(out),
        Command::Opt(command) => command.run(out),
        Command::Devices(command) => command.run(out),
        Command::Plugin(command) => command.run(out),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tf2hlo", &mut script);
            out.write_all(&script).map_err(Into::into)
        }
    };
    match outcome {
        Ok(()) => 0,
        Err(error) if error.is::<compare::Differs>() => 3,
        // Whoever reads the output, such as `head`, has seen enough.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            0
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            1
        }
    }
}
