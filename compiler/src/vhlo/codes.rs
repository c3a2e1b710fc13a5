//! The numbers by which bytecode tells its sections, attributes and types apart.

use tf2hlo_tensor::DType;

pub const MAGIC: &[u8] = b"ML\xefR";
/// The newest version of MLIR's bytecode, which every StableHLO since 0.15 uses.
pub const BYTECODE_VERSION: u64 = 6;

pub mod section {
    pub const STRINGS: u8 = 0;
    pub const DIALECTS: u8 = 1;
    pub const ENTRIES: u8 = 2;
    pub const ENTRY_SIZES: u8 = 3;
    pub const IR: u8 = 4;
    pub const PROPERTIES: u8 = 8;
}

/// VHLO's attributes.
pub mod attr {
    pub const ARRAY: u64 = 1;
    pub const BOOL: u64 = 2;
    pub const DIRECTION: u64 = 3;
    pub const COMPARE_TYPE: u64 = 4;
    pub const API_VERSION: u64 = 5;
    pub const DICTIONARY: u64 = 6;
    pub const FFT_TYPE: u64 = 7;
    pub const INTEGER: u64 = 9;
    pub const PRECISION: u64 = 11;
    pub const RNG_ALGORITHM: u64 = 12;
    pub const STRING: u64 = 14;
    pub const TENSOR: u64 = 15;
    pub const TRANSPOSE: u64 = 16;
    pub const TYPE: u64 = 17;
    pub const ACCURACY_MODE: u64 = 19;
    pub const ACCURACY: u64 = 20;
}

/// MLIR's own attributes, and its type of integers.
pub mod builtin {
    pub const DICTIONARY: u64 = 1;
    pub const STRING: u64 = 2;
    pub const INTEGER: u64 = 8;
    pub const NAME_LOCATION: u64 = 14;
    pub const UNKNOWN_LOCATION: u64 = 15;
    pub const INTEGER_TYPE: u64 = 0;
}

/// VHLO's types, but for the [`ELEMENTS`].
pub mod ty {
    pub const COMPLEX: u64 = 1;
    pub const FUNCTION: u64 = 8;
    pub const INDEX: u64 = 9;
    pub const TENSOR: u64 = 20;
    pub const TOKEN: u64 = 22;
    pub const UNRANKED: u64 = 25;
    pub const NONE: u64 = 33;
}

pub const ELEMENTS: [(u64, DType); 13] = [
    (0, DType::Bool),
    (2, DType::BF16),
    (3, DType::F16),
    (4, DType::F32),
    (5, DType::F64),
    (11, DType::I8),
    (12, DType::I16),
    (13, DType::I32),
    (14, DType::I64),
    (16, DType::U8),
    (17, DType::U16),
    (18, DType::U32),
    (19, DType::U64),
];

/// Each enum's name in StableHLO's text, its attribute, and its cases in the order of their numbers.
pub const ENUMS: [(&str, u64, &str); 6] = [
    ("comparison_direction", attr::DIRECTION, "EQ NE GE GT LE LT"),
    ("comparison_type", attr::COMPARE_TYPE, "NOTYPE FLOAT TOTALORDER SIGNED UNSIGNED"),
    ("fft_type", attr::FFT_TYPE, "FFT IFFT RFFT IRFFT"),
    ("precision", attr::PRECISION, "DEFAULT HIGH HIGHEST"),
    ("rng_algorithm", attr::RNG_ALGORITHM, "DEFAULT THREE_FRY PHILOX"),
    ("transpose", attr::TRANSPOSE, "TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT"),
];
