//! The packages that add ops to TensorFlow, as far as an op's name shows its package.

/// Each package, with how the names of its ops start.
const PACKAGES: &[(&str, &str)] = &[
    ("TensorFlow Decision Forests (tensorflow_decision_forests)", "SimpleML"),
    ("TensorFlow Addons (tensorflow_addons)", "Addons>"),
    ("TensorFlow I/O (tensorflow_io)", "IO>"),
    ("TensorFlow Recommenders Addons (tensorflow_recommenders_addons)", "TFRA>"),
    ("ScaNN (scann)", "Scann>"),
    (
        "tf_sentencepiece",
        "SentencepieceDecode SentencepieceEncode SentencepieceGetPiece SentencepiecePieceToId",
    ),
    (
        "TensorFlow Text (tensorflow_text)",
        "TFText> CaseFoldUTF8 ConstrainedSequence FastBertNormalize FastWordpiece FindSourceOffsets \
         MaxSpanningTree NormalizeUTF8 RegexSplitWithOffsets RougeL SentenceFragments Sentencepiece \
         SplitMergeTokenize TokenizerFromLogits UnicodeScriptTokenize WhitespaceTokenize Wordpiece",
    ),
    (
        "TensorFlow Compression (tensorflow_compression)",
        "CreateRangeDecoder CreateRangeEncoder EntropyDecode EntropyEncode PmfToQuantizedCdf RangeDecode \
         RangeEncode UnboundedIndexRange",
    ),
    ("TensorFlow Quantum (tensorflow_quantum)", "Tfq"),
    ("TensorFlow Lite's converter", "TFLite_"),
    ("Horovod (horovod)", "Horovod"),
    ("Open3D (open3d)", "Open3D"),
];

/// A name such as `Addons>Resampler` starts with its package, by TensorFlow's convention.
pub fn of(op: &str) -> Option<String> {
    let known = PACKAGES.iter().find(|(_, starts)| starts.split(' ').any(|start| op.starts_with(start)));
    let named = || op.split_once('>').map(|(package, _)| format!("the package `{package}`"));
    known.map(|(package, _)| (*package).to_owned()).or_else(named)
}
