//! Each StableHLO op's opcode and attributes in HLO.

use itertools::{Itertools, izip};
use tf2hlo_tensor::{DType, TensorType};

use super::syntax::{Shape, list, quoted};
use super::{Computation, Instruction, tensor_type, unknown};
use crate::builder::{Dot, Gather, Scatter, axes_of, ints_of, padding_of};
use crate::error::{Result, unsupported};
use crate::ir::{Attr, Operation};

/// The ops that have no attributes, and the same name in HLO but for hyphens.
#[rustfmt::skip]
const PLAIN: &[&str] = &[
    "abs", "add", "and", "atan2", "bitcast_convert", "ceil", "complex", "convert", "cosine", "divide",
    "dynamic_update_slice", "exponential", "exponential_minus_one", "floor", "imag", "is_finite", "log",
    "log_plus_one", "logistic", "maximum", "minimum", "multiply", "negate", "not", "or", "popcnt", "power",
    "real", "remainder", "reshape", "round_nearest_afz", "round_nearest_even", "rsqrt", "select",
    "shift_left", "shift_right_arithmetic", "shift_right_logical", "sign", "sine", "sqrt", "subtract", "tan",
    "tanh", "xor",
];

/// The attributes that are printed. Any other could change an op's meaning, so it is refused.
#[rustfmt::skip]
const ATTRIBUTES: &[&str] = &[
    "base_dilations", "batch_group_count", "broadcast_dimensions", "comparison_direction", "dimension",
    "dimension_numbers", "dimensions", "dot_dimension_numbers", "edge_padding_high", "edge_padding_low",
    "exponent_bits", "feature_group_count", "fft_length", "fft_type", "interior_padding", "iota_dimension",
    "is_stable", "left_side", "lhs_dilation", "limit_indices", "lower", "mantissa_bits", "padding",
    "permutation", "precision_config", "rhs_dilation", "rng_algorithm", "scatter_dimension_numbers",
    "slice_sizes", "start_indices", "strides", "transpose_a", "unit_diagonal", "window_dilations",
    "window_dimensions", "window_strides",
    "all_gather_dim", "backend_config", "call_target_name", "concat_dimension", "mhlo.sharding",
    "replica_groups", "scatter_dimension", "source_target_pairs", "split_count", "split_dimension",
];

impl<'c> Computation<'_, 'c> {
    /// Prints an op. The instruction is its only result, or a tuple that starts with its results.
    pub(super) fn op(&mut self, op: Operation<'c>) -> Result<Instruction> {
        let name = op.name().strip_prefix("stablehlo.").ok_or_else(|| unknown(op))?;
        if let Some(attr) = op.attr_names().into_iter().find(|attr| !ATTRIBUTES.contains(attr)) {
            return Err(unsupported!(
                "{}: `{}` with `{attr}` has no form in HLO text",
                op.location(),
                op.name()
            ));
        }
        match name {
            "while" => return self.while_loop(op),
            "case" => return self.case(op),
            "broadcast_in_dim" => return self.broadcast(op),
            _ => {}
        }
        let mut operands = self.all(&op.operands())?;
        let shape = match &op.results()[..] {
            &[only] => Shape::of(only)?,
            several => Shape::tuple_of(several)?,
        };
        match (name, &shape) {
            // HLO does not broadcast a scalar condition.
            ("select", Shape::Array(ty)) if operand_dims(op, 0)? != ty.dims => {
                operands[0] = self.spread(operands[0].clone(), TensorType::new(DType::Bool, &*ty.dims));
            }
            ("optimization_barrier", Shape::Tuple(_)) => operands = vec![self.tuple(&operands)],
            _ => {}
        }
        let mut attrs = attributes(op, name)?;
        attrs.extend(precision(op));
        let roles: &[_] = if name == "select_and_scatter" { &["select", "scatter"] } else { &["to_apply"] };
        for (role, region) in roles.iter().zip(op.regions()) {
            attrs.push(format!("{role}={}", self.scalar_function(region)?));
        }
        let opcode = match name {
            "dot_general" => "dot",
            "optimization_barrier" => "opt-barrier",
            same => &same.replace('_', "-"),
        };
        Ok(self.add(opcode, shape, &operands, &attrs))
    }

    /// Repeats a scalar.
    pub(super) fn spread(&mut self, scalar: Instruction, ty: TensorType) -> Instruction {
        self.add("broadcast", Shape::Array(ty), &[scalar], &["dimensions={}".to_owned()])
    }

    /// HLO's broadcast only adds axes: it neither stretches one of size 1 nor reorders them.
    fn broadcast(&mut self, op: Operation<'c>) -> Result<Instruction> {
        let ([operand], &[result]) = (op.operand_array()?, &op.results()[..]) else {
            return Err(unknown(op));
        };
        let (from, to, mut x) = (tensor_type(operand)?, tensor_type(result)?, self.value(operand)?);
        let axes = izip!(axes_of(op, "broadcast_dimensions"), from.dims.iter().copied());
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

/// The precision of a product's operands, if it states one.
fn precision(op: Operation) -> Option<String> {
    let Attr::List(levels) = op.attr("precision_config")? else { return None };
    let levels = levels.iter().filter_map(|level| match level {
        Attr::Dialect(_, text) => Some(text.strip_prefix("precision ")?.to_lowercase()),
        _ => None,
    });
    Some(list("operand_precision", levels))
}

/// All attributes but the precision and those that name computations.
fn attributes(op: Operation, name: &str) -> Result<Vec<String>> {
    let ints = |attr| ints_of(op, attr);
    let dimensions = |attr| list("dimensions", ints(attr));
    let same = |attr: &str| Ok::<_, crate::Error>(format!("{attr}={}", word(op, attr)?));
    // The builder puts the index vector on the last axis of the indices.
    let index_vector = |dims: &[i64]| format!("index_vector_dim={}", dims.len().saturating_sub(1));
    Ok(match name {
        _ if PLAIN.contains(&name) => Vec::new(),
        "optimization_barrier" | "replica_id" => Vec::new(),
        "all_reduce" => vec![rows(op, "replica_groups")?],
        "all_gather" => vec![rows(op, "replica_groups")?, dimensions("all_gather_dim")],
        "reduce_scatter" => vec![rows(op, "replica_groups")?, dimensions("scatter_dimension")],
        "all_to_all" if ints("split_dimension") == ints("concat_dimension") => {
            vec![rows(op, "replica_groups")?, dimensions("split_dimension")]
        }
        "collective_permute" => vec![rows(op, "source_target_pairs")?],
        "custom_call" if op.text_attr("call_target_name").as_deref() == Some("Sharding") => {
            let text = |attr| op.text_attr(attr).unwrap_or_default();
            vec![
                "custom_call_target=\"Sharding\"".to_owned(),
                format!("sharding={}", text("mhlo.sharding")),
                format!("backend_config={}", quoted(&text("backend_config"))),
            ]
        }
        "compare" => vec![format!("direction={}", word(op, "comparison_direction")?)],
        "iota" => vec![same("iota_dimension")?],
        "transpose" => vec![dimensions("permutation")],
        "concatenate" => vec![dimensions("dimension")],
        "reverse" | "reduce" => vec![dimensions("dimensions")],
        "sort" => vec![dimensions("dimension"), same("is_stable")?],
        "dynamic_slice" => vec![list("dynamic_slice_sizes", ints("slice_sizes"))],
        "slice" => {
            let ranges = izip!(ints("start_indices"), ints("limit_indices"), ints("strides"));
            vec![list("slice", ranges.map(|(start, limit, stride)| format!("[{start}:{limit}:{stride}]")))]
        }
        "pad" => {
            let axes = izip!(ints("edge_padding_low"), ints("edge_padding_high"), ints("interior_padding"));
            vec![format!("padding={}", axes.map(|(low, high, gap)| format!("{low}_{high}_{gap}")).join("x"))]
        }
        "gather" => {
            let how = Gather::of(op);
            vec![
                list("offset_dims", how.offset_dims),
                list("collapsed_slice_dims", how.collapsed_slice_dims),
                list("start_index_map", how.start_index_map),
                index_vector(operand_dims(op, 1)?),
                list("slice_sizes", how.slice_sizes),
            ]
        }
        "scatter" => {
            let how = Scatter::of(op);
            vec![
                list("update_window_dims", how.update_window_dims),
                list("inserted_window_dims", how.inserted_window_dims),
                list("scatter_dims_to_operand_dims", how.scatter_dims_to_operand_dims),
                index_vector(operand_dims(op, 1)?),
            ]
        }
        "dot_general" => {
            let Dot { batch, contract } = Dot::of(op);
            let names = ["lhs_batch_dims", "rhs_batch_dims", "lhs_contracting_dims", "rhs_contracting_dims"];
            let lists = izip!(names, batch.into_iter().chain(contract)).filter(|(_, axes)| !axes.is_empty());
            lists.map(|(name, axes)| list(name, axes)).collect()
        }
        "convolution" => {
            // The builder has one layout: `[batch, space..., in]` by `[space..., in, out]`.
            let [taps @ .., _, _] = operand_dims(op, 1)? else { return Err(unknown(op)) };
            if taps.len() > 10 {
                return Err(unsupported!("{}: HLO text has labels for 10 spatial axes", op.location()));
            }
            let space = (0..taps.len()).join("");
            let labels = format!("dim_labels=b{space}f_{space}io->b{space}f");
            let window = window(op, taps, ["lhs_dilation", "rhs_dilation"]);
            window
                .into_iter()
                .chain([labels, same("feature_group_count")?, same("batch_group_count")?])
                .collect()
        }
        "reduce_window" | "select_and_scatter" => {
            Vec::from_iter(window(op, &ints("window_dimensions"), ["base_dilations", "window_dilations"]))
        }
        "fft" => vec![same("fft_type")?, list("fft_length", ints("fft_length"))],
        "cholesky" => vec![same("lower")?],
        "triangular_solve" => {
            ["left_side", "lower", "unit_diagonal", "transpose_a"].into_iter().map(same).try_collect()?
        }
        "reduce_precision" => vec![same("exponent_bits")?, same("mantissa_bits")?],
        "rng_bit_generator" => vec![format!("algorithm=rng_{}", word(op, "rng_algorithm")?.to_lowercase())],
        _ => return Err(unknown(op)),
    })
}

/// A matrix of replicas' numbers, as `name={{0,1},{2,3}}`.
fn rows(op: Operation, name: &str) -> Result<String> {
    let (numbers, dims) = match op.attr(name) {
        Some(Attr::Dense(numbers)) => (numbers.clone(), numbers.dims().to_vec()),
        Some(Attr::Splat(number, dims)) => (number, dims),
        _ => return Err(unknown(op)),
    };
    let (&[count, length], mut numbers) = (&dims[..], numbers.scalars().cycle()) else {
        return Err(unknown(op));
    };
    Ok(list(name, (0..count).map(|_| format!("{{{}}}", numbers.by_ref().take(length as usize).join(",")))))
}

fn operand_dims<'c>(op: Operation<'c>, index: usize) -> Result<&'c [i64]> {
    Ok(&tensor_type(*op.operands().get(index).ok_or_else(|| unknown(op))?)?.dims)
}

/// An attribute that is a number, a flag, or a case of an enum.
fn word(op: Operation, name: &str) -> Result<String> {
    let word = match op.attr(name) {
        Some(Attr::Dialect(_, text)) => text.split_once(' ').map(|(_, case)| case.to_owned()),
        other => other.and_then(|attr| attr.as_scalar()).map(|scalar| scalar.to_string()),
    };
    word.ok_or_else(|| op.error(format!("has no `{name}`")))
}

/// `window={...}`, without the fields that are at their defaults. A scalar has none.
fn window(op: Operation, sizes: &[i64], [base_dilations, dilations]: [&str; 2]) -> Option<String> {
    let mut fields = vec![format!("size={}", sizes.iter().join("x"))];
    for (field, attr) in
        [("stride", "window_strides"), ("lhs_dilate", base_dilations), ("rhs_dilate", dilations)]
    {
        let steps = ints_of(op, attr);
        if steps.iter().any(|&step| step != 1) {
            fields.push(format!("{field}={}", steps.iter().join("x")));
        }
    }
    let padding = padding_of(op);
    if padding.iter().any(|&edges| edges != [0, 0]) {
        fields.push(format!("pad={}", padding.iter().map(|[low, high]| format!("{low}_{high}")).join("x")));
    }
    (!sizes.is_empty()).then(|| format!("window={{{}}}", fields.join(" ")))
}
