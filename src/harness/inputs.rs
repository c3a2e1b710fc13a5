//! Seeded inputs that suit a model, and batches of given ones.

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use itertools::Itertools;
use tf2hlo_compiler::Domain;
use tf2hlo_tensor::Scalar;

use super::example;
use crate::{DType, Model, Port, Shape, Signature, Tensor, TensorType, Tensors};

const WORDS: [&str; 12] =
    ["the", "a", "good", "bad", "film", "is", "not", "very", "Model", "and", "café", "2024"];
/// Each string takes far more memory than its type says.
const MAX_STRINGS: usize = 1 << 22;

/// How to make inputs.
#[derive(Clone, Copy)]
pub struct Recipe<'a> {
    pub shapes: &'a [(String, Shape)],
    /// The size of each first axis that is not fixed, if the user chose one.
    pub batch: Option<i64>,
    /// What an unknown size becomes otherwise, on the first axis and on the others.
    pub sizes: [i64; 2],
    pub seed: u64,
}

impl Recipe<'_> {
    pub fn make(&self, model: &Model, signature: &Signature) -> Result<Tensors> {
        let given: Vec<_> = self
            .shapes
            .iter()
            .map(|(name, shape)| signature.input(name).map(|port| (port, shape)))
            .try_collect()?;
        let programs = model.bundle().into_iter().flat_map(|bundle| bundle.programs());
        let compiled =
            programs.filter(|it| it.program.signature == signature.name).map(|it| &it.program.inputs).next();
        let (mut inputs, mut types) = (Tensors::new(), Vec::new());
        for port in &signature.inputs {
            let given = given.iter().find(|(named, _)| *named == port).map(|(_, shape)| *shape);
            let shape = match (given, compiled.into_iter().flatten().find(|input| input.name == port.name)) {
                (Some(shape), _) => shape.clone(),
                (None, Some(input)) if input.fixed.is_some() => {
                    inputs.extend(input.fixed.clone().map(|value| (port.name.clone(), value)));
                    continue;
                }
                (None, Some(input)) => Shape::new(&input.ty.dims),
                (None, None) if !model.needs(&signature.name, port) => continue,
                (None, None) => port.shape.clone(),
            };
            let size = |(axis, &size): (usize, &i64)| if size < 0 { self.sizes[axis.min(1)] } else { size };
            let mut dims =
                shape.dims().unwrap_or(&[Shape::DYNAMIC]).iter().enumerate().map(size).collect_vec();
            if let (Some(batch), Some(first)) = (self.batch.filter(|_| has_batch(port)), dims.first_mut()) {
                *first = batch;
            }
            port.check_shape(&dims)?;
            types.push((port.name.clone(), TensorType::new(port.dtype, dims)));
        }
        let domains =
            model.source("").ok().map(|model| model.domains(&signature.name, &types)).transpose()?;
        let (mut rng, mut notes) = (Rng::with_seed(self.seed), Vec::new());
        for (name, ty) in types {
            let domain = match &domains {
                Some(domains) => domains.iter().find(|(known, _)| *known == name).map(|(_, domain)| domain),
                // A bundle does not tell which integers are indices.
                None => Some(&Domain::Index(1)).filter(|_| ty.dtype.is_integer()),
            };
            let (tensor, note) =
                draw(&name, &ty, domain, &mut rng).with_context(|| format!("input `{name}`"))?;
            notes.push(format!("\n  {name}: {ty}, {note}"));
            inputs.insert(name, tensor);
        }
        if !notes.is_empty() {
            tracing::warn!("no --inputs, so these were drawn with seed {}:{}", self.seed, notes.concat());
        }
        Ok(inputs)
    }
}

/// A tensor, and what it holds in words.
fn draw(name: &str, ty: &TensorType, domain: Option<&Domain>, rng: &mut Rng) -> Result<(Tensor, String)> {
    let count = ty.count()?;
    ensure!(
        ty.dtype != DType::String || count <= MAX_STRINGS,
        "{ty} is over the limit of {MAX_STRINGS} strings"
    );
    let numbers =
        |next: &mut dyn FnMut() -> Scalar| Tensor::from_scalars(ty.clone(), (0..count).map(|_| next()));
    let strings = |next: &mut dyn FnMut() -> Vec<u8>| {
        Tensor::from_strings(&ty.dims, (0..count).map(|_| next()).collect())
    };
    let mut below = |bound: i64| {
        // A float holds only so many whole numbers, and a larger one could round up to the bound.
        let exact = if ty.dtype.size() == 2 { 255 } else { 1 << 24 };
        let most = ty.dtype.integer_range().map_or(exact, |(_, most)| most).min((bound - 1).into());
        anyhow::Ok((numbers(&mut || rng.i128(0..=most).into())?, format!("whole numbers from 0 to {most}")))
    };
    let (tensor, note) = match (domain, ty.dtype) {
        (Some(Domain::Keys(keys)), dtype)
            if keys.count() > 0 && (dtype == DType::String) != keys.strings().is_empty() =>
        {
            let (values, mut pick) = (keys.scalars().collect_vec(), || rng.usize(..keys.count()));
            let tensor = match dtype {
                DType::String => strings(&mut || keys.strings()[pick()].clone()),
                _ => numbers(&mut || values[pick()]),
            };
            (tensor, "keys of its table")
        }
        (Some(Domain::Example(features)), DType::String) => {
            let values = features.iter().map(|feature| feature.count).fold(0, usize::saturating_add);
            ensure!(values.saturating_mul(count) <= 64 * MAX_STRINGS, "its examples would be too large");
            (
                strings(&mut || example::draw(features, &WORDS, rng)),
                "examples with the features that are parsed",
            )
        }
        (Some(Domain::Numeral), DType::String) => {
            (strings(&mut || rng.u8(..100).to_string().into()), "numerals")
        }
        (_, DType::String) => {
            let mut sentence =
                || (0..rng.usize(1..8)).map(|_| WORDS[rng.usize(..WORDS.len())]).join(" ").into();
            (strings(&mut sentence), "a few words each")
        }
        // A row that is masked out whole has no meaningful answer.
        (None, _) if name.to_lowercase().contains("mask") => (numbers(&mut || 1.into()), "ones"),
        (Some(&Domain::Index(bound)), _) => return below(bound),
        (_, DType::U8) => return below(256),
        (_, dtype) if dtype.is_integer() && ty.dims.is_empty() => (numbers(&mut || 1.into()), "one"),
        (_, dtype) if dtype.is_integer() || dtype == DType::Bool => return below(2),
        (_, dtype) if dtype.is_complex() => {
            let mut next = || {
                let mut value = Scalar::Float(rng.f64()).to_complex();
                value.im = rng.f64();
                value.into()
            };
            (numbers(&mut next), "both parts from 0 to 1")
        }
        _ => (numbers(&mut || rng.f64().into()), "from 0 to 1"),
    };
    Ok((tensor?, note.to_owned()))
}

/// Whether the caller chooses the size of the first axis.
fn has_batch(port: &Port) -> bool {
    port.shape.dims().is_none_or(|dims| dims.first() == Some(&Shape::DYNAMIC))
}

/// The size of the first axis of the inputs that have a batch.
pub fn batch_size(signature: &Signature, inputs: &Tensors) -> Option<i64> {
    let batched = signature.inputs.iter().filter(|port| has_batch(port));
    batched.filter_map(|port| inputs.get(&port.name)?.dims().first().copied()).all_equal_value().ok()
}

pub fn check_batch(signature: &Signature) -> Result<()> {
    if !signature.inputs.iter().any(has_batch) {
        bail!(
            "--batch needs an input whose first size is not fixed, and there are: {}",
            signature.inputs.iter().join(", ")
        );
    }
    Ok(())
}

/// Repeats or drops rows, to make a batch of this size.
pub fn rebatch(signature: &Signature, inputs: &Tensors, batch: i64) -> Result<Tensors> {
    let mut inputs = inputs.clone();
    for (name, tensor) in &mut inputs {
        let (true, [rows, rest @ ..]) = (has_batch(signature.input(name)?), tensor.dims()) else { continue };
        ensure!(*rows > 0, "input `{name}` has no rows to repeat");
        let ty = TensorType::new(tensor.dtype(), [&[batch], rest].concat());
        *tensor = match ty.count()? {
            count if ty.dtype == DType::String => {
                ensure!(count <= MAX_STRINGS, "{ty} is over the limit of {MAX_STRINGS} strings");
                Tensor::from_strings(
                    &ty.dims,
                    tensor.strings().iter().cycle().take(count).cloned().collect(),
                )?
            }
            count => Tensor::from_scalars(ty, tensor.scalars().cycle().take(count))?,
        };
    }
    Ok(inputs)
}
