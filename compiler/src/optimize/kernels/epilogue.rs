//! The ops after a sum that a kernel takes over: `activation((sum + bias) + residual)`, in that order.

use itertools::Itertools;
use tf2hlo_kernels::{Activation, Kernel};

use super::activation;
use crate::builder::Value;
use crate::error::Result;
use crate::ir::hlo::Elementwise::Add;
use crate::ir::hlo::Hlo;
use crate::ir::{Cursor, Operation};

pub struct Epilogue<'c> {
    /// From the sum on. Only the last one's result is used elsewhere.
    ops: Vec<Operation<'c>>,
    /// One for each column.
    pub bias: Vec<f32>,
    residual: Option<Value<'c>>,
    activation: Activation,
}

impl<'c> Epilogue<'c> {
    /// What follows `sum`, whose elements are rows of this many columns.
    pub fn after(sum: Value<'c>, columns: i64, takes_residual: bool) -> Result<Self> {
        let (b, mut value) = (sum.builder(), sum);
        let (mut ops, mut bias, mut residual) = (Vec::from_iter(sum.raw().producer()), None, None);
        while let [(user, side)] = value.raw().uses()[..]
            && user.block() == sum.raw().block()
        {
            match b.view(user) {
                Hlo::Reshape(_) => {}
                Hlo::Elementwise { kind: Add, operands } if residual.is_none() => {
                    let other = operands[1 - side];
                    match per_column(other, columns) {
                        Some(vector) if bias.is_none() => bias = Some(vector),
                        // XLA would have to write a broadcast out in full.
                        _ if matches!(other.view(), Hlo::Broadcast { .. }) => break,
                        _ if takes_residual => residual = Some(other),
                        _ => break,
                    }
                }
                _ => break,
            }
            ops.push(user);
            value = b.value(user.results()[0])?;
        }
        let (activation, more) = activation::after(value).unwrap_or((Activation::Identity, Vec::new()));
        ops.extend(more);
        Ok(Self { ops, bias: bias.unwrap_or_else(|| vec![0.0; columns as usize]), residual, activation })
    }

    /// Replaces the ops with a call that has a result of sizes `dims`.
    pub fn replace(
        self,
        kernel: Kernel,
        mut operands: Vec<Value<'c>>,
        gate: Option<Value<'c>>,
        sizes: Option<Value<'c>>,
        dims: &[i64],
    ) -> Result<()> {
        let (b, last) = (operands[0].builder(), self.ops[self.ops.len() - 1]);
        // The residual may be computed after the sum.
        b.set_cursor(Cursor::Before(last));
        operands.extend(self.residual.map(|residual| residual.reshape(dims)).transpose()?);
        operands.extend(gate.into_iter().chain(sizes));
        let kernel = Kernel {
            residual: self.residual.is_some(),
            gate: gate.is_some(),
            activation: self.activation,
            ..kernel
        };
        let old = b.value(last.results()[0])?;
        old.raw().replace_with(b.call_kernel(kernel.encode(), &operands, dims)?.reshape(old.dims())?.raw());
        self.ops.into_iter().rev().for_each(Operation::erase);
        Ok(())
    }
}

/// The finite row that a fixed value repeats, when its elements are taken as rows of this length.
pub fn per_column(value: Value, columns: i64) -> Option<Vec<f32>> {
    let source = match value.view() {
        Hlo::Broadcast { operand: source, axes } => {
            let axes = axes.into_iter().zip(source.dims());
            let varying = axes.filter(|&(_, &size)| size > 1).map(|(axis, _)| axis).collect_vec();
            let is_trailing =
                varying.is_sorted() && value.dims()[*varying.first()?..].iter().product::<i64>() == columns;
            is_trailing.then_some(source)?
        }
        _ => value,
    };
    let row =
        Some(source).filter(|source| source.count() == columns)?.known()?.values::<f32>().ok()?.into_owned();
    row.iter().all(|number| number.is_finite()).then_some(row)
}
