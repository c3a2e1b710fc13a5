//! Fixed weights, packed for the kernels.

use rustc_hash::FxHashMap;
use tf2hlo_kernels::{Format, Matrix, Method, PANEL, transform_weights};
use tf2hlo_tensor::{DType, Tensor, TensorType};

use super::epilogue::per_column;
use crate::builder::{Builder, Value};
use crate::error::Result;
use crate::ir;
use crate::ir::hlo::{Elementwise, Hlo};

/// Weights whose elements, in order, are a matrix or its transpose.
#[derive(Clone, Copy)]
pub struct Weights<'c> {
    pub value: Value<'c>,
    pub taps: i64,
    pub columns: i64,
    pub transposed: bool,
}

/// Ops that share weights share their packed form too.
#[derive(Default)]
pub struct Cache<'c>(FxHashMap<Key<'c>, Vec<Value<'c>>>);

/// The weights, their taps and columns, whether they are transposed, the side of Winograd's tiles, and the format.
type Key<'c> = (ir::Value<'c>, [i64; 2], bool, usize, Format);

impl<'c> Cache<'c> {
    pub fn has_narrow(&self) -> bool {
        self.0.keys().any(|key| key.4 != Format::F32)
    }

    /// Like [`Self::get`], with the format that they have. Weights with NaN or infinity stay in f32.
    pub fn get_in(
        &mut self,
        format: Format,
        weights: Weights<'c>,
        method: Method,
    ) -> Result<Option<(Format, Vec<Value<'c>>)>> {
        let key = (weights.value.raw(), [weights.taps, weights.columns], weights.transposed, 0, format);
        if format != Format::F32 && !self.0.contains_key(&key) {
            let narrow = || tracing::info_span!("prepare weights").in_scope(|| weights.narrow(format));
            if let Some(words) = weights.value.derive((format, key.1, key.2), narrow)? {
                let b = weights.value.builder();
                self.0.insert(key, vec![b.weight(format!("{}/packed", b.location()), &words)]);
            }
        }
        match self.0.get(&key).filter(|_| format != Format::F32) {
            Some(values) => Ok(Some((format, values.clone()))),
            None => Ok(self.get(weights, method)?.map(|values| (Format::F32, values))),
        }
    }

    /// The packed weights, and then the transformed ones if the method has any. Nothing is returned
    /// if the weights cannot be computed now.
    pub fn get(&mut self, weights: Weights<'c>, method: Method) -> Result<Option<Vec<Value<'c>>>> {
        let side = if let Method::Winograd(side) = method { side } else { 0 };
        let key =
            (weights.value.raw(), [weights.taps, weights.columns], weights.transposed, side, Format::F32);
        if let Some(values) = self.0.get(&key) {
            return Ok(Some(values.clone()));
        }
        let (layout, span) = ((key.1, key.2), || tracing::info_span!("prepare weights"));
        let packed = weights.value.derive(("packed", layout), || span().in_scope(|| weights.pack()))?;
        let Some(packed) = packed else { return Ok(None) };
        let (b, &[panels, _, channels, lanes]) = (weights.value.builder(), packed.dims()) else {
            return Ok(None);
        };
        let mut values = vec![b.weight(format!("{}/packed", b.location()), &packed)];
        if side > 0 {
            let from = packed.values::<f32>()?;
            let dims = [(side as i64 + 2).pow(2), panels, channels, lanes];
            let transform =
                || build(dims, |to| transform_weights(side, channels as usize, &from, to)).map(Some);
            let transformed =
                weights.value.derive(("winograd", side, layout), || span().in_scope(transform))?;
            let Some(transformed) = transformed else { return Ok(None) };
            values.push(b.weight(format!("{}/winograd{side}", b.location()), &transformed));
        }
        self.0.insert(key, values.clone());
        Ok(Some(values))
    }
}

impl Weights<'_> {
    fn narrow(self, format: Format) -> Result<Option<Tensor>> {
        let Some(packed) = self.pack()? else { return Ok(None) };
        let (numbers, depth) = (packed.values::<f32>()?, (self.value.count() / self.columns) as usize);
        let ty =
            TensorType::new(DType::U32, [panels(self.columns), 1, format.lines(depth) as i64, PANEL as i64]);
        let fill = |bytes: &mut [u8]| {
            format.narrow(&numbers, depth, bytemuck::cast_slice_mut(bytes));
            Ok(())
        };
        numbers.iter().fold(true, |all, x| all & x.is_finite()).then(|| Tensor::build(ty, fill)).transpose()
    }

    /// Scaling and transposing are done on the way, which saves the evaluator a pass over the weights.
    fn pack(self) -> Result<Option<Tensor>> {
        let Self { mut value, taps, columns, mut transposed } = self;
        let mut scales = None;
        if let Some([plain, factor]) = value.made_by(Elementwise::Mul).filter(|_| !transposed) {
            scales = per_column(factor, columns);
            value = if scales.is_some() { plain } else { value };
        }
        if let Hlo::Transpose { operand: source, permutation } = value.view()
            && permutation == [1, 0]
            && value.dims()[usize::from(!transposed)] == columns
        {
            (value, transposed) = (source, !transposed);
        }
        let Some(tensor) = value.compute() else { return Ok(None) };
        let matrix = Matrix {
            data: &tensor.values()?,
            columns: columns as usize,
            transposed,
            scales: scales.as_deref(),
        };
        let dims = [panels(columns), taps, value.count() / columns / taps, PANEL as i64];
        build(dims, |packed| matrix.pack(packed)).map(Some)
    }
}

/// A bias, filled up to whole panels.
pub fn packed_bias<'c>(b: &'c Builder<'c>, bias: &[f32]) -> Result<Value<'c>> {
    let dims = [1, 1, panels(bias.len() as i64), PANEL as i64];
    b.constant(&build(dims, |packed| packed[..bias.len()].copy_from_slice(bias))?)
}

fn panels(columns: i64) -> i64 {
    (columns as usize).div_ceil(PANEL) as i64
}

fn build(dims: [i64; 4], fill: impl FnOnce(&mut [f32])) -> Result<Tensor> {
    Tensor::build(TensorType::new(DType::F32, dims), |bytes| {
        fill(bytemuck::cast_slice_mut(bytes));
        Ok(())
    })
}
