//! A bundle on a device.

use tf2hlo_program::Signature;
use tf2hlo_tensor::Tensors;

use super::Bundle;
use crate::instance::NoCompiler;
use crate::{Device, Instance, Result, Session};

/// A bundle that is ready to be called, from any number of threads.
pub struct LoadedBundle {
    bundle: Bundle,
    instance: Instance<NoCompiler>,
}

impl LoadedBundle {
    pub(super) fn new(bundle: Bundle, device: &Device) -> Self {
        Self { instance: Instance::of_bundle(NoCompiler, device, &bundle), bundle }
    }

    pub fn bundle(&self) -> &Bundle {
        &self.bundle
    }

    /// The weights and variables on the device. [`Self::state`], [`Self::set_state`] and
    /// [`Self::set_seed`] are the documented way to them.
    pub fn session(&self) -> &Session {
        self.instance.session()
    }

    /// The signature of this name, or else `serving_default`, or else the only one.
    pub fn signature(&self, name: Option<&str>) -> Result<&Signature> {
        Ok(self.bundle.signature(name)?)
    }

    /// Calls a signature with inputs of a shape that the bundle was compiled for. If the call fails,
    /// the variables stay as they were.
    pub fn run(&self, signature: Option<&str>, inputs: &Tensors) -> Result<Tensors> {
        self.instance.run(self.signature(signature)?, inputs)
    }

    /// Loads and runs all that a call with these inputs needs, without changing any variable.
    pub fn warm_up(&self, signature: Option<&str>, inputs: &Tensors) -> Result<()> {
        self.instance.warm_up(self.signature(signature)?, inputs)
    }

    /// The variables that calls have used or that were set. The rest have their saved values.
    pub fn state(&self) -> Result<Tensors> {
        self.session().state()
    }

    /// Sets variables that signatures write, as [`Self::state`] gave them.
    pub fn set_state(&self, state: &Tensors) -> Result<()> {
        self.instance.set_state(state)
    }

    /// Makes the random ops that have no seed of their own repeatable.
    pub fn set_seed(&self, seed: u64) {
        self.session().set_seed(seed);
    }
}

#[cfg(test)]
mod tests {
    use tf2hlo_program::{Argument, Input, Outcome, Port, Program};
    use tf2hlo_tensor::{DType, Shape, Tensor, TensorType};

    use super::*;

    fn doubler(device: &Device) -> Bundle {
        let ty = TensorType::new(DType::F32, [2]);
        let program = Program {
            signature: "double".into(),
            stablehlo: "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
                %y = stablehlo.add %x, %x : tensor<2xf32>
                return %y : tensor<2xf32>
            }"
            .into(),
            inputs: vec![Input { name: "x".into(), ty: ty.clone(), fixed: None }],
            arguments: vec![Argument::Input { name: "x".into() }],
            results: vec![(Outcome::Output("y".into()), ty)],
            ..Program::default()
        };
        let port = |name| vec![Port::new(name, DType::F32, Shape::new(&[-1]))];
        let signature = Signature::new("double", port("x"), port("y"));
        let mut bundle = Bundle::new(vec![signature], vec![]);
        bundle.add(crate::Backend::on(device, device.target()).compile(program).unwrap());
        bundle
    }

    fn double(model: &LoadedBundle, x: f32) -> f32 {
        let inputs = [("x".to_owned(), Tensor::new(&[2], &[x, 0.0]).unwrap())].into();
        model.run(None, &inputs).unwrap()["y"].values::<f32>().unwrap()[0]
    }

    #[test]
    fn threads_share_a_bundle_on_another_device() {
        let model = doubler(&Device::open("cpu").unwrap()).load(&Device::open("cpu:1").unwrap());
        std::thread::scope(|scope| {
            for thread in 0..4_u8 {
                let (model, x) = (&model, f32::from(thread));
                scope.spawn(move || (0..200).for_each(|_| assert_eq!(double(model, x), 2.0 * x)));
            }
        });
    }

    #[test]
    fn code_for_another_processor_is_compiled_anew() {
        let device = Device::open("cpu").unwrap();
        let mut bundle = doubler(&device);
        let code = bundle.entries[0].code.as_mut().unwrap();
        code.machine.features.push("no-such-feature".into());
        code.executable.clear();
        assert_eq!(double(&bundle.load(&device), 4.0), 8.0);
    }
}
