//! Sound files, and the features that speech models start from.

mod mfcc;
mod spectrogram;
mod wav;

use crate::prelude::*;

pub const KERNELS: Kernels = &[
    host("AudioSpectrogram", spectrogram::spectrogram),
    host("DecodeWav", wav::decode),
    host("EncodeWav", wav::encode),
    host("Mfcc", mfcc::mfcc),
];
