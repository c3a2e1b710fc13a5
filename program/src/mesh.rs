//! Programs that run on several devices at once.

use serde::{Deserialize, Serialize};

/// The devices of a program, and what each of them holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mesh {
    /// How many copies of the program run, each on `partitions` devices.
    pub replicas: usize,
    /// How many devices XLA's SPMD partitioner spreads one copy over.
    pub partitions: usize,
    /// Each device's number, counted from the one that the model is loaded on. The partitions of
    /// the first replica come first.
    pub devices: Vec<usize>,
    /// For each of the program's arguments, its position among those of `main` and its layout.
    /// Arguments that lie on different replicas may have one position.
    pub arguments: Vec<(usize, Layout)>,
    /// The same for each of the program's results.
    pub results: Vec<(usize, Layout)>,
}

/// How a tensor is cut into a grid of equal tiles, and where they are.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    /// The number of tiles along each axis, or nothing if there is just one. Where that does not
    /// divide the size, the last tiles are padded.
    pub grid: Vec<i64>,
    /// For each device of the mesh, the row-major number of its tile if it has one.
    pub tiles: Vec<Option<usize>>,
}

impl Layout {
    /// A copy on each of this many devices.
    pub fn whole(devices: usize) -> Self {
        Self { grid: Vec::new(), tiles: vec![Some(0); devices] }
    }

    /// The sizes of one tile of a tensor.
    pub fn tile_dims(&self, dims: &[i64]) -> Vec<i64> {
        let counts = self.grid.iter().chain(std::iter::repeat(&1));
        dims.iter()
            .zip(counts)
            .map(|(&size, &count)| (size as u64).div_ceil(count.max(1) as u64) as i64)
            .collect()
    }
}

impl Mesh {
    /// One device, which holds all arguments and results.
    pub fn single(arguments: usize, results: usize) -> Self {
        let whole = |count| (0..count).map(|position| (position, Layout::whole(1))).collect();
        Self {
            replicas: 1,
            partitions: 1,
            devices: vec![0],
            arguments: whole(arguments),
            results: whole(results),
        }
    }

    /// How many arguments and results `main` has.
    pub fn arity(&self) -> [usize; 2] {
        [&self.arguments, &self.results].map(|list| list.iter().map(|(at, _)| at + 1).max().unwrap_or(0))
    }
}
