//! A mode for tests, in which every program has open sizes and padding that is full of garbage.
//!
//! `TF2HLO_TEST_PADDING=N` opens each axis that the signature leaves open, and gives it room for `N` more
//! positions than the call has. With `N,all`, the axes that the signature fixes are opened too. With
//! `N,clean`, padding is not overwritten, so the optimizer sees the program as it does outside tests.
//! `N,kernels` is the same, but the CPU's kernels write NaN wherever they skip padding.

use itertools::Itertools;
use tf2hlo_compiler::{Model as Source, Open};
use tf2hlo_program::{Expr, Program, Symbol};

use crate::{Request, Result};

const VARIABLE: &str = "TF2HLO_TEST_PADDING";

pub struct PaddingTest {
    room: i64,
    opens_all: bool,
    pub poisons: bool,
}

pub fn from_environment() -> std::result::Result<Option<PaddingTest>, tf2hlo_compiler::Error> {
    let Ok(text) = std::env::var(VARIABLE) else { return Ok(None) };
    let words = text.split(',').collect_vec();
    let is_valid = words[1..].iter().all(|word| ["all", "clean", "kernels"].contains(word));
    let room = words[0].parse::<u16>().ok().filter(|_| is_valid).ok_or_else(|| {
        tf2hlo_compiler::Error::Input(format!(
            "{VARIABLE} is `{text}`, expected a number, then `,all`, `,clean` or `,kernels`"
        ))
    })?;
    Ok(Some(PaddingTest {
        room: room.into(),
        opens_all: words.contains(&"all"),
        poisons: !words.contains(&"clean") && !words.contains(&"kernels"),
    }))
}

impl PaddingTest {
    /// It says which guards the program needed.
    pub fn lower(&self, source: &Source, mut request: Request) -> Result<Program> {
        let (signature, mut open) = (source.signature(request.signature.as_deref())?, Open::default());
        for (name, input) in &request.inputs {
            let declared = signature.input(name)?.shape.dims();
            let mut size = |(axis, &size): (usize, &i64)| {
                if !self.opens_all && declared.is_some_and(|dims| dims[axis] >= 0) {
                    return Expr::from(size);
                }
                open.region
                    .symbols
                    .push(Symbol { name: format!("{name}[{axis}]"), range: [size.min(1), size + self.room] });
                open.sample.push(size);
                open.capacities.push(size + self.room);
                Expr::symbol(open.sample.len() - 1)
            };
            let sizes = input.dims().iter().enumerate().map(&mut size).collect();
            open.region.inputs.push((name.clone(), sizes));
        }
        request.open = Some(Open { poisons: self.poisons, ..open });
        let program = source.lower(&request)?;
        for region in program.open.iter().map(|open| &open.region) {
            let pinning = region.guards.iter().filter(|guard| guard.pins).map(|guard| &guard.node).unique();
            let (symbols, guards) = (region.symbols.len(), region.guards.len());
            tracing::warn!("{symbols} symbols, {guards} guards, pinned by [{}]", pinning.format(", "));
        }
        Ok(program)
    }
}
