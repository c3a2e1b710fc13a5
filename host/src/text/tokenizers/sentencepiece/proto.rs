//! The fields of SentencePiece's `ModelProto` that decide how it tokenizes.

use prost::{Enumeration, Message};

#[derive(Message)]
pub struct ModelProto {
    #[prost(message, repeated, tag = 1)]
    pub pieces: Vec<Piece>,
    #[prost(message, optional, tag = 2)]
    pub trainer: Option<TrainerSpec>,
    #[prost(message, optional, tag = 3)]
    pub normalizer: Option<NormalizerSpec>,
    #[prost(message, optional, tag = 5)]
    pub denormalizer: Option<NormalizerSpec>,
}

#[derive(Message)]
pub struct Piece {
    #[prost(bytes = "vec", optional, tag = 1)]
    pub text: Option<Vec<u8>>,
    #[prost(float, tag = 2)]
    pub score: f32,
    #[prost(enumeration = "Kind", optional, tag = 3)]
    pub kind: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Kind {
    Normal = 1,
    Unknown = 2,
    /// It never comes from a text, and gives none.
    Control = 3,
    /// It is never normalized or cut.
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Algorithm {
    Unigram = 1,
    BytePairs = 2,
    Words = 3,
    Characters = 4,
}

#[derive(Message)]
pub struct TrainerSpec {
    #[prost(enumeration = "Algorithm", optional, tag = 3)]
    pub algorithm: Option<i32>,
    /// The space goes after a word, and not before it.
    #[prost(bool, tag = 24)]
    pub space_is_suffix: bool,
    /// What is unknown is spelled in bytes.
    #[prost(bool, tag = 35)]
    pub byte_fallback: bool,
    #[prost(bytes = "vec", optional, tag = 44)]
    pub unknown_text: Option<Vec<u8>>,
    #[prost(bytes = "vec", tag = 46)]
    pub start_piece: Vec<u8>,
    #[prost(bytes = "vec", tag = 47)]
    pub end_piece: Vec<u8>,
}

#[derive(Message)]
pub struct NormalizerSpec {
    /// The size of a trie, the trie, and the replacements that it points at.
    #[prost(bytes = "vec", tag = 2)]
    pub character_map: Vec<u8>,
    #[prost(bool, optional, tag = 3, default = true)]
    pub adds_space: Option<bool>,
    #[prost(bool, optional, tag = 4, default = true)]
    pub removes_extra_spaces: Option<bool>,
    #[prost(bool, optional, tag = 5, default = true)]
    pub marks_spaces: Option<bool>,
}
