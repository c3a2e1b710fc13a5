//! Finding repeats in the data, with the effort that zlib spends at each level.

use super::blocks::{Blocks, Symbol};
use super::{Source, WINDOW};

const MIN_MATCH: usize = 3;
const MAX_MATCH: usize = 258;
/// zlib reads on whenever less than this is left.
const MIN_AHEAD: usize = MAX_MATCH + MIN_MATCH + 1;
const MAX_DISTANCE: usize = WINDOW - MIN_AHEAD;
const HASH_BITS: usize = 16;

/// Lengths of matches at which the search relaxes, and how many places it tries.
struct Effort {
    /// To better a match of this length, only a quarter of the places are tried.
    good: usize,
    /// A lazy search takes a match of this length at once. A greedy one indexes no longer ones.
    lazy: usize,
    /// A match of this length ends the search.
    enough: usize,
    tries: usize,
}

/// For the levels from 1, of which the first three are greedy.
const EFFORTS: [[usize; 4]; 9] = [
    [4, 4, 8, 4],
    [4, 5, 16, 8],
    [4, 6, 32, 32],
    [4, 4, 16, 16],
    [8, 16, 32, 32],
    [8, 16, 128, 128],
    [8, 32, 128, 256],
    [32, 128, 258, 1024],
    [32, 258, 258, 4096],
];

#[derive(Clone, Copy)]
struct Match {
    length: usize,
    distance: usize,
}

impl From<Match> for Symbol {
    fn from(found: Match) -> Self {
        Self::Copy { length: found.length as u16, distance: found.distance as u16 }
    }
}

struct Finder<'a> {
    source: Source<'a>,
    effort: Effort,
    /// Where zlib's window starts. No match starts there or before.
    base: usize,
    /// How much of the data zlib has read.
    read: usize,
    /// For each hash of three bytes, the last place that has it.
    latest: Vec<u32>,
    /// For each place in the window, the one before it with the same hash.
    earlier: Vec<u32>,
}

impl Finder<'_> {
    /// Moves the window as zlib does before it looks at this place.
    fn advance(&mut self, at: usize) {
        while self.read - at < MIN_AHEAD {
            if at - self.base >= WINDOW + MAX_DISTANCE {
                self.base += WINDOW;
            }
            if self.read == self.source.data.len() {
                break;
            }
            self.read = self.source.read_on(self.read, self.base);
        }
    }

    /// Makes a place one that later ones can match, and gives the last one with its hash.
    fn index(&mut self, at: usize) -> usize {
        let Some(&[a, b, c]) = self.source.data[at..].first_chunk() else { return 0 };
        let hash = (usize::from(a) << 12 ^ usize::from(b) << 6 ^ usize::from(c)) % (1 << HASH_BITS);
        self.earlier[at % WINDOW] = std::mem::replace(&mut self.latest[hash], at as u32);
        self.earlier[at % WINDOW] as usize
    }

    /// The nearest of the longest matches that are longer than `to_beat`, from `first` backwards.
    fn longest(&self, at: usize, first: usize, to_beat: usize) -> Option<Match> {
        let (data, effort) = (self.source.data, &self.effort);
        let ahead = &data[at..data.len().min(at + MAX_MATCH)];
        if first <= self.base || at - first > MAX_DISTANCE || to_beat >= ahead.len() {
            return None;
        }
        let (limit, enough) =
            (at.saturating_sub(MAX_DISTANCE).max(self.base), effort.enough.min(ahead.len()));
        let (mut best, mut place) = (Match { length: to_beat, distance: 0 }, first);
        for _ in 0..if to_beat >= effort.good { effort.tries / 4 } else { effort.tries } {
            if data[place + best.length] == ahead[best.length] {
                let length = ahead.iter().zip(&data[place..]).take_while(|(a, b)| a == b).count();
                if length > best.length {
                    best = Match { length, distance: at - place };
                    if length >= enough {
                        break;
                    }
                }
            }
            place = self.earlier[place % WINDOW] as usize;
            if place <= limit {
                break;
            }
        }
        (best.length > to_beat).then_some(best)
    }

    /// Takes each match as it comes.
    fn greedy(&mut self, blocks: &mut Blocks) {
        let (data, mut at) = (self.source.data, 0);
        while at < data.len() {
            self.advance(at);
            let first = self.index(at);
            let found = self.longest(at, first, MIN_MATCH - 1);
            let end = at + found.map_or(1, |found| found.length);
            if end - at <= self.effort.lazy && data.len() - end >= MIN_MATCH {
                (at + 1..end).for_each(|inside| _ = self.index(inside));
            }
            blocks.push(found.map_or(Symbol::Byte(data[at]), Symbol::from));
            blocks.end_if_full(self.base);
            at = end;
        }
    }

    /// Takes a match only if the next place has no longer one.
    fn lazy(&mut self, blocks: &mut Blocks) {
        let (data, shortest) = (self.source.data, if self.source.is_filtered { 6 } else { MIN_MATCH });
        // The place before `at` is still to be written, if `is_behind`, and has the match `held`.
        let (mut at, mut is_behind, mut held) = (0, false, None::<Match>);
        while at < data.len() {
            self.advance(at);
            let (first, to_beat) = (self.index(at), held.map_or(MIN_MATCH - 1, |held| held.length));
            let found = (to_beat < self.effort.lazy).then(|| self.longest(at, first, to_beat)).flatten();
            let found = found.filter(|found| found.length >= shortest);
            if let (Some(taken), None) = (held, found) {
                let end = at - 1 + taken.length;
                (at + 1..end).for_each(|inside| _ = self.index(inside));
                blocks.push(taken.into());
                (at, is_behind) = (end, false);
            } else {
                if is_behind {
                    blocks.push(Symbol::Byte(data[at - 1]));
                }
                (at, is_behind) = (at + 1, true);
            }
            held = found;
            blocks.end_if_full(self.base);
        }
        if is_behind {
            blocks.push(Symbol::Byte(data[at - 1]));
        }
    }
}

/// Writes all the data as blocks of bytes and matches. `level` is from 1 to 9.
pub fn find(source: Source, level: usize, blocks: &mut Blocks) {
    let [good, lazy, enough, tries] = EFFORTS[level - 1];
    let (effort, latest, earlier) =
        (Effort { good, lazy, enough, tries }, vec![0; 1 << HASH_BITS], vec![0; WINDOW]);
    let mut finder = Finder { source, effort, base: 0, read: 0, latest, earlier };
    if level <= 3 {
        finder.greedy(blocks)
    } else {
        finder.lazy(blocks)
    }
    finder.advance(source.data.len());
    blocks.end(finder.base, true);
}
