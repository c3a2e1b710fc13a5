//! Printing to the process's standard streams.

use std::io::{Write, stderr, stdout};
use std::sync::atomic::{AtomicU64, Ordering};

use super::summary::Summary;
use crate::prelude::*;
use crate::text::column::{Appender, scalar_string};

/// As in TensorFlow, a stream that is closed or full does not fail the call.
fn write(mut stream: impl Write, text: &[u8]) {
    _ = stream.write_all(text).and_then(|()| stream.flush());
}

/// Prints a line with a summary of each input after the first, and gives the first.
pub fn print(attrs: &Attrs) -> Result<Kernel> {
    let (message, limit): (Vec<u8>, _) = (attrs.get("message")?, Summary::limit(attrs)?);
    let (lines, calls) = (u64::try_from(attrs.get::<i64>("first_n")?).unwrap_or(u64::MAX), AtomicU64::new(0));
    kernel(move |inputs| {
        if calls.fetch_add(1, Ordering::Relaxed) < lines {
            let (mut line, mut appender) = (message.clone(), Appender::default());
            let mut out = |part: &[u8]| appender.append(&mut line, part);
            for tensor in inputs.range(1..inputs.0.len())? {
                out(b"[")?;
                Summary::new(tensor, limit)?.write_start(&mut out)?;
                out(b"]")?;
            }
            out(b"\n")?;
            write(stderr(), &line);
        }
        Ok([inputs.tensor(0)?.clone()])
    })
}

/// Prints one string. TensorFlow's log is standard error here, and its lines have no prefix.
pub fn print_text(attrs: &Attrs) -> Result<Kernel> {
    let end: Vec<u8> = attrs.get("end")?;
    let is_stdout = match attrs.get::<String>("output_stream")?.as_str() {
        "stdout" => true,
        "stderr" | "log(info)" | "log(warning)" | "log(error)" => false,
        file if file.starts_with("file://") => {
            return Err(invalid!("it prints to `{file}`, and a model may not write files"));
        }
        other => {
            return Err(invalid!(
                "`output_stream` is `{other}`, expected `stdout`, `stderr` or a level of the log"
            ));
        }
    };
    kernel(move |inputs| {
        let text = [scalar_string(inputs, 0)?, &end].concat();
        if is_stdout {
            write(stdout(), &text)
        } else {
            write(stderr(), &text)
        }
        Ok(Vec::<Tensor>::new())
    })
}
