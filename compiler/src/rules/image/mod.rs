//! Image ops. Images are `[batch, height, width, channels]`.

mod resize;
mod taps;

use super::Family;

pub const FAMILIES: &[Family] = &[("Resizing images", resize::RULES)];
