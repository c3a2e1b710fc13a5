//! Which sizes to leave open, judging by the calls that have been seen.

use indexmap::IndexMap;
use itertools::{Itertools, izip};
use tf2hlo_compiler::Open;
use tf2hlo_program::{Expr, Program, Region, Symbol, capacity_for};

use crate::Tensors;

/// The most calls that are remembered.
const MAX_CALLS: usize = 64;
/// An integer input of at most this many elements may be a shape.
const MAX_ELEMENTS: usize = 8;
/// Capacities for all the calls so far are used only while they multiply to at most this many times
/// those of the largest single call. A large batch and a long text need not fit in memory together.
const MAX_GROWTH: f64 = 4.0;
/// The least capacity for a size that grows with each iteration.
const LEAST_IN_LOOP: i64 = 64;

/// For each input, its sizes, and its elements if it may be a shape.
type Call = IndexMap<String, [Vec<i64>; 2]>;

#[derive(Default)]
pub struct SizesSeen {
    /// The latest comes last.
    calls: Vec<Call>,
    /// The inputs whose values some program was specialized on.
    settings: Vec<String>,
    /// The capacity of each symbol that has been growing in a loop, by its name.
    room_to_grow: IndexMap<String, i64>,
    keeps_all: bool,
}

impl SizesSeen {
    /// One that forgets no call, for ranges that must hold them all.
    pub fn keeping_all() -> Self {
        Self { keeps_all: true, ..Self::default() }
    }

    /// Says whether the call is unlike those that are remembered.
    pub fn add(&mut self, inputs: &Tensors) -> bool {
        let numbers = |x: &crate::Tensor| {
            let is_small = x.dtype().is_integer() && x.count() <= MAX_ELEMENTS;
            let elements =
                x.scalars().take_while(|_| is_small).map(|it| it.to_i128().clamp(-1, 1 << 40) as i64);
            [x.dims().to_vec(), elements.collect()]
        };
        let call: Call = inputs.iter().map(|(name, x)| (name.clone(), numbers(x))).sorted().collect();
        let known = self.calls.iter().position(|earlier| *earlier == call);
        if let Some(at) = known.or((self.calls.len() >= MAX_CALLS && !self.keeps_all).then_some(0)) {
            self.calls.remove(at);
        }
        self.calls.push(call);
        known.is_none()
    }

    /// Notes the inputs that decide sizes by their values.
    pub fn add_settings(&mut self, program: &Program) {
        let fixed =
            program.inputs.iter().filter(|input| input.fixed.is_some()).map(|input| input.name.clone());
        self.settings = std::mem::take(&mut self.settings).into_iter().chain(fixed).unique().collect();
    }

    /// A symbol for each number that differs between the latest call and others of the same ranks, with
    /// the range that it has had, and its values in those calls. Numbers that were always equal share one.
    pub fn changing(&self) -> Option<(Region, Vec<Vec<i64>>)> {
        let latest = self.calls.last()?;
        let ranks =
            |call: &Call| call.iter().map(|(name, [dims, _])| (name.clone(), dims.len())).collect_vec();
        let calls = self.calls.iter().filter(|call| ranks(call) == ranks(latest)).collect_vec();
        let (mut region, mut histories) = (Region::default(), Vec::<Vec<i64>>::new());
        for (name, part) in latest.keys().cartesian_product([0, 1]) {
            let mut number = |index: usize| {
                let history = calls.iter().map(|call| call[name][part][index]).collect_vec();
                let (least, most) = history.iter().copied().minmax().into_option().unwrap_or_default();
                if least == most || least < 0 {
                    return Expr::from(latest[name][part][index]);
                }
                Expr::symbol(histories.iter().position(|known| *known == history).unwrap_or_else(|| {
                    let name = if part == 0 {
                        format!("shape({name})[{index}]")
                    } else {
                        format!("{name}[{index}]")
                    };
                    region.symbols.push(Symbol { name, range: [least, most] });
                    histories.push(history);
                    histories.len() - 1
                }))
            };
            let is_setting =
                || self.settings.contains(name) && calls.iter().map(|it| &it[name][0]).all_equal();
            if part == 0 || is_setting() {
                let numbers = (0..latest[name][part].len()).map(&mut number).collect_vec();
                let list = if part == 0 { &mut region.inputs } else { &mut region.values };
                list.extend(
                    numbers.iter().any(|it| it.as_constant().is_none()).then(|| (name.clone(), numbers)),
                );
            }
        }
        (!histories.is_empty()).then_some((region, histories))
    }

    /// Open sizes for the latest call. If `is_roomy`, the capacities hold the earlier calls too, and
    /// `in_loop` the later iterations of a size that keeps growing.
    pub fn open(&mut self, is_roomy: bool, in_loop: bool) -> Option<Open> {
        let (mut region, histories) = self.changing()?;
        let in_call = |call: usize| histories.iter().map(|history| capacity_for(history[call])).collect_vec();
        let volume = |capacities: &[i64]| capacities.iter().map(|&capacity| capacity as f64).product::<f64>();
        let (count, all) =
            (histories[0].len(), region.symbols.iter().map(|it| capacity_for(it.range[1])).collect_vec());
        let largest = (0..count).map(|call| volume(&in_call(call))).fold(0.0, f64::max);
        let mut capacities =
            if is_roomy && volume(&all) <= MAX_GROWTH * largest { all } else { in_call(count - 1) };
        let symbols = izip!(&region.symbols, &mut capacities, &histories).filter(|_| is_roomy && in_loop);
        for (symbol, capacity, history) in symbols {
            let room = self.room_to_grow.entry(symbol.name.clone()).or_default();
            if let [.., a, b, c] = history[..]
                && a < b
                && b < c
            {
                *room = capacity_for((2 * c).max(LEAST_IN_LOOP)).max(*room);
            }
            *capacity = (*room).max(*capacity);
        }
        let sample = histories.iter().map(|history| history[count - 1]).collect_vec();
        for ((symbol, &capacity), &value) in region.symbols.iter_mut().zip(&capacities).zip(&sample) {
            symbol.range = [value.min(1), capacity];
        }
        Some(Open { region, sample, capacities, poisons: false })
    }
}
