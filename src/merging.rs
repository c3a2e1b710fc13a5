//! Asking the compiler which calls of a signature a server may join.

use tf2hlo_compiler::{Model as Source, Open};
use tf2hlo_program::{Expr, Mergeable, Region, Symbol};

use crate::{Request, Signature, ranges};

/// Which calls may be joined, or why none.
pub type Verdict = Result<Mergeable, String>;

const ROWS_IN_SAMPLE: i64 = 5;
/// A verdict for a call covers its other open sizes up to this.
const MAX_SIZE: i64 = 1 << 12;

/// The verdict for calls like the request's, of up to `most_rows` together. Each input must have rows.
pub fn of_call(source: &Source, signature: &Signature, mut request: Request, most_rows: i64) -> Verdict {
    let rows = Symbol { name: Symbol::ROWS.to_owned(), range: [1, most_rows] };
    let mut region = Region { symbols: vec![rows], ..Region::default() };
    let mut sample = vec![ROWS_IN_SAMPLE.min(most_rows)];
    for (name, input) in &request.inputs {
        let declared = signature.input(name).ok().and_then(|port| port.shape.dims()).unwrap_or_default();
        let mut sizes = vec![Expr::symbol(0)];
        for (axis, &size) in input.dims().iter().enumerate().skip(1) {
            if declared.get(axis) == Some(&size) || !(1..=MAX_SIZE).contains(&size) {
                sizes.push(size.into());
                continue;
            }
            // Sizes that are equal in this call, such as those of tokens and of their mask, stay so.
            sizes.push(Expr::symbol((1..sample.len()).find(|&at| sample[at] == size).unwrap_or_else(|| {
                region.symbols.push(Symbol { name: format!("{name}[{axis}]"), range: [1, MAX_SIZE] });
                sample.push(size);
                sample.len() - 1
            })));
        }
        region.inputs.push((name.clone(), sizes));
    }
    request.open = Some(Open { region, sample, ..Open::default() });
    source.mergeable(&request, 0)
}

/// The verdict for the ranges of a bundle.
pub fn of_ranges(source: &Source, request: &Request, region: &Region) -> Verdict {
    let first = region.inputs.first().and_then(|(_, sizes)| sizes.first()?.as_symbol());
    let is_only_first = |rows: &usize| {
        let has_rows =
            |sizes: &[Expr]| sizes.iter().rposition(|size| size.as_symbol() == Some(*rows)) == Some(0);
        region.inputs.iter().all(|(_, sizes)| has_rows(sizes))
    };
    let rows = first.filter(is_only_first).ok_or("its inputs do not share one range for their first axes")?;
    let (mut region, mut request) = (region.clone(), request.clone());
    let [least, most] = &mut region.symbols[rows].range;
    *least = (*most).min(1).max(*least);
    request.open = Some(ranges::with_sample(source, &request, region).map_err(|error| error.to_string())?.0);
    source.mergeable(&request, rows)
}
