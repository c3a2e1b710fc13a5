//! What `compare` and `bench` do: running one model in several ways, and reporting on the runs.

pub mod bench;
pub mod compare;
mod difference;
mod example;
pub mod html;
pub mod inputs;
mod iteration;
mod locate;
mod pairing;
mod plot;
pub mod profile;
pub mod reference;
mod reproducer;
mod search;
pub mod side;
mod tensorflow;
pub mod text;
pub mod tolerance;
pub mod trace;
