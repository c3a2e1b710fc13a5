//! Programs that between them take every size in some ranges.
//!
//! The ranges fall into cases, in each of which the rules make the same choices. A case is found by
//! lowering for one of its sizes, and the next by turning one of its guards round. Each case that
//! TensorFlow would accept gets a program for each set of capacities that it has sizes for.

use itertools::Itertools;
use tf2hlo_compiler::{Error, Model as Source, Open};
use tf2hlo_program::{Bounds, Check, Guard, Ranges, Region, capacity_for};

use super::search::{find, opposite};
use crate::{Request, padding_test};

const MAX_CASES: usize = 128;
/// The most programs, with all the cases.
const MAX_PROGRAMS: usize = 128;
/// A size that a node pins gets a program for each value, if it has no more than these.
const MAX_PINNED: usize = 8;
/// Where a size can be much larger, less room than this saves nothing.
const LEAST_CAPACITY: i64 = 16;

struct Case {
    sample: Vec<i64>,
    guards: Vec<Guard>,
    failure: Option<(Error, Check)>,
}

/// What to lower, and the ranges with the sizes in them that a node rejects. There are at most
/// `capacities` sets of capacities.
pub fn cover(
    source: &Source,
    request: &Request,
    region: Region,
    capacities: usize,
) -> Result<(Vec<Open>, Ranges), Error> {
    let cases = cases(source, request, &region)?;
    if let Some((error, _)) =
        cases[0].failure.as_ref().filter(|_| cases.iter().all(|it| it.failure.is_some()))
    {
        return Err(error.clone());
    }
    let (cells, poisons) =
        (cells(&region, capacities), padding_test::from_environment()?.is_some_and(|test| test.poisons));
    let (mut programs, mut rejected) = (Vec::new(), Vec::new());
    for Case { sample, guards, failure } in &cases {
        if let Some((_, check)) = failure {
            rejected.push((guards.clone(), check.clone()));
            continue;
        }
        for cell in &cells {
            if find(cell, guards)?.is_some() {
                let capacities = cell.iter().map(|range| range[1]).collect();
                programs.push(Open { region: region.clone(), sample: sample.clone(), capacities, poisons });
            }
        }
    }
    if programs.len() > MAX_PROGRAMS {
        return Err(too_many(&cases));
    }
    let name = source.signature(request.signature.as_deref())?.name.clone();
    Ok((programs, Ranges { name, region, rejected, merging: None }))
}

fn cases(source: &Source, request: &Request, region: &Region) -> Result<Vec<Case>, Error> {
    let ranges = region.symbols.iter().map(|symbol| symbol.range).collect_vec();
    let (mut cases, mut pending, mut noted) = (Vec::<Case>::new(), vec![Vec::new()], Vec::new());
    while let Some(mut assumed) = pending.pop() {
        let Some(sample) = find(&ranges, &assumed)? else { continue };
        let known = cases.iter().position(|case| case.guards.iter().all(|guard| guard.holds(&sample)));
        if known.is_none() {
            let case = explore(source, request, region, sample)?;
            for note in check_pins(region, &ranges, &case.guards)? {
                if !noted.contains(&note) {
                    tracing::warn!("{note}, so each of its values gets programs of its own");
                    noted.push(note);
                }
            }
            cases.push(case);
        }
        if cases.len() > MAX_CASES {
            return Err(too_many(&cases));
        }
        for guard in &cases[known.unwrap_or(cases.len() - 1)].guards {
            if !assumed.contains(guard) {
                pending.extend(opposite(guard).map(|opposite| [&assumed[..], &[opposite]].concat()));
                assumed.push(guard.clone());
            }
        }
    }
    Ok(cases)
}

fn explore(source: &Source, request: &Request, region: &Region, sample: Vec<i64>) -> Result<Case, Error> {
    let mut request = request.clone();
    request.open = Some(Open { region: region.clone(), sample: sample.clone(), ..Open::default() });
    let (guards, outcome) = source.explore(&request)?;
    let Err(error) = outcome else { return Ok(Case { sample, guards, failure: None }) };
    // Only what TensorFlow rejects too may be left to the call.
    let Error::Nodes { refusals, .. } = &error else { return Err(error) };
    let Some(refusal) = refusals.first().filter(|it| matches!(it.error, Error::Invalid(_))) else {
        return Err(error);
    };
    let check =
        Check { node: refusal.node.clone(), op: refusal.op.clone(), message: refusal.error.to_string() };
    Ok(Case { sample, guards, failure: Some((error, check)) })
}

/// Says which nodes pin which sizes, and fails if such a size has many values.
fn check_pins(region: &Region, ranges: &[Bounds], guards: &[Guard]) -> Result<Vec<String>, Error> {
    let mut notes = Vec::new();
    for (index, pin) in guards.iter().enumerate().filter(|(_, guard)| guard.pins) {
        let Some(&symbol) = pin.expr.symbols().first() else { continue };
        let (name, mut left) = (&region.symbols[symbol].name, ranges.to_vec());
        let note = format!("node `{}` needs `{name}` as a fixed number", pin.node);
        for count in 1.. {
            let Some(values) = find(&left, &guards[..index])? else { break };
            left[symbol][1] = values[symbol] - 1;
            if count > MAX_PINNED {
                return Err(Error::Unsupported(format!(
                    "{note}, so that size cannot stay open\n\
                     help: put a number in its place, and compile a shape for each that you need; or narrow its \
                     range to {MAX_PINNED} values; or run the model itself, which compiles each size as it comes"
                )));
            }
        }
        notes.push(note);
    }
    Ok(notes)
}

fn too_many(cases: &[Case]) -> Error {
    let nodes = cases.iter().flat_map(|case| case.guards.last()).map(|guard| format!("`{}`", guard.node));
    Error::Limit(format!(
        "these ranges need over {MAX_PROGRAMS} programs, since nodes such as {} treat sizes differently\n\
         help: narrow the ranges, or put a number in the place of a name",
        nodes.unique().take(3).format(", ")
    ))
}

/// For each set of capacities, the sizes for which it is the smallest.
fn cells(region: &Region, most_sets: usize) -> Vec<Vec<Bounds>> {
    let ladder = |[least, most]: Bounds| {
        let lowest = if most >= 4 * LEAST_CAPACITY { least.max(LEAST_CAPACITY) } else { least };
        let rungs = std::iter::successors(Some(capacity_for(lowest)), |rung| Some(capacity_for(rung + 1)));
        rungs.take_while(|&rung| rung < most).chain([most]).collect_vec()
    };
    let mut ladders = region.symbols.iter().map(|symbol| ladder(symbol.range)).collect_vec();
    while ladders.iter().map(Vec::len).fold(1, usize::saturating_mul) > most_sets {
        // The longest ladder loses the lowest of the rungs whose neighbours are closest. A capacity of 1
        // counts for more, since so many calls have one example.
        let Some(rungs) = ladders.iter_mut().max_by_key(|rungs| rungs.len()) else { break };
        let below_first = if rungs[0] == 1 { 0.25 } else { rungs[0] as f64 / 2.0 };
        let gap = |at: usize| rungs[at + 1] as f64 / if at == 0 { below_first } else { rungs[at - 1] as f64 };
        rungs.remove((0..rungs.len() - 1).min_by(|&a, &b| gap(a).total_cmp(&gap(b))).unwrap_or(0));
    }
    let steps = |(rungs, symbol): (Vec<i64>, &tf2hlo_program::Symbol)| {
        let edges = std::iter::once(symbol.range[0] - 1).chain(rungs).tuple_windows();
        edges.map(|(below, capacity)| [below + 1, capacity]).collect_vec()
    };
    ladders.into_iter().zip(&region.symbols).map(steps).multi_cartesian_product().collect()
}
