//! Each StableHLO op's opcode and attributes in HLO.

use itertools::{Itertools, izip};
use tf2hlo_tensor::{DType, TensorType};

use super::syntax::{Shape, list, quoted};
use super::{Computation, Instruction, tensor_type, unknown};
use crate::error::{Result, unsupported};
use crate::ir::hlo::{Dot, Elementwise, Hlo, Precision, SHARDING_TARGET, Window};
use crate::ir::{Operation, Value};

impl<'c> Computation<'_, 'c> {
    /// Prints an op. The instruction is its only result, or a tuple that starts with its results.
    pub(super) fn op(&mut self, op: Operation<'c>) -> Result<Instruction> {
        let view = op.view();
        match view {
            Hlo::While { condition, body, .. } => return self.while_loop(op, condition, body),
            Hlo::Case { .. } => return self.case(op),
            Hlo::Broadcast { operand, axes } => return self.broadcast(operand, axes, op.results()[0]),
            _ => {}
        }
        let mut operands = self.all(&op.operands())?;
        let shape = match &op.results()[..] {
            &[only] => Shape::of(only)?,
            several => Shape::tuple_of(several)?,
        };
        match (&view, &shape) {
            // HLO does not broadcast a scalar condition.
            (Hlo::Elementwise { kind: Elementwise::Select, operands: given }, Shape::Array(ty))
                if tensor_type(given[0])?.dims != ty.dims =>
            {
                operands[0] = self.spread(operands[0].clone(), TensorType::new(DType::Bool, &*ty.dims));
            }
            (Hlo::Barrier(_), Shape::Tuple(_)) => operands = vec![self.tuple(&operands)],
            _ => {}
        }
        let roles: &[_] =
            if let Hlo::SelectAndScatter { .. } = view { &["select", "scatter"] } else { &["to_apply"] };
        let opcode = match view {
            Hlo::Dot { .. } => "dot",
            Hlo::Barrier(_) => "opt-barrier",
            // The others have StableHLO's name, with hyphens.
            _ => &op.name().rsplit('.').next().unwrap_or_default().replace('_', "-"),
        };
        let mut attrs = attributes(op, view)?;
        for (role, region) in roles.iter().zip(op.regions()) {
            attrs.push(format!("{role}={}", self.scalar_function(region)?));
        }
        Ok(self.add(opcode, shape, &operands, &attrs))
    }

    /// Repeats a scalar.
    pub(super) fn spread(&mut self, scalar: Instruction, ty: TensorType) -> Instruction {
        self.add("broadcast", Shape::Array(ty), &[scalar], &["dimensions={}".to_owned()])
    }

    /// HLO's broadcast only adds axes: it neither stretches one of size 1 nor reorders them.
    fn broadcast(&mut self, operand: Value<'c>, axes: Vec<usize>, result: Value<'c>) -> Result<Instruction> {
        let (from, to, mut x) = (tensor_type(operand)?, tensor_type(result)?, self.value(operand)?);
        let axes = izip!(axes, from.dims.iter().copied());
        let mut kept = axes.filter(|(axis, size)| to.dims.get(*axis) == Some(size)).collect_vec();
        let shape = |axes: &[(usize, i64)]| {
            Shape::Array(TensorType::new(to.dtype, axes.iter().map(|&(_, size)| size).collect_vec()))
        };
        if kept.len() < from.dims.len() {
            x = self.add("reshape", shape(&kept), &[x], &[]);
        }
        if !kept.is_sorted() {
            let order = list("dimensions", (0..kept.len()).sorted_by_key(|&index| kept[index]));
            kept.sort();
            x = self.add("transpose", shape(&kept), &[x], &[order]);
        }
        let attrs = [list("dimensions", kept.iter().map(|(axis, _)| axis))];
        Ok(self.add("broadcast", Shape::of(result)?, &[x], &attrs))
    }
}

/// All attributes but those that name computations.
fn attributes(op: Operation, view: Hlo) -> Result<Vec<String>> {
    let dimensions = |axes: &[usize]| list("dimensions", axes);
    let groups = |groups| matrix("replica_groups", groups);
    // The builder puts the index vector on the last axis of the indices.
    let index_vector =
        |indices| tensor_type(indices).map(|ty| format!("index_vector_dim={}", ty.dims.len() - 1));
    let precision = |level: Option<Precision>| {
        level.map(|level| list("operand_precision", [&level.text().to_lowercase(); 2]))
    };
    Ok(match view {
        Hlo::Elementwise { kind, .. } if !kind.is_special() => {
            Vec::from_iter(kind.direction().map(|direction| format!("direction={direction}")))
        }
        Hlo::Bitcast(_)
        | Hlo::Reshape(_)
        | Hlo::DynamicUpdateSlice { .. }
        | Hlo::Barrier(_)
        | Hlo::ReplicaId => Vec::new(),
        Hlo::AllReduce { groups: all, .. } => vec![groups(all)],
        Hlo::AllGather { groups: all, .. } | Hlo::AllToAll { groups: all, .. } => {
            vec![groups(all), dimensions(&[0])]
        }
        Hlo::ReduceScatter { axis, groups: all, .. } => vec![groups(all), dimensions(&[axis])],
        Hlo::Permute { pairs, .. } => vec![matrix("source_target_pairs", pairs)],
        Hlo::Sharding { sharding, options, .. } => vec![
            format!("custom_call_target={}", quoted(SHARDING_TARGET)),
            format!("sharding={sharding}"),
            format!("backend_config={}", quoted(&options)),
        ],
        Hlo::Iota { axis } => vec![format!("iota_dimension={axis}")],
        Hlo::Transpose { permutation: axes, .. } | Hlo::Reverse { axes, .. } | Hlo::Reduce { axes, .. } => {
            vec![dimensions(&axes)]
        }
        Hlo::Concatenate { axis, .. } => vec![dimensions(&[axis])],
        Hlo::Sort { axis, .. } => vec![dimensions(&[axis]), "is_stable=true".to_owned()],
        Hlo::DynamicSlice { sizes, .. } => vec![list("dynamic_slice_sizes", sizes)],
        Hlo::Slice { starts, limits, strides, .. } => {
            let ranges = izip!(starts, limits, strides);
            vec![list("slice", ranges.map(|(start, limit, stride)| format!("[{start}:{limit}:{stride}]")))]
        }
        Hlo::Pad { padding, .. } => {
            vec![format!("padding={}", padding.iter().map(|amounts| amounts.iter().join("_")).join("x"))]
        }
        Hlo::Gather { indices, how, .. } => vec![
            list("offset_dims", how.offset_dims),
            list("collapsed_slice_dims", how.collapsed_slice_dims),
            list("start_index_map", how.start_index_map),
            index_vector(indices)?,
            list("slice_sizes", how.slice_sizes),
        ],
        Hlo::Scatter { indices, how, .. } => vec![
            list("update_window_dims", how.update_window_dims),
            list("inserted_window_dims", how.inserted_window_dims),
            list("scatter_dims_to_operand_dims", how.scatter_dims_to_operand_dims),
            index_vector(indices)?,
        ],
        Hlo::Dot { how: Dot { batch, contract }, precision: level, .. } => {
            let names = ["lhs_batch_dims", "rhs_batch_dims", "lhs_contracting_dims", "rhs_contracting_dims"];
            let lists = izip!(names, batch.into_iter().chain(contract)).filter(|(_, axes)| !axes.is_empty());
            lists.map(|(name, axes)| list(name, axes)).chain(precision(level)).collect()
        }
        Hlo::Convolution { how, precision: level, .. } => {
            if how.windows.len() > 10 {
                return Err(unsupported!("{}: HLO text has labels for 10 spatial axes", op.location()));
            }
            let space = (0..how.windows.len()).join("");
            let layout = [
                format!("dim_labels=b{space}f_{space}io->b{space}f"),
                format!("feature_group_count={}", how.feature_groups),
                format!("batch_group_count={}", how.batch_groups),
            ];
            window(&how.windows).into_iter().chain(layout).chain(precision(level)).collect()
        }
        Hlo::ReduceWindow { windows, .. } | Hlo::SelectAndScatter { windows, .. } => {
            Vec::from_iter(window(&windows))
        }
        Hlo::Fft { kind, lengths, .. } => {
            vec![format!("fft_type={}", kind.text()), list("fft_length", lengths)]
        }
        Hlo::Cholesky(_) => vec!["lower=true".to_owned()],
        Hlo::TriangularSolve { lower, unit_diagonal, .. } => {
            vec![format!(
                "left_side=true, lower={lower}, unit_diagonal={unit_diagonal}, transpose_a=NO_TRANSPOSE"
            )]
        }
        Hlo::ReducePrecision { exponent_bits, mantissa_bits, .. } => {
            vec![format!("exponent_bits={exponent_bits}, mantissa_bits={mantissa_bits}")]
        }
        Hlo::RandomBits { algorithm, .. } => {
            vec![format!("algorithm=rng_{}", algorithm.text().to_lowercase())]
        }
        _ => return Err(unknown(op)),
    })
}

/// `name={{0,1},{2,3}}`.
fn matrix(name: &str, rows: Vec<Vec<i64>>) -> String {
    list(name, rows.iter().map(|row| format!("{{{}}}", row.iter().join(","))))
}

/// `window={...}`, without the fields that are at their defaults. A scalar has none.
fn window(windows: &[Window]) -> Option<String> {
    let field = |name: &str, text: fn(&Window) -> String| {
        let is_given = name == "size" || windows.iter().any(|window| text(window) != text(&Window::UNIT));
        is_given.then(|| format!("{name}={}", windows.iter().map(text).join("x")))
    };
    let fields = [
        field("size", |window| window.size.to_string()),
        field("stride", |window| window.stride.to_string()),
        field("lhs_dilate", |window| window.base_dilation.to_string()),
        field("rhs_dilate", |window| window.dilation.to_string()),
        field("pad", |window| window.padding.iter().join("_")),
    ];
    (!windows.is_empty()).then(|| format!("window={{{}}}", fields.into_iter().flatten().join(" ")))
}
