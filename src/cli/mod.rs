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
mod serve;
mod timings;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use clap::error::ErrorKind;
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
    /// The most threads that compute at once [default: the cores, within a container's quota]
    #[arg(long, global = true, env = "TF2HLO_THREADS", value_name = "N")]
    threads: Option<usize>,
    /// End an error's message with a line that names its kind, for tests
    #[arg(long, global = true, hide = true)]
    error_kind: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Show a model's signatures, weights and ops, and what is not supported
    Inspect(inspect::Inspect),
    /// Compile a model to a bundle, or print one stage of its compilation
    Compile(compile::Compile),
    /// Run a model or a bundle
    Run(run::Run),
    /// Serve models over gRPC and REST, to the clients of TensorFlow Serving, Triton and KServe
    Serve(Box<serve::Serve>),
    /// Time calls, from host inputs to host outputs
    Bench(bench::Bench),
    /// Compare outputs between devices, precisions or models, and find the first node that differs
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
    /// Print the licences of the third-party code in this program
    Notices,
}

/// An option that takes a list takes the model too if that comes next, as in `--device cpu cuda MODEL`.
/// So where the line does not parse, a list's last item that is a file or folder is tried as the model.
fn parse(arguments: &[OsString]) -> Result<Cli, clap::Error> {
    Cli::try_parse_from(arguments).or_else(|error| {
        let is_option = |at: usize| arguments.get(at).map(|it| it.as_encoded_bytes().starts_with(b"-"));
        let ends_list = |&at: &usize| is_option(at - 1) == Some(false) && is_option(at + 1) != Some(false);
        let model = (1..arguments.len()).filter(ends_list).rfind(|&at| Path::new(&arguments[at]).exists());
        let moved = |at: usize| {
            let line = [&arguments[..at], &arguments[at + 1..], &["--".into(), arguments[at].clone()]];
            Cli::try_parse_from(line.concat())
        };
        // An unknown argument there is a second model.
        let fits = |parsed: &Result<_, clap::Error>| !matches!(parsed, Err(it) if it.kind() == ErrorKind::UnknownArgument);
        model.map(moved).filter(fits).unwrap_or(Err(error))
    })
}

fn print_notices(out: &mut impl Write) -> anyhow::Result<()> {
    let notices = include_bytes!(concat!(env!("OUT_DIR"), "/notices.txt"));
    anyhow::ensure!(
        !notices.is_empty(),
        "this program was built without its notices; build it after scripts/setup"
    );
    Ok(out.write_all(notices)?)
}

/// Runs a command, whose first argument is the program's name, and returns its exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let cli = parse(&Vec::from_iter(arguments)).unwrap_or_else(|error| error.exit());
    report::install(cli.timings);
    let out = &mut io::stdout();
    let bounded = cli.threads.map_or(Ok(()), crate::set_threads).map_err(anyhow::Error::from);
    let outcome = bounded.and_then(|()| match cli.command {
        Command::Inspect(command) => command.run(out),
        Command::Compile(command) => command.run(out),
        Command::Run(command) => command.run(out),
        Command::Serve(command) => command.run(),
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
        Command::Notices => print_notices(out),
    });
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
            let _ = writeln!(io::stderr(), "error: {}", report::spelled(&format!("{error:#}")));
            if let Some(error) = error.downcast_ref::<crate::Error>().filter(|_| cli.error_kind) {
                let _ = writeln!(io::stderr(), "{:?}", error.kind());
            }
            1
        }
    }
}
