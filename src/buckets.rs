//! Padding the rows of inputs to a few sizes, so that a stream of calls stops compiling.

use tf2hlo_compiler::Model;
use tf2hlo_program::Program;

use crate::{Request, Shape, Tensors};

/// A power of two up to 16, and then two sizes for each doubling.
fn bucket(rows: i64) -> i64 {
    let power = (rows as u64).next_power_of_two();
    (if power <= 16 { power } else { (rows as u64).next_multiple_of(power / 4) }) as i64
}

/// Whether the program takes these inputs with no more padding than their bucket has.
pub fn fits(program: &Program, inputs: &Tensors) -> bool {
    let is_snug = |rows: &tf2hlo_program::Rows| {
        rows.count(inputs).is_some_and(|count| rows.capacity < bucket(count) + program.devices() as i64)
    };
    program.accepts(inputs) && program.rows.as_ref().is_none_or(is_snug)
}

/// The inputs whose number of rows is not what `earlier` was compiled for, unless more differs.
pub fn changed_rows(earlier: &Program, inputs: &Tensors) -> Option<Vec<String>> {
    let mut changed = Vec::new();
    for input in &earlier.inputs {
        let (dims, before) = (inputs.get(&input.name)?.dims(), &input.ty.dims);
        if dims.get(1..) != before.get(1..) {
            return None;
        }
        changed.extend((dims != before).then(|| input.name.clone()));
    }
    Some(changed)
}

/// The inputs that share the first size of the largest.
pub fn likely_rows(inputs: &Tensors) -> Vec<String> {
    let rows = inputs.values().max_by_key(|x| x.count()).and_then(|x| x.dims().first());
    let named = inputs.iter().filter(|(_, x)| rows.is_some() && x.dims().first() == rows);
    named.map(|(name, _)| name.clone()).collect()
}

/// A program that also takes fewer rows of these inputs, if those are proved to be independent.
/// It takes those of the request, or if `round_up`, all that their bucket holds.
pub fn lower(model: &Model, request: &Request, rows: Vec<String>, round_up: bool) -> Option<Program> {
    let mut padded = request.clone();
    for name in &rows {
        let mut dims = request.inputs.get(name)?.dims().to_vec();
        let count = dims.first_mut().filter(|count| **count > 0)?;
        *count = if round_up { bucket(*count) } else { *count };
        padded.shapes.insert(name.clone(), Shape::new(&dims));
    }
    padded.rows = Some(rows).filter(|rows| !rows.is_empty())?;
    // Whatever fails here either fails again for the exact shapes, or was due to the padding.
    model.lower(&padded).ok().filter(|program| program.accepts(&request.inputs))
}
