//! `tf2hlo opt`.

use std::io::Write;
use std::path::{Path, PathBuf};

use crate::io;
use anyhow::{Context, Result, bail};
use clap::Args;
use clap::builder::PossibleValuesParser;
use itertools::Itertools;
use tf2hlo_compiler::{pass_names, run_passes};

const SEPARATOR: &str = "// -----";

#[derive(Args)]
pub struct Opt {
    /// MLIR text; `-` reads standard input
    file: PathBuf,
    /// A pass to run; repeat it for several. With none, the text is only checked and printed
    #[arg(long = "pass", value_name = "NAME", num_args = 1.., value_parser = PossibleValuesParser::new(pass_names()))]
    passes: Vec<String>,
    /// Treat the parts between `// -----` lines as separate files
    #[arg(long)]
    split_input_file: bool,
    /// The file to write; `-` prints the text
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
}

impl Opt {
    pub fn run(self, out: &mut impl Write) -> Result<()> {
        let (name, text) = match self.file.to_str() {
            Some("-") => ("<stdin>".to_owned(), std::io::read_to_string(std::io::stdin())),
            _ => (self.file.display().to_string(), std::fs::read_to_string(&self.file)),
        };
        let text = text.with_context(|| format!("cannot read {name}"))?;
        let parts = if self.split_input_file { split(&text) } else { vec![text] };
        let (printed, errors): (Vec<_>, Vec<_>) =
            parts.iter().map(|part| run_passes(part, &name, &self.passes)).partition_result();
        let printed = printed.join(&format!("\n{SEPARATOR}\n\n"));
        if self.output == Path::new("-") {
            out.write_all(printed.as_bytes())?;
        } else if errors.is_empty() {
            io::replace(&self.output, |file| Ok(file.write_all(printed.as_bytes())?))?;
        }
        if !errors.is_empty() {
            bail!("{}", errors.iter().join("\nerror: "));
        }
        Ok(())
    }
}

/// Each part starts with empty lines for those before it, so that line numbers are the file's.
fn split(text: &str) -> Vec<String> {
    let mut parts = vec![String::new()];
    for (index, line) in text.split_inclusive('\n').enumerate() {
        match parts.last_mut() {
            Some(part) if line.trim() != SEPARATOR => part.push_str(line),
            _ => parts.push("\n".repeat(index + 1)),
        }
    }
    parts
}
