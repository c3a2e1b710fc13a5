//! When padding has cost enough that a program which fits better is worth compiling.

use std::collections::{HashMap, HashSet, VecDeque};

use tf2hlo_program::{Region, capacity_for};
use tf2hlo_tensor::Tensors;

use super::Fit;

/// Sizes get an exact program once so many calls in a row have had them, or once so many of the last
/// `RECENT_CALLS` have, and such calls have taken as long as a compile.
const REPEATS: usize = 8;
const RECENT_CALLS: u64 = 64;
/// The share of the time for padding that a tighter program would save. The kernels skip the rest.
const SAVED: f64 = 0.25;
/// The records start afresh when they have so many entries.
const MAX_RECORDS: usize = 4096;

/// Symbols' values or capacities.
type Sizes = Vec<i64>;

#[derive(Default)]
pub struct Waste {
    /// The number and the sizes of each recent call that was padded.
    recent: VecDeque<(u64, Sizes)>,
    /// For each set of capacities, the time that a program for them would have saved, in compiles.
    lost: HashMap<Sizes, f64>,
    /// For each set of sizes, the time that their calls have taken, in compiles.
    spent: HashMap<Sizes, f64>,
    asked: HashSet<(Fit, Sizes)>,
}

impl Waste {
    /// `took` is the call's time over that of compiling its program. Waiting until as much is lost as a
    /// compile costs keeps the time for compiles below that for calls. The iterations of a loop are no sign
    /// that the next request will have their sizes.
    pub fn count(
        &mut self,
        region: &Region,
        inputs: &Tensors,
        call: u64,
        took: f64,
        in_loop: bool,
        start: impl FnOnce(Fit) -> bool,
    ) {
        let Some(sizes) = region.bind(inputs) else { return };
        if self.lost.len() + self.spent.len() + self.asked.len() > MAX_RECORDS {
            *self = Self::default();
        }
        self.recent.retain(|(earlier, _)| earlier + RECENT_CALLS > call);
        self.recent.push_back((call, sizes.clone()));
        let repeats = self.recent.iter().filter(|(_, earlier)| *earlier == sizes).count();
        let in_a_row = self.recent.iter().rev().zip((0..=call).rev());
        let in_a_row = in_a_row.take_while(|((at, earlier), call)| at == call && *earlier == sizes).count();
        let spent = self.spent.entry(sizes.clone()).or_default();
        *spent += took;
        let is_usual = in_a_row >= REPEATS && !in_loop || repeats >= REPEATS && *spent >= 1.0;

        let tight: Sizes = sizes.iter().map(|&size| capacity_for(size)).collect();
        let shares = tight
            .iter()
            .zip(&region.symbols)
            .map(|(&needed, it)| (needed as f64 / it.range[1] as f64).min(1.0));
        let lost = self.lost.entry(tight.clone()).or_default();
        *lost += SAVED * took * (1.0 - shares.product::<f64>());

        let wanted = [is_usual.then_some((Fit::Exact, sizes)), (*lost >= 1.0).then_some((Fit::Tight, tight))];
        if let Some(wanted) = wanted.into_iter().flatten().find(|wanted| !self.asked.contains(wanted))
            && start(wanted.0)
        {
            self.asked.insert(wanted);
        }
    }
}
