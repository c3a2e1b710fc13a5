//! Which pixels of a padded array are true.

use std::ops::Range;

/// The first `sizes` positions on each axis of `[batch, height, width]`. They are numbered in order,
/// without the padding. A place counts the padding too.
#[derive(Clone, Copy)]
pub struct Pixels {
    room: [usize; 3],
    pub sizes: [usize; 3],
}

/// A call's true sizes, each brought within its capacity. A call that has none has no padding.
pub fn true_sizes<const N: usize>(given: &[i32], capacities: [usize; N]) -> Option<[usize; N]> {
    let within = |axis: usize| (given[axis].max(0) as usize).min(capacities[axis]);
    if given.is_empty() { Some(capacities) } else { (given.len() == N).then(|| std::array::from_fn(within)) }
}

impl Pixels {
    pub fn new([batch, height, width, _]: [usize; 4], sizes: [usize; 3]) -> Self {
        Self { room: [batch, height, width], sizes }
    }

    pub fn count(&self) -> usize {
        self.sizes.iter().product()
    }

    /// The true rows of all the images.
    pub fn rows(&self) -> usize {
        self.sizes[0] * self.sizes[1]
    }

    /// The place of a true row among all the rows.
    #[inline(always)]
    pub fn row_place(&self, row: usize) -> usize {
        row / self.sizes[1] * self.room[1] + row % self.sizes[1]
    }

    #[inline(always)]
    pub fn place(&self, pixel: usize) -> usize {
        if self.sizes[1..] == self.room[1..] {
            return pixel;
        }
        self.row_place(pixel / self.sizes[2]) * self.room[2] + pixel % self.sizes[2]
    }

    /// The places of some true pixels, in runs that have no padding inside.
    pub fn runs(self, mut pixels: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let longest = match self.sizes {
            [.., width] if width < self.room[2] => width,
            [_, height, width] if height < self.room[1] => height * width,
            _ => self.count(),
        };
        std::iter::from_fn(move || {
            let first = Some(pixels.start).filter(|_| !pixels.is_empty())?;
            let count = pixels.len().min(longest - first % longest);
            pixels.start += count;
            Some(self.place(first)..self.place(first) + count)
        })
    }
}
