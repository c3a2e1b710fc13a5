//! Each op on padded tensors. Its result's true elements never depend on an operand's padding.

use itertools::{Itertools, izip};
use tf2hlo_program::Expr;
use tf2hlo_tensor::{DType, TensorType};

use super::layout::{Axis, Factor, Padded, resize};
use super::{Padder, too_complex};
use crate::builder::{Convolution, Dot, Gather, Scatter, Value, Window};
use crate::error::{Result, unsupported};
use crate::ir::hlo::Hlo;
use crate::ir::{self, Block, Operation};

type Raw<'c> = ir::Value<'c>;

fn capacities(axes: &[Axis]) -> Vec<i64> {
    axes.iter().map(Axis::capacity).collect()
}

fn values<'c>(all: &[Padded<'c>]) -> Vec<Value<'c>> {
    all.iter().map(|x| x.value).collect()
}

fn pick(axes: &[Axis], which: &[usize]) -> Vec<Axis> {
    which.iter().map(|&axis| axes[axis].varying()).collect()
}

/// The axis as it is in a static result, whose padding `Padder::op` then cuts or fills up.
fn computed(size: &Expr, capacity: i64) -> Axis {
    Axis { factors: vec![Factor { size: size.clone(), capacity }], is_uniform: false }
}

/// In a type that holds any position, and -1.
fn widened(indices: Value) -> Value {
    match indices.dtype() {
        DType::I32 | DType::I64 => indices,
        DType::U64 => indices.min(i64::MAX).convert(DType::I64),
        _ => indices.convert(DType::I64),
    }
}

impl<'c> Padder<'c> {
    /// `results` are the true sizes of the op's results, and `details` its open attributes.
    pub(super) fn pad_op(
        &self,
        op: Operation<'c>,
        results: &[Vec<Expr>],
        details: Option<Vec<Expr>>,
    ) -> Result<Vec<Padded<'c>>> {
        let (b, sizes) = (self.b, &results[0][..]);
        let dtypes: Vec<_> =
            op.results().into_iter().map(|raw| b.value(raw).map(Value::dtype)).try_collect()?;
        let make = |op: Hlo<'c, Value<'c>>, axes: Vec<Axis>| -> Result<Vec<Padded<'c>>> {
            let types = dtypes.iter().map(|&dtype| TensorType::new(dtype, capacities(&axes))).collect_vec();
            Ok(b.op(op, &types)?.into_iter().map(|value| Padded { value, axes: axes.clone() }).collect())
        };
        // Each axis is uniform, unless the op says otherwise.
        let fresh = || sizes.iter().map(|size| Axis { is_uniform: true, ..self.plain(size) }).collect_vec();
        let numbers =
            |numbers: Vec<i64>| details.clone().unwrap_or_else(|| numbers.into_iter().map_into().collect());
        let one = match op.view() {
            Hlo::Constant(tensor) => match &details {
                Some(elements) => {
                    let scalars: Vec<_> = elements.iter().map(|it| self.scalar(it)).try_collect()?;
                    let value =
                        b.stack(&scalars, 0)?.convert(tensor.dtype()).reshape(capacities(&fresh()))?;
                    Padded { value, axes: fresh().iter().map(Axis::varying).collect() }
                }
                None => return make(Hlo::Constant(tensor), fresh()),
            },
            Hlo::ConstantLike { value, .. } => {
                Padded { value: b.full(dtypes[0], capacities(&fresh()), value)?, axes: fresh() }
            }
            Hlo::Iota { axis } => {
                let mut axes = fresh();
                axes[axis].is_uniform = false;
                return make(Hlo::Iota { axis }, axes);
            }
            Hlo::Elementwise { kind, operands } => {
                let mut all = self.get_all(&operands)?;
                let axes = self.align(&mut all, None)?;
                return make(Hlo::Elementwise { kind, operands: values(&all) }, axes);
            }
            Hlo::ReducePrecision { operand, exponent_bits, mantissa_bits } => {
                let Padded { value: operand, axes } = self.get(operand)?;
                return make(Hlo::ReducePrecision { operand, exponent_bits, mantissa_bits }, axes);
            }
            Hlo::Barrier(operands) if operands.len() == 1 => {
                let x = self.get(operands[0])?;
                Padded { value: x.value.barrier(), ..x }
            }
            Hlo::Bitcast(operand) => {
                let x = self.get(operand)?;
                let added = fresh().into_iter().skip(x.axes.len()).map(|axis| axis.varying());
                return make(
                    Hlo::Bitcast(x.value),
                    x.axes.into_iter().take(sizes.len()).chain(added).collect(),
                );
            }
            Hlo::Fft { operand, kind, lengths } => {
                let (x, batch) = (self.get(operand)?, sizes.len() - lengths.len());
                let axes = x.axes[..batch].iter().chain(&fresh()[batch..]).map(Axis::varying).collect();
                return make(Hlo::Fft { operand: x.value, kind, lengths }, axes);
            }
            Hlo::Reshape(operand) => self.reshape(self.get(operand)?, sizes)?,
            Hlo::Transpose { operand, permutation } => {
                let x = self.get(operand)?;
                let axes = permutation.iter().map(|&axis| x.axes[axis].clone()).collect();
                Padded { value: x.value.transpose(&permutation)?, axes }
            }
            Hlo::Broadcast { operand, axes: places } => {
                let (x, mut axes) = (self.get(operand)?, fresh());
                for (own, &place) in
                    x.axes.iter().zip(&places).filter(|(own, _)| own.factors != [Factor::fixed(1)])
                {
                    axes[place] = own.clone();
                }
                Padded { value: x.value.broadcast_in_dim(capacities(&axes), &places)?, axes }
            }
            Hlo::Slice { operand, starts, strides, .. } => {
                self.slice(operand, &numbers(starts), &strides, sizes)?
            }
            Hlo::Reverse { operand, axes } => self.reverse(operand, &axes)?,
            Hlo::Pad { operand, fill, padding } => {
                let before = numbers(padding.iter().map(|amounts| amounts[0]).collect());
                let between = padding.iter().map(|amounts| amounts[2]).collect_vec();
                self.pad(operand, b.value(fill)?, &before, &between, sizes)?
            }
            Hlo::Concatenate { parts, axis } => self.concatenate(&parts, axis, &sizes[axis])?,
            Hlo::DynamicSlice { operand, starts, .. } => {
                let (x, starts, axes) = self.block(operand, &starts, sizes)?;
                Padded { value: x.value.dynamic_slice(&starts, capacities(&axes))?, axes }
            }
            Hlo::DynamicUpdateSlice { operand, update, starts } => self.update(operand, update, &starts)?,
            Hlo::Gather { operand, indices, how } => {
                self.gather(operand, indices, &numbers(how.slice_sizes.clone()), how)?
            }
            Hlo::Scatter { operand, indices, updates, how, combine } => {
                let (x, indices, updates) = self.scatter_operands(operand, indices, updates, &how)?;
                let axes = x.axes.iter().map(Axis::varying).collect();
                return make(Hlo::Scatter { operand: x.value, indices, updates, how, combine }, axes);
            }
            Hlo::Dot { left, right, how, .. } => self.dot(left, right, &how)?,
            Hlo::Convolution { input, kernel, how, .. } => {
                self.convolve(input, b.value(kernel)?, &how, sizes)?
            }
            Hlo::Reduce { inputs, initial, axes: reduced, combine } => {
                let mut all = self.get_all(&inputs)?;
                let (axes, initial) = (self.align(&mut all, None)?, values(&self.get_all(&initial)?));
                let masked = izip!(all, &initial).map(|(x, &fill)| Ok(self.mask(x, &reduced, fill)?.value));
                let inputs: Vec<_> = masked.collect::<Result<_>>()?;
                let kept = pick(&axes, &inputs[0].other_axes(&reduced));
                return make(Hlo::Reduce { inputs, initial, axes: reduced, combine }, kept);
            }
            Hlo::ReduceWindow { inputs, initial, windows, combine } => {
                let (mut all, initial) = (self.get_all(&inputs)?, values(&self.get_all(&initial)?));
                self.align(&mut all, None)?;
                let (own, mut axes) = (self.sizes(inputs[0]), Vec::new());
                for (x, &fill) in all.iter_mut().zip(&initial) {
                    (*x, axes) = self.under_windows(x.clone(), &own, &windows, fill, sizes)?;
                }
                return make(Hlo::ReduceWindow { inputs: values(&all), initial, windows, combine }, axes);
            }
            Hlo::Sort { inputs, axis, before } => return self.sort(&inputs, axis, before, &sizes[axis]),
            _ => return Err(unsupported!("`{}` cannot be padded", op.name())),
        };
        Ok(vec![one])
    }

    fn get_all(&self, values: &[Raw<'c>]) -> Result<Vec<Padded<'c>>> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    fn slice(
        &self,
        operand: Raw<'c>,
        starts: &[Expr],
        strides: &[i64],
        sizes: &[Expr],
    ) -> Result<Padded<'c>> {
        let mut x = self.get(operand)?;
        // All that is known now is done by one op, as passes that look at slices expect.
        let (mut firsts, mut limits) = (vec![0; sizes.len()], capacities(&x.axes));
        for (axis, (own, start, &stride, size)) in
            izip!(&self.sizes(operand), starts, strides, sizes).enumerate()
        {
            if own == size && stride == 1 {
                continue;
            }
            x = self.arrange(x, axis, &self.plain(own))?;
            let result = self.plain(size);
            let count = ((result.capacity() - 1) * stride + 1).max(0);
            match start.as_constant().filter(|start| start + count <= x.axes[axis].capacity()) {
                Some(start) => firsts[axis] = start,
                None => x.value = self.window(x.value, axis, start, count)?,
            }
            limits[axis] = firsts[axis] + count;
            x.axes[axis] = computed(size, x.value.dim(axis)?);
        }
        let value = x.value.slice(&firsts, &limits, strides)?;
        let resized = |(axis, size, &capacity): (Axis, _, _)| {
            if axis.capacity() == capacity { axis } else { computed(size, capacity) }
        };
        Ok(Padded { value, axes: izip!(x.axes, sizes, value.dims()).map(resized).collect() })
    }

    fn reverse(&self, operand: Raw<'c>, axes: &[usize]) -> Result<Padded<'c>> {
        let (mut x, sizes) = (self.get(operand)?, self.sizes(operand));
        let (open, fixed): (Vec<_>, Vec<_>) = axes.iter().partition(|&&axis| x.axes[axis].is_open());
        for axis in open {
            x = self.arrange(x, axis, &self.plain(&sizes[axis]))?;
            let positions = self.b.iota(DType::I32, &[x.axes[axis].capacity()], 0)?;
            x.value = x.value.take(self.position(&sizes[axis])? - 1 - positions, axis)?;
        }
        Ok(Padded { value: x.value.reverse(&fixed)?, ..x })
    }

    /// No amount is negative.
    fn pad(
        &self,
        operand: Raw<'c>,
        fill: Value<'c>,
        before: &[Expr],
        between: &[i64],
        sizes: &[Expr],
    ) -> Result<Padded<'c>> {
        let (mut x, own) = (self.get(operand)?, self.sizes(operand));
        let padded = (0..sizes.len()).filter(|&axis| own[axis] != sizes[axis]).collect_vec();
        let (mut amounts, mut shifts) = (vec![[0; 3]; sizes.len()], Vec::new());
        for &axis in &padded {
            x = self.arrange(x, axis, &self.plain(&own[axis]))?;
            // The most that can come before is put there, and what is too much is cut off afterwards.
            let [least, most] = self.bounds(&before[axis]).map(|amount| amount.max(0));
            let (held, wanted) = (x.axes[axis].capacity(), self.plain(&sizes[axis]).capacity());
            let after = (wanted - least - held - between[axis] * (held - 1).max(0)).max(0);
            amounts[axis] = [most, after, between[axis]];
            shifts.push((axis, Expr::from(most).minus(&before[axis]).ok_or_else(too_complex)?, wanted));
        }
        // Without any amount, there is no op left to read a mask.
        let adds = amounts.as_flattened().iter().any(|&amount| amount > 0);
        x = if adds { self.mask(x, &padded, fill)? } else { self.fill(x, &padded, fill)? };
        x.value = x.value.pad(fill, &amounts)?;
        for (axis, shift, wanted) in shifts {
            x.value = self.window(x.value, axis, &self.simplify(&shift), wanted)?;
            x.axes[axis] = self.plain(&sizes[axis]);
        }
        Ok(x)
    }

    fn concatenate(&self, parts: &[Raw<'c>], axis: usize, total: &Expr) -> Result<Padded<'c>> {
        let mut all = self.get_all(parts)?;
        let mut axes = self.align(&mut all, Some(axis))?;
        let (mut offset, mut joined, mut later) = (Expr::default(), Vec::new(), Vec::new());
        for (&part, x) in parts.iter().zip(all) {
            let size = &self.sizes(part)[axis];
            let value = self.arrange(x, axis, &self.plain(size))?.value;
            if offset.as_constant().is_some() && later.is_empty() {
                joined.push(value);
            } else {
                later.push((value, offset.clone()));
            }
            offset = offset.plus(size).ok_or_else(too_complex)?;
        }
        // Each later part is written over the padding of those before it.
        let mut value = self.b.concat(&joined, axis)?;
        let ends = later.iter().map(|(part, offset)| self.bounds(offset)[1].max(0) + part.dims()[axis]);
        value = resize(value, axis, ends.fold(value.dims()[axis], i64::max))?;
        for (part, offset) in later {
            value = value.dynamic_update_slice(part, &self.starts_on(axis, &offset, value.rank())?)?;
        }
        axes[axis] = computed(total, value.dim(axis)?);
        Ok(Padded { value, axes })
    }

    /// For a block of these sizes: the operand with room for it wherever it may start, the starts clamped
    /// by the true sizes, and the block's layout.
    fn block(
        &self,
        operand: Raw<'c>,
        starts: &[Raw<'c>],
        sizes: &[Expr],
    ) -> Result<(Padded<'c>, Vec<Value<'c>>, Vec<Axis>)> {
        let (mut x, mut clamped, mut axes) = (self.get(operand)?, Vec::new(), Vec::new());
        for (axis, (own, &start, size)) in izip!(&self.sizes(operand), starts, sizes).enumerate() {
            let (start, last_start) =
                (widened(self.b.value(start)?), own.minus(size).ok_or_else(too_complex)?);
            if own == size {
                // The device clamps the start to zero.
                clamped.push(start);
                axes.push(x.axes[axis].varying());
                continue;
            }
            let block = self.plain(size);
            let room = self.plain(own).capacity().max(self.bounds(&last_start)[1] + block.capacity());
            let is_open = x.axes[axis].is_open() || block.is_open();
            x = self.arrange(x, axis, &computed(own, room))?;
            clamped.push(if is_open {
                start.min(self.scalar(&last_start)?.convert(start.dtype()))
            } else {
                start
            });
            axes.push(block);
        }
        Ok((x, clamped, axes))
    }

    fn update(&self, operand: Raw<'c>, update: Raw<'c>, starts: &[Raw<'c>]) -> Result<Padded<'c>> {
        let (own, sizes) = (self.sizes(operand), self.sizes(update));
        let (x, starts, block) = self.block(operand, starts, &sizes)?;
        let mut update = block
            .iter()
            .enumerate()
            .try_fold(self.get(update)?, |it, (axis, to)| self.arrange(it, axis, to))?;
        // Where the update is not the whole axis, its padding lies over true elements.
        let partial = (0..sizes.len()).filter(|&axis| own[axis] != sizes[axis]).collect_vec();
        if let Some(is_true) = self.true_positions(&update, &partial)? {
            update.value = is_true.select(update.value, x.value.dynamic_slice(&starts, update.value.dims())?);
        }
        let value = x.value.dynamic_update_slice(update.value, &starts)?;
        Ok(Padded { value, axes: x.axes.iter().map(Axis::varying).collect() })
    }

    fn gather(
        &self,
        operand: Raw<'c>,
        indices: Raw<'c>,
        slice: &[Expr],
        mut how: Gather,
    ) -> Result<Padded<'c>> {
        let (mut x, mut indices, own) = (self.get(operand)?, self.get(indices)?, self.sizes(operand));
        let mut window = Vec::new();
        for (axis, (own, size)) in own.iter().zip(slice).enumerate() {
            let is_whole = own == size && !how.collapsed_slice_dims.contains(&axis);
            if !is_whole {
                let room = self.plain(own).capacity().max(self.plain(size).capacity());
                x = self.arrange(x, axis, &computed(own, room))?;
            }
            window.push(if is_whole { x.axes[axis].varying() } else { self.plain(size) });
        }
        how.slice_sizes = capacities(&window);
        if how.start_index_map.iter().any(|&axis| x.axes[axis].is_open()) {
            // The device would clamp an index only to the capacity.
            let last_start =
                |&axis: &usize| self.scalar(&own[axis].minus(&slice[axis]).ok_or_else(too_complex)?);
            let limits: Vec<_> = how.start_index_map.iter().map(last_start).try_collect()?;
            indices.value = widened(indices.value);
            indices.value = indices.value.min(self.b.stack(&limits, 0)?.convert(indices.value.dtype()));
        }
        let mut axes = pick(&indices.axes, &(0..indices.axes.len() - 1).collect_vec());
        for (&at, axis) in how.offset_dims.iter().zip(x.value.other_axes(&how.collapsed_slice_dims)) {
            axes.insert(at, window[axis].clone());
        }
        // A kernel that resizes an image needs the true sizes.
        let (zero, start) = (x.value.scalar_like(0), indices.value.scalar_like(0));
        let (x, indices) = (self.mask(x, &[], zero)?, self.mask(indices, &[], start)?);
        Ok(Padded { value: x.value.gather(indices.value, &how)?, axes })
    }

    /// An index past the true size writes into the padding, which is as good as dropping it.
    fn scatter_operands(
        &self,
        operand: Raw<'c>,
        indices: Raw<'c>,
        updates: Raw<'c>,
        how: &Scatter,
    ) -> Result<(Padded<'c>, Value<'c>, Value<'c>)> {
        let (mut x, own) = (self.get(operand)?, self.sizes(operand));
        let (mut indices, mut updates) = (self.get(indices)?, self.get(updates)?);
        for &axis in &how.inserted_window_dims {
            x = self.arrange(x, axis, &self.plain(&own[axis]))?;
        }
        for (&at, axis) in how.update_window_dims.iter().zip(x.value.other_axes(&how.inserted_window_dims)) {
            if x.axes[axis].is_open() || updates.axes[at].is_open() {
                updates = self.arrange(updates, at, &x.axes[axis])?;
            }
        }
        let batch = updates.value.other_axes(&how.update_window_dims);
        for (axis, &at) in batch.iter().enumerate() {
            indices = self.arrange(indices, axis, &updates.axes[at])?;
        }
        indices.value = widened(indices.value);
        let outside = indices.value.scalar_like(-1);
        Ok((x, self.fill(indices, &(0..batch.len()).collect_vec(), outside)?.value, updates.value))
    }

    fn dot(&self, left: Raw<'c>, right: Raw<'c>, how: &Dot) -> Result<Padded<'c>> {
        let (mut left, mut right) = (self.get(left)?, self.get(right)?);
        for (own, other) in how.used(0).into_iter().zip(how.used(1)) {
            // Weights stay as they are.
            if right.axes[other].is_open() {
                right = self.arrange(right, other, &left.axes[own])?;
            } else {
                left = self.arrange(left, own, &right.axes[other])?;
            }
        }
        // Both factors are masked, since zero times NaN is NaN.
        let zero = left.value.scalar_like(0);
        let (left, right) =
            (self.mask(left, &how.contract[0], zero)?, self.mask(right, &how.contract[1], zero)?);
        let free = |x: &Padded, side| pick(&x.axes, &x.value.other_axes(&how.used(side)));
        let axes = [pick(&left.axes, &how.batch[0]), free(&left, 0), free(&right, 1)].concat();
        Ok(Padded { value: left.value.dot(right.value, how)?, axes })
    }

    fn convolve(
        &self,
        input: Raw<'c>,
        kernel: Value<'c>,
        how: &Convolution,
        sizes: &[Expr],
    ) -> Result<Padded<'c>> {
        let windows = [&[Window::UNIT], &how.windows[..], &[Window::UNIT]].concat();
        let (x, mut axes) =
            self.under_windows(self.get(input)?, &self.sizes(input), &windows, kernel.scalar_like(0), sizes)?;
        let (value, last) = (x.value.convolve(kernel, how)?, sizes.len() - 1);
        axes[last] = self.plain(&sizes[last]);
        if how.batch_groups > 1 {
            axes[0] = self.plain(&sizes[0]);
        }
        Ok(Padded { value, axes })
    }

    /// The operand of an op with windows, whose padding then holds what the windows' own padding does,
    /// and the layout of the result.
    fn under_windows(
        &self,
        mut x: Padded<'c>,
        own: &[Expr],
        windows: &[Window],
        fill: Value<'c>,
        sizes: &[Expr],
    ) -> Result<(Padded<'c>, Vec<Axis>)> {
        let moving = windows.iter().positions(|&window| window != Window::UNIT).collect_vec();
        let mut axes = x.axes.iter().map(Axis::varying).collect_vec();
        for &axis in &moving {
            x = self.arrange(x, axis, &self.plain(&own[axis]))?;
            axes[axis] = computed(&sizes[axis], windows[axis].positions(x.axes[axis].capacity())?);
        }
        Ok((self.mask(x, &moving, fill)?, axes))
    }

    /// Padding sorts after everything else.
    fn sort(
        &self,
        inputs: &[Raw<'c>],
        axis: usize,
        before: Block<'c>,
        size: &Expr,
    ) -> Result<Vec<Padded<'c>>> {
        let (b, mut all) = (self.b, self.get_all(inputs)?);
        all = all.into_iter().map(|x| self.arrange(x, axis, &self.plain(size))).try_collect()?;
        let axes = self.align(&mut all, None)?.iter().map(Axis::varying).collect_vec();
        let (mut inputs, is_true) = (values(&all), self.true_positions(&all[0], &[axis])?);
        if let (Some(is_true), Some(end)) = (is_true, before.terminator()) {
            let outer = b.cursor();
            let flag = || b.value(before.add_argument(&(&TensorType::new(DType::Bool, [])).into()));
            let (left, right) = (flag()?, flag()?);
            b.build_before(end);
            end.set_operand(0, (left & (!right | b.value(end.operands()[0])?)).raw());
            b.set_cursor(outer);
            inputs.push(is_true);
        }
        let types = inputs.iter().map(|x| x.ty().clone()).collect_vec();
        let sorted = b.op(Hlo::Sort { inputs, axis, before }, &types)?.into_iter().take(all.len());
        Ok(sorted.map(|value| Padded { value, axes: axes.clone() }).collect())
    }
}
