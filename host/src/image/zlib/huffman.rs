//! Huffman codes, with zlib's choice among those that are equally good.

use std::iter::repeat_n;

use itertools::Itertools;

pub struct Code {
    /// For each letter up to the last that has a word. Zero means that it has none.
    pub lengths: Vec<u8>,
    /// With their bits reversed, ready to be written.
    pub words: Vec<u16>,
}

/// A letter or a joined pair, by its count and then its height.
type Weight = (usize, u8);

fn sift_down(heap: &mut [usize], mut at: usize, weights: &[Weight]) {
    while 2 * at + 1 < heap.len() {
        let left = 2 * at + 1;
        let goes_right = heap.get(left + 1).is_some_and(|&right| weights[right] <= weights[heap[left]]);
        let child = left + usize::from(goes_right);
        if weights[heap[at]] <= weights[heap[child]] {
            return;
        }
        heap.swap(at, child);
        at = child;
    }
}

impl Code {
    /// The canonical code: shorter words come first, and those of one length in the letters' order.
    pub fn with_lengths(lengths: Vec<u8>) -> Self {
        let (mut words, mut next) = (vec![0; lengths.len()], 0_u16);
        for letter in lengths.iter().positions(|&length| length > 0).sorted_by_key(|&letter| lengths[letter])
        {
            words[letter] = next.reverse_bits();
            next = next.wrapping_add(1 << (16 - lengths[letter]));
        }
        Self { lengths, words }
    }

    /// A short code for letters that come this often, with words of at most `limit` bits.
    pub fn fit(counts: &[usize], limit: usize) -> Self {
        let mut weights: Vec<Weight> = counts.iter().map(|&count| (count, 0)).collect();
        let mut heap = counts.iter().positions(|&count| count > 0).collect_vec();
        // Some decoders need two words.
        while heap.len() < 2 {
            let unused = heap.first().map_or(0, |&only| if only < 2 { only + 1 } else { 0 });
            weights[unused].0 = 1;
            heap.push(unused);
        }
        let mut lengths = vec![0; heap.iter().max().map_or(0, |last| last + 1)];
        (0..heap.len() / 2).rev().for_each(|at| sift_down(&mut heap, at, &weights));
        // Each node with its parent, from the rarest on.
        let mut joined = Vec::new();
        while heap.len() > 1 {
            let rarest = heap.swap_remove(0);
            sift_down(&mut heap, 0, &weights);
            let (next, parent) = (heap[0], weights.len());
            weights.push((weights[rarest].0 + weights[next].0, weights[rarest].1.max(weights[next].1) + 1));
            joined.extend([(rarest, parent), (next, parent)]);
            heap[0] = parent;
            sift_down(&mut heap, 0, &weights);
        }

        let (mut depths, mut too_deep) = (vec![0; weights.len()], 0_usize);
        for &(node, parent) in joined.iter().rev() {
            too_deep += usize::from(depths[parent] == limit);
            depths[node] = limit.min(depths[parent] + 1);
        }
        let letters = joined.iter().map(|&(node, _)| node).filter(|&node| node < counts.len()).collect_vec();
        let mut word_lengths = letters.iter().map(|&letter| depths[letter]).collect_vec();
        if too_deep > 0 {
            shorten(&mut word_lengths, limit, too_deep.div_ceil(2));
        }
        letters.into_iter().zip(word_lengths).for_each(|(letter, length)| lengths[letter] = length as u8);
        Self::with_lengths(lengths)
    }
}

/// Makes room for `excess` words that were cut to the limit. Each becomes the sibling of the longest
/// word that can still grow. The lengths are those of the rarest letters first.
fn shorten(lengths: &mut Vec<usize>, limit: usize, excess: usize) {
    let mut counts = vec![0; limit + 1];
    lengths.iter().for_each(|&length| counts[length] += 1);
    for _ in 0..excess {
        let Some(length) = counts[..limit].iter().rposition(|&count| count > 0) else { break };
        counts[length] -= 1;
        counts[length + 1] += 2;
        counts[limit] -= 1;
    }
    *lengths = (1..=limit).rev().flat_map(|length| repeat_n(length, counts[length])).collect();
}
