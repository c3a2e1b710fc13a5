//! The examples in the two crates' documentation, which are compiled and not run.

fn library() -> Result<(), tf2hlo::Error> {
    use tf2hlo::{Device, Model, io};

    let model = Model::open("saved_model")?.load(&Device::open("cpu")?);
    let outputs = model.run(None, &io::read("inputs.npz")?)?;
    Ok::<(), tf2hlo::Error>(())
}

fn runtime() -> Result<(), tf2hlo_runtime::Error> {
    use tf2hlo_runtime::{Bundle, Device, io};

    let model = Bundle::open("model.hlopkg")?.load(&Device::open("cpu")?);
    let outputs = model.run(None, &io::read("inputs.npz")?)?;
    Ok::<(), tf2hlo_runtime::Error>(())
}
