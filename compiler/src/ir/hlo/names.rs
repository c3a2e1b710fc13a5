//! How each op and each enum case is spelled. No other file holds these names.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::ir::{Attr, Operation};

/// Defines an enum with a spelling for each case.
macro_rules! spelled {
    ($(#[$doc:meta])* $name:ident { $($case:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($case,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$case,)*];

            pub fn text(self) -> &'static str {
                match self {
                    $(Self::$case => $text,)*
                }
            }
        }
    };
}

spelled! {
    /// An op that is not elementwise. Testing for one is cheaper than taking its view.
    Opcode {
        AllGather = "stablehlo.all_gather",
        AllReduce = "stablehlo.all_reduce",
        AllToAll = "stablehlo.all_to_all",
        Barrier = "stablehlo.optimization_barrier",
        Bitcast = "stablehlo.bitcast_convert",
        Broadcast = "stablehlo.broadcast_in_dim",
        Case = "stablehlo.case",
        Cholesky = "stablehlo.cholesky",
        Concatenate = "stablehlo.concatenate",
        Constant = "stablehlo.constant",
        ConstantLike = "chlo.constant_like",
        Convolution = "stablehlo.convolution",
        CustomCall = "stablehlo.custom_call",
        DimensionSize = "stablehlo.get_dimension_size",
        Dot = "stablehlo.dot_general",
        DynamicBroadcast = "stablehlo.dynamic_broadcast_in_dim",
        DynamicSlice = "stablehlo.dynamic_slice",
        DynamicUpdateSlice = "stablehlo.dynamic_update_slice",
        Fft = "stablehlo.fft",
        Gather = "stablehlo.gather",
        Iota = "stablehlo.iota",
        Pad = "stablehlo.pad",
        Permute = "stablehlo.collective_permute",
        RandomBits = "stablehlo.rng_bit_generator",
        Reduce = "stablehlo.reduce",
        ReducePrecision = "stablehlo.reduce_precision",
        ReduceScatter = "stablehlo.reduce_scatter",
        ReduceWindow = "stablehlo.reduce_window",
        ReplicaId = "stablehlo.replica_id",
        Reshape = "stablehlo.reshape",
        Return = "stablehlo.return",
        Reverse = "stablehlo.reverse",
        Scatter = "stablehlo.scatter",
        SelectAndScatter = "stablehlo.select_and_scatter",
        Slice = "stablehlo.slice",
        Sort = "stablehlo.sort",
        Transpose = "stablehlo.transpose",
        TriangularSolve = "stablehlo.triangular_solve",
        While = "stablehlo.while",
    }
}

spelled! {
    /// An op that computes each element from the operands' elements at the same index.
    Elementwise {
        Abs = "stablehlo.abs",
        Add = "stablehlo.add",
        And = "stablehlo.and",
        Atan2 = "stablehlo.atan2",
        Ceil = "stablehlo.ceil",
        Complex = "stablehlo.complex",
        Convert = "stablehlo.convert",
        Cos = "stablehlo.cosine",
        Div = "stablehlo.divide",
        Exp = "stablehlo.exponential",
        Expm1 = "stablehlo.exponential_minus_one",
        Floor = "stablehlo.floor",
        Imag = "stablehlo.imag",
        IsFinite = "stablehlo.is_finite",
        Log = "stablehlo.log",
        Log1p = "stablehlo.log_plus_one",
        Logistic = "stablehlo.logistic",
        Max = "stablehlo.maximum",
        Min = "stablehlo.minimum",
        Mul = "stablehlo.multiply",
        Neg = "stablehlo.negate",
        Not = "stablehlo.not",
        Or = "stablehlo.or",
        Popcnt = "stablehlo.popcnt",
        Pow = "stablehlo.power",
        Real = "stablehlo.real",
        Rem = "stablehlo.remainder",
        RoundAway = "stablehlo.round_nearest_afz",
        RoundEven = "stablehlo.round_nearest_even",
        Rsqrt = "stablehlo.rsqrt",
        Select = "stablehlo.select",
        ShiftLeft = "stablehlo.shift_left",
        ShiftRightArithmetic = "stablehlo.shift_right_arithmetic",
        ShiftRightLogical = "stablehlo.shift_right_logical",
        Sign = "stablehlo.sign",
        Sin = "stablehlo.sine",
        Sqrt = "stablehlo.sqrt",
        Sub = "stablehlo.subtract",
        Tan = "stablehlo.tan",
        Tanh = "stablehlo.tanh",
        Xor = "stablehlo.xor",

        // These are one op, and differ in its `comparison_direction`.
        Equal = "stablehlo.compare",
        NotEqual = "stablehlo.compare",
        Less = "stablehlo.compare",
        LessEqual = "stablehlo.compare",
        Greater = "stablehlo.compare",
        GreaterEqual = "stablehlo.compare",

        // The special functions, which the CHLO pass expands.
        Acos = "chlo.acos",
        Acosh = "chlo.acosh",
        Asin = "chlo.asin",
        Asinh = "chlo.asinh",
        Atan = "chlo.atan",
        Atanh = "chlo.atanh",
        BesselI1e = "chlo.bessel_i1e",
        ChloTan = "chlo.tan",
        Conj = "chlo.conj",
        Cosh = "chlo.cosh",
        Digamma = "chlo.digamma",
        Erf = "chlo.erf",
        Erfc = "chlo.erfc",
        ErfInv = "chlo.erf_inv",
        IsInf = "chlo.is_inf",
        IsNegInf = "chlo.is_neg_inf",
        IsPosInf = "chlo.is_pos_inf",
        Lgamma = "chlo.lgamma",
        NextAfter = "chlo.next_after",
        Polygamma = "chlo.polygamma",
        Sinh = "chlo.sinh",
        Square = "chlo.square",
        Zeta = "chlo.zeta",
    }
}

spelled! {
    /// A Fourier transform. A real one keeps only the first half of the spectrum's last axis.
    /// The cases are in the order of their numbers in bytecode.
    FftKind {
        Forward = "FFT",
        Inverse = "IFFT",
        Real = "RFFT",
        RealInverse = "IRFFT",
    }
}

spelled! {
    RandomAlgorithm {
        Default = "DEFAULT",
        Philox = "PHILOX",
        ThreeFry = "THREE_FRY",
    }
}

spelled! {
    /// How exactly an accelerator must multiply.
    Precision {
        High = "HIGH",
        Highest = "HIGHEST",
    }
}

pub const STABLEHLO: &str = "stablehlo";
pub(super) const CHLO: &str = "chlo";
pub(super) const DIRECTION: &str = "comparison_direction";

impl Elementwise {
    /// The name without its dialect, as in `add`.
    pub fn short_name(self) -> &'static str {
        self.text().rsplit('.').next().unwrap_or_default()
    }

    pub fn is_special(self) -> bool {
        self.text().starts_with(CHLO)
    }

    /// The number of operands.
    pub fn arity(self) -> usize {
        use Elementwise::*;
        match self {
            Select => 3,
            Add | And | Atan2 | Complex | Div | Max | Min | Mul | Or | Pow | Rem | Sub | Xor => 2,
            ShiftLeft | ShiftRightArithmetic | ShiftRightLogical | NextAfter | Polygamma | Zeta => 2,
            _ => 1 + usize::from(self.is_comparison()),
        }
    }

    pub fn is_comparison(self) -> bool {
        self.direction().is_some()
    }

    /// A comparison's `comparison_direction`.
    pub fn direction(self) -> Option<&'static str> {
        Some(match self {
            Self::Equal => "EQ",
            Self::NotEqual => "NE",
            Self::Less => "LT",
            Self::LessEqual => "LE",
            Self::Greater => "GT",
            Self::GreaterEqual => "GE",
            _ => return None,
        })
    }

    /// Whether a comparison holds of operands in this order. None stands for NaN.
    pub fn holds(self, order: Option<std::cmp::Ordering>) -> bool {
        order.map_or(self == Self::NotEqual, |order| match self {
            Self::Equal => order.is_eq(),
            Self::Less => order.is_lt(),
            Self::LessEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterEqual => order.is_ge(),
            _ => order.is_ne(),
        })
    }

    /// The name of the CHLO op that first broadcasts the operands.
    pub(super) fn broadcasting_name(self) -> String {
        format!("{CHLO}.broadcast_{}", self.short_name())
    }
}

/// What an op's name says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Name {
    Op(Opcode),
    Elementwise(Elementwise),
    Broadcasting(Elementwise),
}

static NAMES: LazyLock<FxHashMap<String, Name>> = LazyLock::new(|| {
    let ops = Opcode::ALL.iter().map(|&opcode| (opcode.text().to_owned(), Name::Op(opcode)));
    let kinds = Elementwise::ALL.iter().copied();
    let plain = kinds.clone().map(|kind| (kind.text().to_owned(), Name::Elementwise(kind)));
    let broadcasting = kinds
        .filter(|kind| kind.arity() > 1)
        .map(|kind| (kind.broadcasting_name(), Name::Broadcasting(kind)));
    ops.chain(plain).chain(broadcasting).collect()
});

/// One case of an enum of this dialect, as in `#stablehlo<fft_type RFFT>`.
pub(super) fn case_attr(dialect: &str, kind: &str, case: &str) -> Attr {
    Attr::Dialect(dialect.into(), format!("{kind} {case}"))
}

/// The one of `cases` that an attribute of [`case_attr`] names.
pub(super) fn case_of<T: Copy>(attr: Attr, cases: &[T], text: fn(T) -> &'static str) -> Option<T> {
    let Attr::Dialect(_, spelled) = attr else { return None };
    let word = spelled.split_whitespace().last()?;
    cases.iter().copied().find(|&case| text(case) == word)
}

impl Operation<'_> {
    pub(super) fn hlo_name(self) -> Option<Name> {
        let direction =
            || case_of(self.attr(DIRECTION)?, Elementwise::ALL, |it| it.direction().unwrap_or(""));
        Some(match *NAMES.get(self.name())? {
            Name::Elementwise(kind) if kind.is_comparison() => Name::Elementwise(direction()?),
            Name::Broadcasting(kind) if kind.is_comparison() => Name::Broadcasting(direction()?),
            name => name,
        })
    }

    pub fn is(self, opcode: Opcode) -> bool {
        self.name() == opcode.text()
    }

    /// None for an elementwise op, and for an op of another dialect.
    pub fn opcode(self) -> Option<Opcode> {
        if let Name::Op(opcode) = NAMES.get(self.name())? { Some(*opcode) } else { None }
    }

    /// What an elementwise op computes, whether or not it broadcasts its operands.
    pub fn elementwise(self) -> Option<Elementwise> {
        match self.hlo_name()? {
            Name::Elementwise(kind) | Name::Broadcasting(kind) => Some(kind),
            Name::Op(_) => None,
        }
    }

    /// Takes over the `compare_type` of a CHLO comparison, which only text from a file can have.
    pub fn copy_compare_type(self, from: Self) {
        if let Some(Attr::Dialect(_, case)) = from.attr("compare_type") {
            self.set_attr("compare_type", &Attr::Dialect(STABLEHLO.into(), case));
        }
    }

    pub fn is_stablehlo(self) -> bool {
        self.name().strip_prefix(STABLEHLO).is_some_and(|rest| rest.starts_with('.'))
    }

    pub fn is_chlo(self) -> bool {
        self.name().strip_prefix(CHLO).is_some_and(|rest| rest.starts_with('.'))
    }
}
