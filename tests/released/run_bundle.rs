use tf2hlo_runtime::{Bundle, Device, io};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [bundle, inputs] = arguments.as_slice() else {
        return Err("usage: run_bundle MODEL.hlopkg INPUTS".into());
    };
    let model = Bundle::open(bundle)?.load(&Device::open("cpu")?);
    for (name, tensor) in model.run(None, &io::read(inputs)?)? {
        println!("{name}: {tensor}");
    }
    Ok(())
}
