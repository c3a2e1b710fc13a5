//! What a row of a table of ops can say about a TensorFlow op.
//!
//! The compiler's rules and this crate's kernels are listed in rows of one kind, which is defined here
//! so that the kernels build without LLVM. An op that has both states its facts beside its rule.
//!
//! A row names operands as TensorFlow's registry does, with spaces between them: `"start limit delta"`.

use tf2hlo_tensor::DType;

/// One op. `F` is a device's rule, or what prepares a kernel.
pub struct OpRow<F> {
    /// Without `tf.`; an op of another dialect has its full name.
    pub name: &'static str,
    pub code: Option<F>,
    /// The rule when the first operand is a tensor list, if that differs.
    pub on_lists: Option<F>,
    /// Whether the kernel takes these element types.
    pub takes: fn(Types) -> bool,
    pub facts: Facts,
}

/// The element types of an op. A list or a handle has none.
#[derive(Clone, Copy)]
pub struct Types<'a> {
    pub operands: &'a [Option<DType>],
    pub results: &'a [Option<DType>],
}

impl Types<'_> {
    /// Whether every operand and result is a tensor whose type passes the test.
    pub fn all(self, test: fn(DType) -> bool) -> bool {
        self.operands.iter().chain(self.results).all(|dtype| dtype.is_some_and(test))
    }
}

/// Which one of a family an op is, for a rule that the family shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variant {
    Depthwise,
    /// It has three spatial axes.
    Volume,
    Gradient,
    PerChannel,
}

/// The values that an operand may hold. Most are indices, and say what they must stay below.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    /// An index into this axis of the first operand.
    IndexInto(i64),
    /// An index into the axis of the first operand that this operand or attribute gives.
    IndexIntoAxis(&'static str),
    /// Vectors of indices into the first operand.
    IndexVectors,
    /// An index below this operand.
    IndexBelow(&'static str),
    /// An index that must be in order, or whose bound only lowering finds. Zero is always valid.
    Index,
    /// A key of the table that the first operand is.
    Key,
    /// The text of a number.
    Numeral,
    /// A serialized `tf.Example`.
    Example,
}

/// Defines [`Facts`], and for each fact the method that states it.
macro_rules! facts {
    (
        flags { $($(#[$flag_doc:meta])* $flag:ident,)* }
        values { $($(#[$value_doc:meta])* $value:ident: $ty:ty = $default:expr,)* }
    ) => {
        /// What the compiler knows of an op beside its signature.
        #[derive(Clone, Copy, Debug)]
        pub struct Facts {
            $($(#[$flag_doc])* pub $flag: bool,)*
            $($(#[$value_doc])* pub $value: $ty,)*
        }

        impl Facts {
            pub const NONE: Self = Self { $($flag: false,)* $($value: $default,)* };
        }

        impl<F> OpRow<F> {
            $($(#[$flag_doc])* pub const fn $flag(mut self) -> Self {
                self.facts.$flag = true;
                self
            })*
            $($(#[$value_doc])* pub const fn $value(mut self, value: $ty) -> Self {
                self.facts.$value = value;
                self
            })*
        }
    };
}

facts! {
    flags {
        /// It is stateful, but changes nothing. Any other stateful op is taken to write.
        only_reads,
        /// It stands for a variable or a table.
        handle,
        /// It stands for a table that can be written.
        mutable_table,
        /// It stands for a table that only the host can search.
        host_table,
        /// It draws from a stream of random numbers that goes on from call to call.
        random,
        /// Its result is far larger than its operands, so a device should make it if a device uses it.
        expands,
        /// It gives a table its keys and values.
        fills_table,
        /// It waits for other replicas.
        collective,
        /// It reads or writes files.
        touches_files,
        /// It runs a function of the program that saved the model.
        calls_python,
        /// It has the effects of the functions that it calls, which show once they are inlined.
        calls_functions,
        /// It has no effects but those of its regions.
        effects_of_regions,
        /// It is a branch or a loop of regions.
        control_flow,
        /// It has no operands, and gives the same value in every call.
        constant,
        /// It stands for an input of a graph.
        placeholder,
        /// It gives its operands back.
        identity,
        /// Given a variable, it gives the variable's value.
        gives_variable,
        /// It gives a list that has no elements yet.
        makes_list,
        /// It multiplies nothing itself, yet a lower precision may shrink its table or change the code in it.
        narrows,
        /// TensorFlow's registry lacks it, since it exists only in MLIR.
        unregistered,
    }
    values {
        /// The operands that spell out a size of a result. A plan is cut where data decide one.
        sized_by: &'static str = "",
        /// If data decide this operand too, the size may well stay the same, and there is no cut.
        size_relative_to: &'static str = "",
        /// The operands whose every element may change the size of a result.
        sized_by_elements: &'static str = "",
        /// The attribute that, if set, pads the results to a size that no element changes.
        padded_if: &'static str = "",
        /// The operands whose elements reach no result.
        ignores_elements: &'static str = "",
        /// The operands whose elements become those of the results, at places that their values do not decide.
        moves: &'static str = "",
        /// The operands, other than moved ones, among whose values those of the results are.
        keeps_values: &'static str = "",
        /// The factors of a product that a GPU or TPU computes on its matrix units.
        multiplies: &'static str = "",
        /// The attribute that names the function which it does nothing but call.
        callee_in: &'static str = "",
        /// The operands that cannot hold just any value.
        domains: &'static [(&'static str, Domain)] = &[],
        /// What a shared rule needs to tell it from the others of its family.
        variant: &'static [Variant] = &[],
    }
}

impl<F: Copy> OpRow<F> {
    pub const fn new(name: &'static str, code: Option<F>) -> Self {
        Self { name, code, on_lists: None, takes: |types| types.all(|_| true), facts: Facts::NONE }
    }

    pub const fn on_lists(self, rule: F) -> Self {
        Self { on_lists: Some(rule), ..self }
    }

    /// By default, a kernel takes tensors of any type, and neither lists nor handles.
    pub const fn takes(self, takes: fn(Types) -> bool) -> Self {
        Self { takes, ..self }
    }
}
