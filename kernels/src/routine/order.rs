//! Sorting rows, and selecting their best elements.

use super::{Elements, each_row};

/// A number, as an unsigned integer in the same order. The two zeros are equal.
trait Key: Copy + Sync {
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
        let mut entries =
            (0..).zip(&keys[row * length..][..length]).map(|(at, key)| key.entry(descending, at));
        // The candidates are cut back to the best whenever there are twice as many, and those give the bar.
        let room = (2 * wanted).max(64);
        let (mut best, mut is_done) = (Vec::from_iter(entries.by_ref().take(room)), false);
        while !is_done {
            let bar = *best.select_nth_unstable(wanted - 1).1;
            is_done = best.len() < room;
            best.truncate(wanted);
            best.extend(entries.by_ref().filter(|&entry| entry < bar).take(room - wanted));
        }
        best.sort_unstable();
        out.iter_mut().zip(best).for_each(|(to, entry)| *to = K::index(entry));
    });
}
