//! Ops that read or write at indices.

mod bounds;
mod combine;
mod encode;
mod gather;
mod partition;
mod scatter;
mod search;
mod segment;
mod sparse;
mod table;
mod vocabulary;

use super::Family;

pub const FAMILIES: &[Family] = &[
    ("Gathering", gather::RULES),
    ("Scattering", scatter::RULES),
    ("Segment reductions", segment::RULES),
    ("Partitioning and stitching", partition::RULES),
    ("One-hot, dense and count encodings", encode::RULES),
    ("Sparse tensors", sparse::RULES),
    ("Searching sorted sequences", search::RULES),
    ("Hash tables", table::RULES),
];
