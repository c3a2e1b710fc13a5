//! From an op to its [`Hlo`].

use itertools::{Itertools, izip};

use super::names::{Name, case_of};
use super::{
    Convolution, Dot, Extent, FftKind, Gather, Hlo, MASK_TARGET, Opcode, Precision, RandomAlgorithm,
    SHARDING, SHARDING_TARGET, Scatter, Window, convolution_layout,
};
use crate::ir::{Attr, Operation, Value};

impl<'c> Value<'c> {
    /// The op that makes this value.
    pub fn view(self) -> Hlo<'c> {
        self.producer().map_or(Hlo::Other, Operation::view)
    }
}

impl<'c> Operation<'c> {
    pub fn view(self) -> Hlo<'c> {
        self.view_as(Some)
    }

    /// The view with each operand converted. It is [`Hlo::Other`] if one cannot be.
    pub fn view_as<V: Copy>(self, convert: impl Fn(Value<'c>) -> Option<V>) -> Hlo<'c, V> {
        let view = || {
            let name = self.hlo_name()?;
            let operands: Vec<V> = self.operands().into_iter().map(convert).collect::<Option<_>>()?;
            match name {
                Name::Op(opcode) => Reader(self).read(opcode, &operands),
                Name::Elementwise(kind) => {
                    (operands.len() == kind.arity()).then_some(Hlo::Elementwise { kind, operands })
                }
                Name::Broadcasting(kind) => {
                    let axes = Reader(self).axes("broadcast_dimensions").unwrap_or_default();
                    (operands.len() == kind.arity()).then_some(Hlo::Broadcasting { kind, operands, axes })
                }
            }
        };
        view().unwrap_or(Hlo::Other)
    }
}

/// Each method gives none for an attribute that is missing or has another form.
#[derive(Clone, Copy)]
struct Reader<'c>(Operation<'c>);

impl<'c> Reader<'c> {
    fn read<V: Copy>(self, opcode: Opcode, operands: &[V]) -> Option<Hlo<'c, V>> {
        let Self(op) = self;
        // A reduction's operands are its inputs, and then as many initial values.
        let halves = || {
            let (inputs, initial) = operands.split_at(operands.len() / 2);
            (inputs.len() == initial.len()).then(|| (inputs.to_vec(), initial.to_vec()))
        };
        Some(match (opcode, operands, &op.regions()[..]) {
            (Opcode::Constant, [], []) => match op.attr("value")? {
                Attr::Dense(value) | Attr::Splat(value, _) => Hlo::Constant(value),
                _ => return None,
            },
            (Opcode::ConstantLike, &[like], []) => {
                Hlo::ConstantLike { like, value: op.attr("value")?.as_scalar()? }
            }
            (Opcode::Iota, [], []) => Hlo::Iota { axis: self.int("iota_dimension")? },
            (Opcode::ReducePrecision, &[operand], []) => Hlo::ReducePrecision {
                operand,
                exponent_bits: self.int("exponent_bits")?,
                mantissa_bits: self.int("mantissa_bits")?,
            },
            (Opcode::Bitcast, &[operand], []) => Hlo::Bitcast(operand),

            (Opcode::Reshape, &[operand], []) => Hlo::Reshape(operand),
            (Opcode::Transpose, &[operand], []) => {
                Hlo::Transpose { operand, permutation: self.axes("permutation")? }
            }
            (Opcode::Broadcast, &[operand], []) => {
                Hlo::Broadcast { operand, axes: self.axes("broadcast_dimensions")? }
            }
            (Opcode::DynamicBroadcast, &[operand, shape], []) => {
                Hlo::DynamicBroadcast { operand, shape, axes: self.axes("broadcast_dimensions")? }
            }
            (Opcode::DimensionSize, &[operand], []) => {
                Hlo::DimensionSize { operand, axis: self.int("dimension")? }
            }
            (Opcode::Slice, &[operand], []) => Hlo::Slice {
                operand,
                starts: self.ints("start_indices")?,
                limits: self.ints("limit_indices")?,
                strides: self.ints("strides")?,
            },
            (Opcode::Reverse, &[operand], []) => Hlo::Reverse { operand, axes: self.axes("dimensions")? },
            (Opcode::Pad, &[operand, fill], []) => {
                let [before, after, between] =
                    ["edge_padding_low", "edge_padding_high", "interior_padding"].map(|name| self.ints(name));
                Hlo::Pad {
                    operand,
                    fill,
                    padding: izip!(before?, after?, between?).map(Into::into).collect(),
                }
            }
            (Opcode::Concatenate, parts, []) => {
                Hlo::Concatenate { parts: parts.to_vec(), axis: self.int("dimension")? }
            }

            (Opcode::DynamicSlice, &[operand, ref starts @ ..], []) => {
                Hlo::DynamicSlice { operand, starts: starts.to_vec(), sizes: self.ints("slice_sizes")? }
            }
            (Opcode::DynamicUpdateSlice, &[operand, update, ref starts @ ..], []) => {
                Hlo::DynamicUpdateSlice { operand, update, starts: starts.to_vec() }
            }
            (Opcode::Gather, &[operand, indices], []) => {
                let [offset_dims, collapsed_slice_dims, start_index_map] =
                    self.numbers("dimension_numbers", self.dims(1)?.len().checked_sub(1)?)?;
                let slice_sizes = self.ints("slice_sizes")?;
                let how = Gather { offset_dims, collapsed_slice_dims, start_index_map, slice_sizes };
                Hlo::Gather { operand, indices, how }
            }
            (Opcode::Scatter, &[operand, indices, updates], &[combine]) => {
                let [update_window_dims, inserted_window_dims, scatter_dims_to_operand_dims] =
                    self.numbers("scatter_dimension_numbers", self.dims(1)?.len().checked_sub(1)?)?;
                let how = Scatter { update_window_dims, inserted_window_dims, scatter_dims_to_operand_dims };
                Hlo::Scatter { operand, indices, updates, how, combine }
            }

            (Opcode::Dot, &[left, right], []) => {
                let [left_batch, right_batch, left_sum, right_sum] =
                    self.numbers("dot_dimension_numbers", 0)?;
                let how = Dot { batch: [left_batch, right_batch], contract: [left_sum, right_sum] };
                Hlo::Dot { left, right, how, precision: self.precision() }
            }
            (Opcode::Convolution, &[input, kernel], []) => {
                let (taps, _) = self.dims(1)?.split_last_chunk::<2>()?;
                (op.attr("dimension_numbers")? == convolution_layout(taps.len())).then_some(())?;
                let how = Convolution {
                    windows: self.windows(taps, ["lhs_dilation", "rhs_dilation"])?,
                    feature_groups: self.int("feature_group_count")?,
                    batch_groups: self.int("batch_group_count")?,
                };
                Hlo::Convolution { input, kernel, how, precision: self.precision() }
            }
            (Opcode::Fft, &[operand], []) => {
                let kind = case_of(op.attr("fft_type")?, FftKind::ALL, FftKind::text)?;
                Hlo::Fft { operand, kind, lengths: self.ints("fft_length")? }
            }
            (Opcode::Cholesky, &[operand], []) if self.is_set("lower") => Hlo::Cholesky(operand),
            (Opcode::TriangularSolve, &[matrix, right], []) if self.is_set("left_side") => {
                case_of(op.attr("transpose_a")?, &["NO_TRANSPOSE"], |text| text)?;
                let [lower, unit_diagonal] = ["lower", "unit_diagonal"].map(|name| self.is_set(name));
                Hlo::TriangularSolve { matrix, right, lower, unit_diagonal }
            }

            (Opcode::Reduce, [_, ..], &[combine]) => {
                let (inputs, initial) = halves()?;
                Hlo::Reduce { inputs, initial, axes: self.axes("dimensions")?, combine }
            }
            (Opcode::ReduceWindow, [_, ..], &[combine]) => {
                let (inputs, initial) = halves()?;
                Hlo::ReduceWindow { inputs, initial, windows: self.pooling_windows()?, combine }
            }
            (Opcode::SelectAndScatter, &[operand, source, initial], &[keep, combine]) => {
                let windows = self.pooling_windows()?;
                Hlo::SelectAndScatter { operand, source, initial, windows, keep, combine }
            }
            (Opcode::Sort, inputs @ [_, ..], &[before]) => {
                Hlo::Sort { inputs: inputs.to_vec(), axis: self.int("dimension")?, before }
            }
            (Opcode::RandomBits, &[state], []) => {
                let algorithm =
                    case_of(op.attr("rng_algorithm")?, RandomAlgorithm::ALL, RandomAlgorithm::text)?;
                Hlo::RandomBits { state, algorithm }
            }

            (Opcode::While, initial, &[condition, body]) => {
                Hlo::While { initial: initial.to_vec(), condition, body }
            }
            (Opcode::Case, &[index], branches @ [_, ..]) => Hlo::Case { index, branches: branches.to_vec() },
            (Opcode::Return, values, []) => Hlo::Return(values.to_vec()),
            (Opcode::Barrier, values, []) => Hlo::Barrier(values.to_vec()),

            (Opcode::ReplicaId, [], []) => Hlo::ReplicaId,
            (Opcode::AllReduce, &[operand], &[combine]) => {
                Hlo::AllReduce { operand, groups: self.matrix("replica_groups")?, combine }
            }
            (Opcode::AllGather, &[operand], []) if self.int("all_gather_dim") == Some(0) => {
                Hlo::AllGather { operand, groups: self.matrix("replica_groups")? }
            }
            (Opcode::ReduceScatter, &[operand], &[combine]) => {
                let (axis, groups) = (self.int("scatter_dimension")?, self.matrix("replica_groups")?);
                Hlo::ReduceScatter { operand, axis, groups, combine }
            }
            (Opcode::AllToAll, &[operand], [])
                if self.int("split_dimension") == Some(0) && self.int("concat_dimension") == Some(0) =>
            {
                Hlo::AllToAll { operand, groups: self.matrix("replica_groups")? }
            }
            (Opcode::Permute, &[operand], []) => {
                Hlo::Permute { operand, pairs: self.matrix("source_target_pairs")? }
            }
            (Opcode::CustomCall, _, []) => self.custom_call(operands)?,
            _ => return None,
        })
    }

    fn custom_call<V: Copy>(self, operands: &[V]) -> Option<Hlo<'c, V>> {
        match (self.0.text_attr("call_target_name")?.as_str(), operands, self.0.attr("backend_config")?) {
            (SHARDING_TARGET, &[operand], options) => {
                let sharding = self.0.text_attr(SHARDING)?;
                Some(Hlo::Sharding { operand, sharding, options: options.as_str()?.to_owned() })
            }
            (MASK_TARGET, &[operand, fill, ref sizes @ ..], Attr::Ints(numbers)) => {
                let extent = |(&[axis, stride, capacity, is_filled], &size): (&[i64; 4], &V)| Extent {
                    axis: axis as usize,
                    stride,
                    capacity,
                    size,
                    is_filled: is_filled != 0,
                };
                let extents = numbers.as_chunks().0.iter().zip(sizes).map(extent).collect();
                Some(Hlo::Mask { operand, fill, extents })
            }
            (tf2hlo_kernels::TARGET, _, Attr::Dict(fields)) => match fields.into_iter().exactly_one().ok()? {
                (_, Attr::Ints(code)) => Some(Hlo::Kernel { operands: operands.to_vec(), code }),
                _ => None,
            },
            _ => None,
        }
    }

    fn dims(self, operand: usize) -> Option<&'c [i64]> {
        Some(&self.0.operands().get(operand)?.tensor_type()?.dims)
    }

    fn is_set(self, name: &str) -> bool {
        self.0.attr(name) == Some(Attr::Bool(true))
    }

    fn int<T: TryFrom<i64>>(self, name: &str) -> Option<T> {
        if let Attr::Int(value) = self.0.attr(name)? { value.try_into().ok() } else { None }
    }

    fn ints(self, name: &str) -> Option<Vec<i64>> {
        if let Attr::Ints(values) = self.0.attr(name)? { Some(values) } else { None }
    }

    fn axes(self, name: &str) -> Option<Vec<usize>> {
        self.ints(name)?.into_iter().map(|axis| axis.try_into().ok()).collect()
    }

    fn numbers<const N: usize>(self, name: &str, index_vector_dim: usize) -> Option<[Vec<usize>; N]> {
        if let Attr::Numbers(numbers) = self.0.attr(name)? { numbers.lists(index_vector_dim) } else { None }
    }

    /// The rows of a dense matrix of integers.
    fn matrix(self, name: &str) -> Option<Vec<Vec<i64>>> {
        let matrix = self.0.attr(name)?.into_tensor().ok()?;
        let &[_, width @ (1..)] = matrix.dims() else { return None };
        Some(matrix.values::<i64>().ok()?.chunks(width as usize).map(<[i64]>::to_vec).collect())
    }

    fn precision(self) -> Option<Precision> {
        let Attr::List(levels) = self.0.attr("precision_config")? else { return None };
        case_of(levels.into_iter().next()?, Precision::ALL, Precision::text)
    }

    fn pooling_windows(self) -> Option<Vec<Window>> {
        self.windows(&self.ints("window_dimensions")?, ["base_dilations", "window_dilations"])
    }

    /// An attribute that is left out has its default on every axis.
    fn windows(self, sizes: &[i64], [bases, dilations]: [&str; 2]) -> Option<Vec<Window>> {
        let steps = |name| self.0.attr(name).map_or(Some(vec![1; sizes.len()]), |_| self.ints(name));
        let padding =
            self.0.attr("padding").map_or(Some(vec![vec![0; 2]; sizes.len()]), |_| self.matrix("padding"));
        let window = |(&size, stride, padding, base_dilation, dilation): (_, _, Vec<i64>, _, _)| {
            Some(Window { size, stride, padding: padding.try_into().ok()?, base_dilation, dilation })
        };
        izip!(sizes, steps("window_strides")?, padding?, steps(bases)?, steps(dilations)?)
            .map(window)
            .collect()
    }
}
