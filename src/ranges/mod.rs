//! Requests in which sizes have names.

mod cover;
mod search;

use indexmap::IndexMap;
use itertools::Itertools;
use tf2hlo_compiler::{Error, Model as Source, Open};
use tf2hlo_program::{Expr, Region, Symbol};

use crate::{Dim, OpenShape, Port, Request, Shape, Signature};
pub use cover::cover;

/// The greatest size that a range may have, and that an exported size has without one.
const MAX_SIZE: i64 = i32::MAX as i64;

/// The inputs that a name stands for. A `*` in it is any text.
pub fn inputs_named<'s>(signature: &'s Signature, name: &str) -> Result<Vec<&'s Port>, Error> {
    let matches = |port: &&Port| {
        let mut parts = name.split('*');
        let rest = parts.next().and_then(|first| port.name.strip_prefix(first));
        let rest = rest.zip(parts.next_back()).and_then(|(rest, last)| rest.strip_suffix(last));
        rest.is_some_and(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some())
    };
    let ports = signature.inputs.iter().filter(matches).collect_vec();
    Ok(if ports.is_empty() { vec![signature.input(name)?] } else { ports })
}

/// The request with only inputs' own names in `shapes`, and the region of those that have named sizes.
/// An input's own name counts for more than one with a `*`.
pub fn resolve(
    signature: &Signature,
    request: &Request,
    needs_ranges: bool,
) -> Result<(Request, Option<Region>), Error> {
    if request.open_shapes.is_empty()
        && request.ranges.is_empty()
        && !request.shapes.keys().any(|it| it.contains('*'))
    {
        return Ok((request.clone(), None));
    }
    let fixed = request.shapes.iter().map(|(name, shape)| (name, Err(shape.clone())));
    let open = request.open_shapes.iter().map(|(name, shape)| (name, shape.fixed().map_or(Ok(shape), Err)));
    let mut shapes: IndexMap<&str, (&Port, Result<&OpenShape, Shape>)> = IndexMap::new();
    for (name, shape) in fixed.chain(open).sorted_by_key(|(name, _)| !name.contains('*')) {
        shapes.extend(
            inputs_named(signature, name)?.into_iter().map(|port| (&*port.name, (port, shape.clone()))),
        );
    }
    let (mut resolved, mut region) = (request.clone(), Region::default());
    (resolved.shapes, resolved.open_shapes, resolved.ranges) = Default::default();
    for (port, shape) in shapes.into_values() {
        let shape = match shape {
            Ok(shape) => shape,
            Err(shape) => {
                resolved.shapes.insert(port.name.clone(), shape);
                continue;
            }
        };
        let mut sizes = Vec::new();
        for dim in &shape.0 {
            sizes.push(match dim {
                Dim::Fixed(size) => Expr::from(*size),
                Dim::Named(name) => Expr::symbol(symbol(&mut region, name, request, needs_ranges)?),
            });
        }
        // Both ends of each range must be sizes that the model takes.
        for end in if needs_ranges { 0..2 } else { 0..0 } {
            let values = region.symbols.iter().map(|symbol| symbol.range[end]).collect_vec();
            port.check_shape(&sizes.iter().filter_map(|size| size.evaluate(&values)).collect_vec())?;
        }
        let declared =
            port.shape.dims().map(|dims| dims.iter().map(|&size| (size >= 0).then_some(size)).collect_vec());
        let fits = |declared: Vec<Option<i64>>| {
            declared.len() == sizes.len()
                && declared.iter().zip(&sizes).all(|(own, size)| own.is_none() || *own == size.as_constant())
        };
        if !needs_ranges && !declared.is_none_or(fits) {
            return Err(Error::Input(format!(
                "input `{}` has shape {shape}, expected {}",
                port.name, port.shape
            )));
        }
        region.inputs.push((port.name.clone(), sizes));
    }
    if let Some(unused) = request.ranges.keys().find(|name| !region.names().contains(&name.as_str())) {
        return Err(Error::Input(format!("`{unused}` has a range, and no input's shape has that name")));
    }
    Ok((resolved, Some(region).filter(|region| !region.symbols.is_empty())))
}

fn symbol(region: &mut Region, name: &str, request: &Request, needs_range: bool) -> Result<usize, Error> {
    if let Some(index) = region.names().iter().position(|known| *known == name) {
        return Ok(index);
    }
    let range = match request.ranges.get(name).map(|range| [*range.start(), *range.end()]) {
        Some([least, most]) if 0 <= least && least <= most && most <= MAX_SIZE => [least, most],
        Some([least, most]) => {
            let why = format!(
                "the range of `{name}` is {least}..{most}, expected rising sizes from 0 to {MAX_SIZE}"
            );
            return Err(Error::Input(why));
        }
        None if needs_range => {
            return Err(Error::Input(format!(
                "a bundle needs a range for the size `{name}`, such as {name}=1..64"
            )));
        }
        None => [1, MAX_SIZE],
    };
    region.symbols.push(Symbol { name: name.to_owned(), range });
    Ok(region.symbols.len() - 1)
}

/// Open sizes with a sample that the model takes, if one of a few likely ones is, and the guards for it.
pub fn with_sample(
    source: &Source,
    request: &Request,
    region: Region,
) -> Result<(Open, Option<Vec<tf2hlo_program::Guard>>), Error> {
    // Multiples of 32 suit most poolings. The sizes differ first, so that none seem equal by chance.
    let likely: [fn(i64) -> i64; 5] = [|n| 64 + 32 * n, |n| 4 + n, |_| 64, |_| 4, |_| 224];
    let open = |size: fn(i64) -> i64| {
        let sample = region.symbols.iter().zip(0..).map(|(it, n)| size(n).clamp(it.range[0], it.range[1]));
        Open { sample: sample.collect(), region: region.clone(), ..Open::default() }
    };
    let mut request = request.clone();
    for size in likely {
        request.open = Some(open(size));
        if let (guards, Ok(())) = source.explore(&request)? {
            return Ok((open(size), Some(guards)));
        }
    }
    Ok((open(likely[0]), None))
}

/// Each axis that a signature leaves open, as in `ids[1]`, with the node that pins its size if one does.
/// It is empty if the signature cannot be lowered for any likely sizes.
pub fn open_axes(source: &Source, signature: &Signature) -> Result<Vec<(String, Option<String>)>, Error> {
    let (mut region, mut request) = (Region::default(), Request::default());
    request.signature = Some(signature.name.clone());
    for port in signature.inputs.iter().filter(|port| !port.optional) {
        let mut size = |(axis, &size): (usize, &i64)| {
            if size >= 0 {
                return size.into();
            }
            region.symbols.push(Symbol { name: format!("{}[{axis}]", port.name), range: [1, 1 << 12] });
            Expr::symbol(region.symbols.len() - 1)
        };
        let Some(dims) = port.shape.dims() else { return Ok(Vec::new()) };
        let sizes = dims.iter().enumerate().map(&mut size).collect();
        region.inputs.push((port.name.clone(), sizes));
    }
    if region.symbols.is_empty() {
        return Ok(Vec::new());
    }
    let (open, guards) = with_sample(source, &request, region)?;
    let Some(guards) = guards else { return Ok(Vec::new()) };
    // A size that must equal a pinned one is pinned too.
    let mut pinned_by = vec![None; open.sample.len()];
    for guard in guards.iter().rev().filter(|guard| guard.relation == tf2hlo_program::Relation::Zero) {
        let symbols = guard.expr.symbols();
        let is_fixed = symbols.len() == 1
            && guard
                .expr
                .terms()
                .iter()
                .all(|(atoms, _)| matches!(atoms[..], [] | [tf2hlo_program::Atom::Symbol(_)]));
        let node =
            if is_fixed { Some(&guard.node) } else { symbols.iter().find_map(|&symbol| pinned_by[symbol]) };
        symbols.into_iter().for_each(|symbol| pinned_by[symbol] = pinned_by[symbol].or(node));
    }
    Ok(open
        .region
        .symbols
        .into_iter()
        .zip(pinned_by)
        .map(|(symbol, node)| (symbol.name, node.cloned()))
        .collect())
}
