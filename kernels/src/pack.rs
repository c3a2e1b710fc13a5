//! The layout of weights: panels of 16 output channels, each with all its rows in one run.

use crate::threads;

/// The output channels in a panel.
pub const PANEL: usize = 16;

/// Weights with a row for each term of a sum and a column for each output channel.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub data: &'a [f32],
    pub columns: usize,
    /// Whether `data` holds column after column.
    pub transposed: bool,
    /// A factor for each column.
    pub scales: Option<&'a [f32]>,
}

impl Matrix<'_> {
    /// Fills `[columns / 16, rows, 16]`, rounded up. Columns past the end are zero.
    pub fn pack(&self, packed: &mut [f32]) {
        // Each thread reads several panels' worth of a row at once, so whole lines are used.
        const GROUP: usize = 8;
        let rows = self.data.len() / self.columns;
        let groups = packed.as_chunks_mut::<PANEL>().0.chunks_mut(GROUP * rows).enumerate();
        threads::prepare(groups, self.data.len(), |(group, lines)| {
            for first in (0..rows).step_by(PANEL) {
                for (panel, lines) in lines.chunks_mut(rows).enumerate() {
                    let lines = &mut lines[first..rows.min(first + PANEL)];
                    self.fill(lines, first, (group * GROUP + panel) * PANEL, rows);
                }
            }
        });
    }

    fn fill(&self, lines: &mut [[f32; PANEL]], first: usize, column: usize, rows: usize) {
        let (width, mut scales) = (PANEL.min(self.columns - column), [1.0; PANEL]);
        if let Some(all) = self.scales {
            scales[..width].copy_from_slice(&all[column..column + width]);
        }
        for (row, line) in (first..).zip(lines) {
            let values: [f32; PANEL] = match self.data[row * self.columns..].get(column..column + PANEL) {
                Some(run) if !self.transposed && width == PANEL => std::array::from_fn(|lane| run[lane]),
                _ => std::array::from_fn(|lane| match (lane < width, self.transposed) {
                    (false, _) => 0.0,
                    (true, false) => self.data[row * self.columns + column + lane],
                    (true, true) => self.data[(column + lane) * rows + row],
                }),
            };
            *line = std::array::from_fn(|lane| values[lane] * scales[lane]);
        }
    }
}
