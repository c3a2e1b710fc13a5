//! A bundle on a device.

use std::sync::{Arc, Mutex};

use itertools::Itertools;
use tf2hlo_program::{Plan, Signature, choose_signature};
use tf2hlo_tensor::Tensors;

use super::{Bundle, Entry};
use crate::session::lock;
use crate::{Device, Error, Executable, Launcher, Result, Session, Turn};

/// A bundle that is ready to be called, from any number of threads.
pub struct LoadedBundle {
    bundle: Bundle,
    session: Session,
    /// The index of each entry with its executable, those that suit the device best and pad least first.
    executables: Vec<(usize, Slot<Executable>)>,
    /// One for each plan.
    launchers: Vec<Slot<Launcher>>,
    turn: Turn,
}

type Slot<T> = Mutex<Option<Arc<T>>>;

/// What the slot holds, which is made on first use.
fn once<T>(slot: &Slot<T>, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
    let mut slot = lock(slot);
    match &*slot {
        Some(made) => Ok(made.clone()),
        None => Ok(slot.insert(Arc::new(make()?)).clone()),
    }
}

impl LoadedBundle {
    pub(super) fn new(bundle: Bundle, device: &Device) -> Self {
        let executables = (bundle.entries.iter().enumerate())
            .sorted_by_cached_key(|(_, entry)| {
                (
                    entry.machine.distance(&device.machine),
                    entry.program.rows.as_ref().map(|rows| rows.capacity),
                )
            })
            .map(|(index, _)| (index, Mutex::default()))
            .collect();
        let launchers = bundle.plans.iter().map(|_| Mutex::default()).collect();
        Self { bundle, session: Session::new(device), executables, launchers, turn: Turn::default() }
    }

    pub fn bundle(&self) -> &Bundle {
        &self.bundle
    }

    /// The weights and variables on the device.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The signature of this name, or else `serving_default`, or else the only one.
    pub fn signature(&self, name: Option<&str>) -> Result<&Signature> {
        let signatures = &self.bundle.signatures;
        let names = signatures.iter().map(|signature| signature.name.as_str()).collect_vec();
        Ok(&signatures[choose_signature(&names, name)?])
    }

    /// Calls a signature with inputs of a shape that the bundle was compiled for.
    pub fn run(&self, signature: Option<&str>, inputs: &Tensors) -> Result<Tensors> {
        self.run_or(signature, inputs, &|plan, index, inputs| {
            let help =
                "run the bundle with `tf2hlo` or its library, which compile such a cluster when they need to";
            Err(self.not_compiled(&plan.clusters[index].signature.name, inputs, help))
        })
    }

    /// Like [`Self::run`], and `otherwise` launches a plan's cluster if no program takes its inputs.
    #[doc(hidden)]
    pub fn run_or<E: From<Error>>(
        &self,
        signature: Option<&str>,
        inputs: &Tensors,
        otherwise: &dyn Fn(&Plan, usize, &Tensors) -> Result<Tensors, E>,
    ) -> Result<Tensors, E> {
        let signature = self.signature(signature)?;
        let inputs = signature.conform(inputs).map_err(Error::from)?;
        let mut plans = self.bundle.plans.iter().zip(&self.launchers);
        let Some((plan, slot)) = plans.find(|(plan, _)| plan.accepts(&signature.name, &inputs)) else {
            let help = "compile the model again with these inputs' --shape, or with --inputs";
            let outputs = self.turn.share(|| self.call(&signature.name, &inputs))?;
            return Ok(outputs.ok_or_else(|| self.not_compiled(&signature.name, &inputs, help))?);
        };
        let launch =
            |index: usize, inputs: &Tensors| match self.call(&plan.clusters[index].signature.name, inputs)? {
                Some(outputs) => Ok(outputs),
                None => otherwise(plan, index, inputs),
            };
        once(slot, || Launcher::new(plan.clone()))?.run(&self.session, &self.turn, &inputs, &launch)
    }

    fn candidates(&self, signature: &str) -> impl Iterator<Item = (&Entry, &Slot<Executable>)> {
        let all = self.executables.iter().map(|(index, slot)| (&self.bundle.entries[*index], slot));
        all.filter(move |(entry, _)| entry.program.signature == signature)
    }

    /// Calls the program of a signature or a cluster that takes these inputs, if there is one.
    fn call(&self, signature: &str, inputs: &Tensors) -> Result<Option<Tensors>> {
        let found = self.candidates(signature).find(|(entry, _)| entry.program.accepts(inputs));
        found.map(|(entry, slot)| self.session.call(&*once(slot, || self.link(entry))?, inputs)).transpose()
    }

    fn not_compiled(&self, signature: &str, inputs: &Tensors, help: &str) -> Error {
        let given = inputs.iter().map(|(name, x)| format!("{name}: {}", x.ty())).join(", ");
        let expected = self.candidates(signature).map(|(entry, _)| entry.program.describe_inputs());
        Error::Input(format!(
            "the bundle was not compiled for {given}; expected one of:\n  {}\nhelp: {help}",
            expected.unique().join("\n  ")
        ))
    }

    fn link(&self, entry: &Entry) -> Result<Executable> {
        let (device, program) = (self.session.device(), entry.program.clone());
        let code = match entry.machine.misfit(&device.machine) {
            None => device.deserialize(&program, &entry.executable).map_err(|error| error.to_string()),
            Some(why) => Err(why),
        };
        match code {
            Ok(code) => self.session.link(program, code),
            Err(why) => {
                tracing::warn!(
                    "compiling the bundle's StableHLO for {}, since its executable does not fit: {why}",
                    entry.target
                );
                self.session.load(program)
            }
        }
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
            defaulted: vec![],
            checks: vec![],
            rows: None,
            mesh: None,
        };
        let port = |name| vec![Port::new(name, DType::F32, Shape::new(&[-1]))];
        let signature = Signature::new("double", port("x"), port("y"));
        let mut bundle = Bundle::new(vec![signature], vec![]);
        bundle.add(&crate::Backend::on(device, device.target()), program).unwrap();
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
        bundle.entries[0].machine.features.push("no-such-feature".into());
        bundle.entries[0].executable.clear();
        assert_eq!(double(&bundle.load(&device), 4.0), 8.0);
    }
}
