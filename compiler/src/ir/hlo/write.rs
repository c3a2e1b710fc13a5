//! From an [`Hlo`] to an op.

use std::borrow::Cow;

use itertools::{Itertools, chain};
use tf2hlo_tensor::{DType, Tensor, TensorType};

use super::names::{CHLO, DIRECTION, STABLEHLO, case_attr};
use super::{
    DimensionNumbers, Elementwise, Hlo, MASK_TARGET, Opcode, Precision, SHARDING, SHARDING_TARGET, Window,
    convolution_layout,
};
use crate::ir::{Attr, Block, Cursor, Location, NewOp, Operation, Type, Value};

/// An op as MLIR holds it, but for its results.
pub(super) struct Parts<'c> {
    name: Cow<'static, str>,
    operands: Vec<Value<'c>>,
    attrs: Vec<(&'static str, Attr)>,
    regions: Vec<Block<'c>>,
}

impl<'c> Parts<'c> {
    pub(super) fn new<V: Into<Value<'c>>>(
        name: impl Into<Cow<'static, str>>,
        operands: impl IntoIterator<Item = V>,
    ) -> Self {
        let operands = operands.into_iter().map(Into::into).collect();
        Self { name: name.into(), operands, attrs: Vec::new(), regions: Vec::new() }
    }

    pub(super) fn attr(mut self, name: &'static str, attr: impl Into<Option<Attr>>) -> Self {
        self.attrs.extend(attr.into().map(|attr| (name, attr)));
        self
    }

    pub(super) fn axis(self, name: &'static str, axis: usize) -> Self {
        self.attr(name, Attr::Int(axis as i64))
    }

    pub(super) fn axes(self, name: &'static str, axes: &[usize]) -> Self {
        self.ints(name, axes.iter().map(|&axis| axis as i64))
    }

    fn ints(self, name: &'static str, values: impl IntoIterator<Item = i64>) -> Self {
        self.attr(name, Attr::Ints(values.into_iter().collect()))
    }

    fn case(self, name: &'static str, case: &str) -> Self {
        self.attr(name, case_attr(STABLEHLO, name, case))
    }

    fn matrix(self, name: &'static str, rows: &[impl AsRef<[i64]>]) -> Self {
        let dims = [rows.len(), rows.first().map_or(2, |row| row.as_ref().len())].map(|size| size as i64);
        let numbers = rows.iter().flat_map(AsRef::as_ref).copied();
        let matrix = Tensor::from_scalars(TensorType::new(DType::I64, dims), numbers);
        self.attr(name, Attr::Dense(matrix.expect("the rows have one length")))
    }

    fn direction(self, dialect: &str, kind: Elementwise) -> Self {
        self.attr(DIRECTION, kind.direction().map(|case| case_attr(dialect, DIRECTION, case)))
    }

    fn precision(self, precision: Option<Precision>) -> Self {
        let both = |level: Precision| Attr::List(vec![case_attr(STABLEHLO, "precision", level.text()); 2]);
        self.attr("precision_config", precision.map(both))
    }

    fn steps(self, windows: &[Window]) -> Self {
        self.ints("window_strides", windows.iter().map(|window| window.stride))
            .matrix("padding", &windows.iter().map(|window| window.padding).collect_vec())
    }

    fn dilations(self, [bases, dilations]: [&'static str; 2], windows: &[Window]) -> Self {
        self.ints(bases, windows.iter().map(|window| window.base_dilation))
            .ints(dilations, windows.iter().map(|window| window.dilation))
    }

    pub(super) fn create(
        self,
        at: Cursor<'c>,
        location: Location<'c>,
        results: &[TensorType],
    ) -> Operation<'c> {
        let Self { name, operands, attrs, regions } = self;
        let results = &results.iter().map(Type::from).collect_vec();
        let new = NewOp { name: &name, operands: &operands, attrs: &attrs, results, regions: &regions };
        at.block().context().create(at, location, new)
    }

    fn regions(self, regions: impl Into<Vec<Block<'c>>>) -> Self {
        Self { regions: regions.into(), ..self }
    }
}

pub(super) fn rank<'c>(value: impl Into<Value<'c>>) -> usize {
    value.into().tensor_type().map_or(0, |ty| ty.dims.len())
}

fn row_major(rank: usize) -> Attr {
    Attr::Other(format!("dense<{:?}> : tensor<{rank}xindex>", (0..rank).rev().collect_vec()))
}

impl<'c, V: Copy + Into<Value<'c>>> Hlo<'c, V> {
    /// Makes the op, without any check. It takes its regions from wherever they are.
    pub fn create(self, at: Cursor<'c>, location: Location<'c>, results: &[TensorType]) -> Operation<'c> {
        self.parts(results).create(at, location, results)
    }

    /// The attributes that [`Self::create`] would give the op.
    pub fn attr_names(self, results: &[TensorType]) -> Vec<&'static str> {
        self.parts(results).attrs.into_iter().map(|(name, _)| name).collect()
    }

    fn parts(self, results: &[TensorType]) -> Parts<'c> {
        let op = |opcode: Opcode, operands: &[V]| Parts::new(opcode.text(), operands.iter().copied());
        match self {
            Self::Constant(value) => {
                let is_whole = *value.ty() == results[0];
                let attr =
                    if is_whole { Attr::Dense(value) } else { Attr::Splat(value, results[0].dims.clone()) };
                op(Opcode::Constant, &[]).attr("value", attr)
            }
            Self::ConstantLike { like, value } => {
                let scalar = Tensor::from_scalars(TensorType::new(results[0].dtype, []), [value]);
                op(Opcode::ConstantLike, &[like]).attr("value", scalar.ok().map(Attr::Number))
            }
            Self::Iota { axis } => op(Opcode::Iota, &[]).axis("iota_dimension", axis),

            Self::Elementwise { kind, operands } => {
                Parts::new(kind.text(), operands).direction(STABLEHLO, kind)
            }
            Self::Broadcasting { kind, operands, axes } => {
                let parts = Parts::new(kind.broadcasting_name(), operands).direction(CHLO, kind);
                if axes.is_empty() { parts } else { parts.axes("broadcast_dimensions", &axes) }
            }
            Self::ReducePrecision { operand, exponent_bits, mantissa_bits } => {
                op(Opcode::ReducePrecision, &[operand])
                    .attr("exponent_bits", Attr::Int32(exponent_bits))
                    .attr("mantissa_bits", Attr::Int32(mantissa_bits))
            }
            Self::Bitcast(operand) => op(Opcode::Bitcast, &[operand]),

            Self::Reshape(operand) => op(Opcode::Reshape, &[operand]),
            Self::Transpose { operand, permutation } => {
                op(Opcode::Transpose, &[operand]).axes("permutation", &permutation)
            }
            Self::Broadcast { operand, axes } => {
                op(Opcode::Broadcast, &[operand]).axes("broadcast_dimensions", &axes)
            }
            Self::DynamicBroadcast { operand, shape, axes } => {
                op(Opcode::DynamicBroadcast, &[operand, shape]).axes("broadcast_dimensions", &axes)
            }
            Self::DimensionSize { operand, axis } => {
                op(Opcode::DimensionSize, &[operand]).axis("dimension", axis)
            }
            Self::Slice { operand, starts, limits, strides } => op(Opcode::Slice, &[operand])
                .ints("start_indices", starts)
                .ints("limit_indices", limits)
                .ints("strides", strides),
            Self::Reverse { operand, axes } => op(Opcode::Reverse, &[operand]).axes("dimensions", &axes),
            Self::Pad { operand, fill, padding } => op(Opcode::Pad, &[operand, fill])
                .ints("edge_padding_low", padding.iter().map(|amounts| amounts[0]))
                .ints("edge_padding_high", padding.iter().map(|amounts| amounts[1]))
                .ints("interior_padding", padding.iter().map(|amounts| amounts[2])),
            Self::Concatenate { parts, axis } => op(Opcode::Concatenate, &parts).axis("dimension", axis),

            Self::DynamicSlice { operand, starts, sizes } => {
                op(Opcode::DynamicSlice, &chain([operand], starts).collect_vec()).ints("slice_sizes", sizes)
            }
            Self::DynamicUpdateSlice { operand, update, starts } => {
                op(Opcode::DynamicUpdateSlice, &chain([operand, update], starts).collect_vec())
            }
            Self::Gather { operand, indices, how } => op(Opcode::Gather, &[operand, indices])
                .ints("slice_sizes", how.slice_sizes.clone())
                .attr("dimension_numbers", Attr::Numbers(DimensionNumbers::gather(how, rank(indices) - 1))),
            Self::Scatter { operand, indices, updates, how, combine } => {
                let numbers = DimensionNumbers::scatter(how, rank(indices) - 1);
                op(Opcode::Scatter, &[operand, indices, updates])
                    .attr("scatter_dimension_numbers", Attr::Numbers(numbers))
                    .regions([combine])
            }

            Self::Dot { left, right, how, precision } => op(Opcode::Dot, &[left, right])
                .attr("dot_dimension_numbers", Attr::Numbers(DimensionNumbers::dot(how)))
                .precision(precision),
            Self::Convolution { input, kernel, how, precision } => op(Opcode::Convolution, &[input, kernel])
                .attr("dimension_numbers", convolution_layout(how.windows.len()))
                .steps(&how.windows)
                .dilations(["lhs_dilation", "rhs_dilation"], &how.windows)
                .attr("feature_group_count", Attr::Int(how.feature_groups))
                .attr("batch_group_count", Attr::Int(how.batch_groups))
                .precision(precision),
            Self::Fft { operand, kind, lengths } => {
                op(Opcode::Fft, &[operand]).case("fft_type", kind.text()).ints("fft_length", lengths)
            }
            Self::Cholesky(operand) => op(Opcode::Cholesky, &[operand]).attr("lower", Attr::Bool(true)),
            Self::TriangularSolve { matrix, right, lower, unit_diagonal } => {
                op(Opcode::TriangularSolve, &[matrix, right])
                    .attr("left_side", Attr::Bool(true))
                    .attr("lower", Attr::Bool(lower))
                    .attr("unit_diagonal", Attr::Bool(unit_diagonal))
                    .attr("transpose_a", case_attr(STABLEHLO, "transpose", "NO_TRANSPOSE"))
            }

            Self::Reduce { inputs, initial, axes, combine } => {
                op(Opcode::Reduce, &[inputs, initial].concat()).axes("dimensions", &axes).regions([combine])
            }
            Self::ReduceWindow { inputs, initial, windows, combine } => {
                op(Opcode::ReduceWindow, &[inputs, initial].concat())
                    .ints("window_dimensions", windows.iter().map(|window| window.size))
                    .steps(&windows)
                    .dilations(["base_dilations", "window_dilations"], &windows)
                    .regions([combine])
            }
            Self::SelectAndScatter { operand, source, initial, windows, keep, combine } => {
                op(Opcode::SelectAndScatter, &[operand, source, initial])
                    .ints("window_dimensions", windows.iter().map(|window| window.size))
                    .steps(&windows)
                    .regions([keep, combine])
            }
            Self::Sort { inputs, axis, before } => op(Opcode::Sort, &inputs)
                .axis("dimension", axis)
                .attr("is_stable", Attr::Bool(true))
                .regions([before]),
            Self::RandomBits { state, algorithm } => {
                op(Opcode::RandomBits, &[state]).case("rng_algorithm", algorithm.text())
            }

            Self::While { initial, condition, body } => {
                op(Opcode::While, &initial).regions([condition, body])
            }
            Self::Case { index, branches } => op(Opcode::Case, &[index]).regions(branches),
            Self::Return(values) => op(Opcode::Return, &values),
            Self::Barrier(values) => op(Opcode::Barrier, &values),

            Self::ReplicaId => op(Opcode::ReplicaId, &[]),
            Self::AllReduce { operand, groups, combine } => {
                op(Opcode::AllReduce, &[operand]).matrix("replica_groups", &groups).regions([combine])
            }
            Self::AllGather { operand, groups } => {
                op(Opcode::AllGather, &[operand]).axis("all_gather_dim", 0).matrix("replica_groups", &groups)
            }
            Self::ReduceScatter { operand, axis, groups, combine } => op(Opcode::ReduceScatter, &[operand])
                .axis("scatter_dimension", axis)
                .matrix("replica_groups", &groups)
                .regions([combine]),
            Self::AllToAll { operand, groups } => op(Opcode::AllToAll, &[operand])
                .axis("split_dimension", 0)
                .axis("concat_dimension", 0)
                .attr("split_count", groups.first().map(|group| Attr::Int(group.len() as i64)))
                .matrix("replica_groups", &groups),
            Self::Permute { operand, pairs } => {
                op(Opcode::Permute, &[operand]).matrix("source_target_pairs", &pairs)
            }
            Self::Sharding { operand, sharding, options } => op(Opcode::CustomCall, &[operand])
                .attr("call_target_name", Attr::string(SHARDING_TARGET))
                .attr(SHARDING, Attr::string(&sharding))
                .attr("backend_config", Attr::string(&options)),
            Self::Kernel { operands, code } => op(Opcode::CustomCall, &operands)
                .attr("call_target_name", Attr::string(tf2hlo_kernels::TARGET))
                // This version is XLA's foreign function interface.
                .attr("api_version", Attr::Int32(4))
                .attr("backend_config", Attr::Dict(vec![("code".into(), Attr::Ints(code))]))
                .attr("operand_layouts", Attr::List(operands.iter().map(|&x| row_major(rank(x))).collect()))
                .attr(
                    "result_layouts",
                    Attr::List(results.iter().map(|ty| row_major(ty.dims.len())).collect()),
                ),
            Self::Mask { operand, fill, extents } => {
                let sizes = extents.iter().map(|it| it.size);
                let numbers = extents
                    .iter()
                    .flat_map(|it| [it.axis as i64, it.stride, it.capacity, it.is_filled.into()]);
                op(Opcode::CustomCall, &chain([operand, fill], sizes).collect_vec())
                    .attr("call_target_name", Attr::string(MASK_TARGET))
                    .ints("backend_config", numbers)
            }

            Self::Other => unreachable!("`Other` is only ever read"),
        }
    }
}
