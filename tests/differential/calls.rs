//! For `sizes.py`: `calls MODEL FETCH...` loads a model once, and calls it for each line that it reads.
//!
//! A line names a folder with `inputs.npz`. The outputs go to `actual.npz` there, and the answer is a
//! line of JSON: `null`, or the error's kind and message.

use std::path::Path;

use anyhow::{Context, Result};
use tf2hlo::{Device, Model, Selection, io};

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (path, mut selection) =
        (arguments.next().context("usage: calls MODEL FETCH...")?, Selection::default());
    selection.fetches = arguments.collect();
    let model = Model::open_with(path, &selection)?.load(&Device::open("cpu")?);
    for line in std::io::stdin().lines() {
        let folder = Path::new(&line?).to_owned();
        let failure = match model.run(None, &io::read(folder.join("inputs.npz"))?) {
            Ok(outputs) => io::write(folder.join("actual.npz"), &outputs).map(|()| None)?,
            Err(error) => Some([format!("{:?}", error.kind()), error.to_string()]),
        };
        println!("{}", serde_json::json!(failure));
    }
    Ok(())
}
