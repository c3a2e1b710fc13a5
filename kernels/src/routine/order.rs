//! Sorting rows, and selecting their best elements.

use super::{Elements, each_row};

/// How many keys are compared with the bar at once.
const RUN: usize = 16;

/// A number, as an unsigned integer in the same order. The two zeros are equal.
trait Key: Copy + Sync + PartialOrd {
    /// Has room for a key above an index.
    type Entry: Ord + Copy;

    fn entry(self, descending: bool, index: u32) -> Self::Entry;
    fn index(entry: Self::Entry) -> u32;
}

macro_rules! key {
    ($($ty:ty, $bits:ty, $entry:ty, $x:ident => $ordered:expr;)*) => {$(
        impl Key for $ty {
            type Entry = $entry;

            #[inline(always)]
            fn entry(self, descending: bool, index: u32) -> $entry {
                let $x = self;
                let ordered: $bits = $ordered;
                <$entry>::from(if descending { !ordered } else { ordered }) << 32 | <$entry>::from(index)
            }

            fn index(entry: $entry) -> u32 {
                entry as u32
            }
        }
    )*};
}
key! {
    f32, u32, u64, x => if x < 0.0 { !x.to_bits() } else { x.abs().to_bits() | 1 << 31 };
    f64, u64, u128, x => if x < 0.0 { !x.to_bits() } else { x.abs().to_bits() | 1 << 63 };
    i32, u32, u64, x => x.cast_unsigned() ^ 1 << 31;
    i64, u64, u128, x => x.cast_unsigned() ^ 1 << 63;
}

/// Fills each row of `out` with the places of the first elements of a row of `keys` in sorted order.
pub fn run(keys: Elements, rows: usize, descending: bool, out: &mut [u32]) {
    match keys {
        Elements::F32(keys) => of(keys, rows, descending, out),
        Elements::F64(keys) => of(keys, rows, descending, out),
        Elements::I32(keys) => of(keys, rows, descending, out),
        Elements::I64(keys) => of(keys, rows, descending, out),
    }
}

fn of<K: Key>(keys: &[K], rows: usize, descending: bool, out: &mut [u32]) {
    let (length, wanted) = (keys.len() / rows, out.len() / rows);
    each_row(out, rows, 16 * keys.len(), |row, out| {
        let keys = &keys[row * length..][..length];
        let entry = |at: usize| keys[at].entry(descending, at as u32);
        // The candidates are cut back to the best whenever there are twice as many. The last of those is the bar.
        let cut = |best: &mut Vec<K::Entry>| {
            let last = *best.select_nth_unstable(wanted - 1).1;
            best.truncate(wanted);
            keys[K::index(last) as usize]
        };
        let first = length.min(2 * wanted);
        let mut best = Vec::from_iter((0..first).map(entry));
        let mut bar = cut(&mut best);
        for (start, run) in (first..).step_by(RUN).zip(keys[first..].chunks(RUN)) {
            let beats = move |key: K| if descending { key > bar } else { key < bar };
            if run.iter().fold(false, |any, &key| any | beats(key)) {
                best.extend((start..).zip(run).filter(|&(_, &key)| beats(key)).map(|(at, _)| entry(at)));
                if best.len() >= 2 * wanted {
                    bar = cut(&mut best);
                }
            }
        }
        best.sort_unstable();
        out.iter_mut().zip(best).for_each(|(to, entry)| *to = K::index(entry));
    });
}
