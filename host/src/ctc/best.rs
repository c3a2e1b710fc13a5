//! Keeping the entries with the best scores.
//!
//! Equal scores are common, as where a model gives several classes the same least probability. Which
//! of them survive, and in what order, shows in the decoded labels. So entries move here just as they
//! do in TensorFlow, which uses the binary heap and the introsort of GNU's C++ library.

use super::NEVER;

/// Introsort leaves runs of this length to a stable sort.
const SHORT_RUN: usize = 16;

#[derive(Clone, Copy)]
pub struct Entry {
    pub score: f64,
    pub id: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Arrival,
    WorstFirst,
    /// The worst is the root. The entries become a heap once one has been dropped.
    Heap,
}

pub struct Best {
    entries: Vec<Entry>,
    limit: usize,
    order: Order,
}

impl Best {
    pub fn new(limit: usize) -> Self {
        Self { entries: Vec::new(), limit, order: Order::Arrival }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The entry that a better one would replace, if there is no room.
    fn worst(&mut self) -> Option<&mut Entry> {
        let entries = &mut self.entries;
        if entries.len() < self.limit {
            return None;
        }
        if self.order == Order::Arrival {
            let worse =
                |worst: usize, at: usize| if entries[at].score < entries[worst].score { at } else { worst };
            let worst = (0..entries.len()).fold(0, worse);
            entries.swap(0, worst);
            self.order = Order::WorstFirst;
        }
        entries.first_mut()
    }

    /// Whether an entry with this score would be kept.
    pub fn admits(&mut self, score: f64) -> bool {
        score > NEVER && self.worst().is_none_or(|worst| score > worst.score)
    }

    /// If there is no room, makes sure that the next push drops the worst entry, and gives its id.
    pub fn give_up_worst(&mut self) -> Option<usize> {
        let worst = self.worst()?;
        worst.score = NEVER;
        Some(worst.id)
    }

    pub fn push(&mut self, entry: Entry) {
        let entries = &mut self.entries;
        if self.order != Order::Heap {
            entries.push(entry);
            if entries.len() > self.limit {
                make_heap(entries);
                pop_heap(entries);
                entries.pop();
                self.order = Order::Heap;
            }
        } else if entry.score > entries[0].score {
            pop_heap(entries);
            sift_up(entries, self.limit - 1, 0, entry);
        }
    }

    /// Removes the entries, and gives the best first.
    pub fn take_sorted(&mut self) -> Vec<Entry> {
        let mut entries = std::mem::take(&mut self.entries);
        if std::mem::replace(&mut self.order, Order::Arrival) == Order::Heap {
            sort_heap(&mut entries);
        } else {
            let depth = 2 * entries.len().max(1).ilog2();
            partition_into_runs(&mut entries, depth);
            entries.sort_by(|a, b| (b.score + 0.0).total_cmp(&(a.score + 0.0)));
        }
        entries
    }
}

/// Puts `entry` in the hole, or in its place on the way up to `top`.
fn sift_up(heap: &mut [Entry], mut hole: usize, top: usize, entry: Entry) {
    while hole > top && heap[(hole - 1) / 2].score > entry.score {
        heap[hole] = heap[(hole - 1) / 2];
        hole = (hole - 1) / 2;
    }
    heap[hole] = entry;
}

/// Moves a hole at `top` all the way down, and then finds the place of `entry` on the way back.
fn sift_down(heap: &mut [Entry], top: usize, entry: Entry) {
    let mut hole = top;
    while 2 * hole + 1 < heap.len() {
        let left = 2 * hole + 1;
        let goes_left = heap.get(left + 1).is_none_or(|right| right.score > heap[left].score);
        let child = if goes_left { left } else { left + 1 };
        heap[hole] = heap[child];
        hole = child;
    }
    sift_up(heap, hole, top, entry);
}

fn make_heap(entries: &mut [Entry]) {
    (0..entries.len() / 2).rev().for_each(|top| sift_down(entries, top, entries[top]));
}

/// Moves the root to the end, and makes a heap of the rest.
fn pop_heap(heap: &mut [Entry]) {
    if let [rest @ .., last] = heap
        && let Some(&root) = rest.first()
    {
        sift_down(rest, 0, std::mem::replace(last, root));
    }
}

fn sort_heap(heap: &mut [Entry]) {
    (2..=heap.len()).rev().for_each(|length| pop_heap(&mut heap[..length]));
}

/// Quicksort on the median of three, down to short runs. Past `depth` levels it is heapsort.
fn partition_into_runs(entries: &mut [Entry], depth: u32) {
    let length = entries.len();
    if length <= SHORT_RUN {
        return;
    }
    if depth == 0 {
        make_heap(entries);
        return sort_heap(entries);
    }
    let (a, b, c) = (1, length / 2, length - 1);
    let beats = |x: usize, y: usize| entries[x].score > entries[y].score;
    let median = match (beats(a, b), beats(b, c), beats(a, c)) {
        (true, true, _) | (false, false, false) => b,
        (true, false, true) | (false, true, false) => c,
        (true, false, false) | (false, _, true) => a,
    };
    entries.swap(0, median);
    let (pivot, mut low, mut high) = (entries[0].score, 1, length - 1);
    loop {
        low += entries[low..].iter().take_while(|entry| entry.score > pivot).count();
        high -= entries[..=high].iter().rev().take_while(|entry| pivot > entry.score).count();
        if low >= high {
            break;
        }
        entries.swap(low, high);
        (low, high) = (low + 1, high - 1);
    }
    let (better, worse) = entries.split_at_mut(low);
    partition_into_runs(better, depth - 1);
    partition_into_runs(worse, depth - 1);
}
