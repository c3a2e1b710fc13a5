"""TensorFlow Text's normalizers, tokenizers and trimmers. Without that package, this family is empty."""

import importlib
import importlib.util
import struct

import draw
import flatbuffers
import numpy as np
import tensorflow as tf
from draw import INDICES
from families.text import MALFORMED, pattern, splits, strings
from families.text import text as regex_text

ops = tf.raw_ops
LETTERS = [*"aaabbbcAB", "é", "語"]
SPACES = [*"    \t\n", "\u00a0", "\u1680", "\u3000"]
MARKS = [*",.$#1¿", "##"]
# These decompose, combine, fold or vanish, or are of other scripts, or newer than some version of Unicode.
RARE = [
    *"ßẞΣςİǅﬁ①㍿ｶﾞ한ж٣😀\u0301\u0323\u0345\u1f88\u1112\u1161\u11ab\u212b\u00ad\u200d\u2065\ufffd",
    *"\ua7c0\ua7cb\ua7f1\u1add\U0001e030\U00016fe2",
]
MARK = "\u2581"
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
UNIGRAM, BPE, WORD, CHAR = range(1, 5)


def generator(build):
    return draw.generator(build) if importlib.util.find_spec("tensorflow_text") else build


def library(module=""):
    """It takes seconds to import, so only a generator that runs does."""
    return importlib.import_module("tensorflow_text" + (module and f".python.ops.{module}"))


def text(d, most=16):
    parts = [
        part.encode() for part in d.choice([LETTERS * 3 + SPACES + MARKS, LETTERS + SPACES + MARKS + RARE])
    ]
    parts += MALFORMED if d.chance(0.2) else []
    return b"".join(d.choice(parts) for _ in range(d.between(0, most)))


def word(d, most=5, letters=LETTERS):
    return "".join(d.choice(letters) for _ in range(d.between(1, most)))


def texts(d, make=text):
    return strings(d, [d.size(12)], make)


def ragged(d, make):
    """`make` gives that many values."""
    cuts = splits(d, d.size(), tf.int64) * d.between(1, 3)
    return tf.RaggedTensor.from_row_splits(make(cuts[-1]), d.feed(cuts), validate=False)


def some_ids(d, size):
    """Now and then, one is past the vocabulary."""
    return ragged(d, lambda count: d.input([count], tf.int32, 0, size - d.chance(0.9), special=False))


def parts(*results):
    return tf.nest.flatten(results, expand_composites=True)


def double_array(values):
    """The units of a darts-clone trie that gives each node a block of its own."""
    units = [0] + [1 << 31] * 255

    def fill(node, prefix):
        block = len(units)
        units.extend([1 << 31] * 256)
        units[node] |= (node ^ block) << 10 | (prefix in values) << 8
        units[block] |= values.get(prefix, 0)
        for byte in sorted({key[len(prefix)] for key in values if key.startswith(prefix) and key != prefix}):
            units[block + byte] = byte
            fill(block + byte, prefix + bytes([byte]))

    fill(0, b"")
    return np.array(units, "<u4")


@generator
def normalize(d):
    x = strings(d, d.shape(0, 2), text)
    forms = [library().normalize_utf8(x, form) for form in ["NFC", "NFD", "nfkc", "NFKD"]]
    return [*forms, library().case_fold_utf8(x)]


def small_normalizer(d):
    pool = "aé 語 b".encode()
    entries = [0, 1 << 30, *(1 << 30 | at << 6 | length for at, length in [(0, 1), (1, 2), (3, 5)])]
    builder = flatbuffers.Builder()
    trie = builder.CreateNumpyVector(double_array({c.encode(): d.choice(entries) for c in "Aé語\t😀"}))
    pool = builder.CreateByteVector(pool)
    builder.StartObject(4)
    builder.PrependUOffsetTRelativeSlot(1, trie, 0)
    builder.PrependInt32Slot(2, d.choice(entries), 0)
    builder.PrependUOffsetTRelativeSlot(3, pool, 0)
    builder.Finish(builder.EndObject())
    return bytes(builder.Output())


@generator
def fast_bert_normalize(d):
    """The real models are too large to record."""
    model = small_normalizer(d) if d.chance(0.7) else None
    normalizer = library().FastBertNormalizer(d.chance(), model_buffer=model)
    x = texts(d)
    return parts(normalizer.normalize(x), normalizer.normalize_with_offsets(x))


@generator
def regex_split(d):
    # TensorFlow never ends if a delimiter may be empty.
    delimiter = f"(?:{pattern(d, 1)})" + d.choice([r"\s", "[ab]", r"\W", "."])
    delimiter = d.choice([delimiter, delimiter, r"\s+", "^a|b", r"\pP|\s"])
    whole = d.choice([f"({delimiter})", f"({delimiter})", f"({delimiter})a?", ","])
    kept = d.choice(["", "()", whole, r"(\S+)", "(" if d.chance(0.2) else "a"])
    x = strings(d, d.shape(0, 2), lambda d: regex_text(d, 14))
    return library("regex_split_ops").gen_regex_split_ops.regex_split_with_offsets(x, whole, kept)


@generator
def whitespace(d):
    return parts(library().WhitespaceTokenizer().tokenize_with_offsets(texts(d)))


@generator
def split_code_points(d):
    cuts = splits(d, d.size(), d.choice(INDICES)) * 4
    codes = [*map(ord, LETTERS + SPACES + RARE + ["1", ","]), -1, 0xD800, 0xE000, 0x110000]
    inputs = d.feed(d.rng.choice(np.int32(codes), cuts[-1])), d.feed(cuts)
    scripts = library("unicode_script_tokenizer").gen_unicode_script_tokenizer
    spaces = library("whitespace_tokenizer").gen_whitespace_tokenizer
    return [
        scripts.unicode_script_tokenize_with_offsets(*inputs, keep_whitespace=d.chance()),
        spaces.whitespace_tokenize_with_offsets(*inputs),
    ]


@generator
def script_tokenizer(d):
    return parts(library().UnicodeScriptTokenizer(d.chance()).tokenize_with_offsets(texts(d)))


@generator
def split_bytes(d):
    rows, splitter = d.size(), library().ByteSplitter()
    x = strings(d, [rows], lambda d: text(d) + b"1234")
    cuts = splits(d, rows, tf.int64)
    starts = d.array([cuts[-1]], tf.int32, 0, 2, special=False)
    ends = starts + d.array([cuts[-1]], tf.int32, -d.chance(0.1), d.choice([2, 2, 20]), special=False)
    bounds = [tf.RaggedTensor.from_row_splits(d.feed(at), cuts, validate=False) for at in (starts, ends)]
    return parts(splitter.split_with_offsets(x), splitter.split_by_offsets(x, *bounds))


def wordpieces(d, indicator="##", letters=LETTERS):
    pieces = [d.choice(["", indicator]) + word(d, 3, letters) for _ in range(d.between(1, 40))]
    pieces += [start + c for c in "ab" for start in ("", indicator) if d.chance(0.9)]
    return sorted({"[UNK]", *pieces, *(mark for mark in MARKS if d.chance())})


def filled_table(d, pieces):
    """The handle, and the op that fills it. An id of -1 counts as absent."""
    table = ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64, shared_name="vocabulary")
    ids = np.arange(len(pieces)) - d.chance(0.2)
    return table, ops.LookupTableImportV2(table_handle=table, keys=pieces, values=ids)


@generator
def wordpiece(d):
    indicator = d.choice(["##", "##", "", "é"])
    table, fill = filled_table(d, wordpieces(d, indicator))
    words = texts(d, lambda d: word(d).encode() if d.chance(0.8) else text(d, 3))
    with tf.control_dependencies([fill]):
        return library("wordpiece_tokenizer").gen_wordpiece_tokenizer.wordpiece_tokenize_with_offsets(
            words,
            table,
            suffix_indicator=indicator,
            max_bytes_per_word=d.choice([100, 100, 4]),
            max_chars_per_token=d.choice([0, 0, 2]),
            use_unknown_token=d.chance(0.7),
            unknown_token="[UNK]",
            split_unknown_characters=d.chance(0.3),
            output_row_partition_type=d.choice(["row_lengths", "row_splits"]),
        )


@generator
def fast_wordpiece(d):
    indicator, is_word = d.choice(["##", "##", "", "a"]), d.chance(0.4)
    pieces = wordpieces(d, indicator, LETTERS + ["#"] * d.chance(0.3))
    most = d.choice([100, 100, 4, 2])
    builder = library("fast_wordpiece_tokenizer").pywrap_fast_wordpiece_tokenizer_model_builder
    model = builder.build_fast_wordpiece_model(pieces, most, indicator, "[UNK]", is_word, False)
    x = texts(d, lambda d: word(d, 5, [*LETTERS, "##"]).encode() if is_word and d.chance(0.8) else text(d))
    kernels = library("fast_wordpiece_tokenizer").gen_fast_wordpiece_tokenizer
    return kernels.fast_wordpiece_tokenize_with_offsets(x, np.frombuffer(model, np.uint8))


@generator
def fast_wordpiece_detokenize(d):
    pieces = wordpieces(d)
    tokenizer = library().FastWordpieceTokenizer(pieces, support_detokenization=d.chance(0.9))
    return tokenizer.detokenize(
        ragged(d, lambda count: d.input([count], tf.int32, 0, len(pieces) - 1, False))
    )


def message(fields):
    """Serializes pairs of a field's number and its value."""

    def varint(number):
        return bytes([number & 0x7F | 0x80]) + varint(number >> 7) if number > 0x7F else bytes([number])

    def field(number, value):
        if isinstance(value, float):
            return varint(number << 3 | 5) + struct.pack("<f", value)
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        value = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(value)) + value

    return b"".join(field(*pair) for pair in fields)


def normalizer_spec(d):
    rules = {"A": "a", "AB": "c", "\t": " ", "\u3000": "  ", "\u00ad": "", "ﬁ": " a b ", "1": "語"}
    positions, pool = {}, b""
    for old, new in rules.items():
        positions[old.encode()], pool = len(pool), pool + new.encode() + b"\0"
    trie = double_array(positions).tobytes()
    fields = [(2, struct.pack("<I", len(trie)) + trie + pool)] * d.chance(0.7)
    return message(fields + [(number, d.chance()) for number in (3, 4, 5) if d.chance(0.3)])


def sentencepiece_model(d, algorithm, kinds=(*[NORMAL] * 12, USER_DEFINED, UNUSED)):
    """A model with made-up pieces, many of whose scores are equal, and the text of each."""
    ordinary = [word(d, d.choice([2, 4]), [*LETTERS, MARK, MARK]) for _ in range(d.between(1, 60))]
    pieces = {piece: d.choice(kinds) for piece in ordinary}
    markers = d.choice([["<s>", "</s>"]] * 6 + [["[", "]"], ["<s>"]])
    pieces = {"<unk>": UNKNOWN, **dict.fromkeys(markers, CONTROL), **pieces, "b": NORMAL, MARK: NORMAL}
    falls_back = d.chance(0.3)
    pieces |= {f"<0x{byte:02X}>": BYTE for byte in range(256 * falls_back)}
    score = d.choice([lambda: -float(d.between(0, 4)), lambda: d.between(-30, 3) / 10])
    trainer = [(3, algorithm), (24, d.chance(0.15)), (35, falls_back)] + [(44, "?")] * d.chance(0.2)
    trainer += [(46, "["), (47, "]")] * ("[" in markers)
    fields = [(1, message([(1, piece), (2, score()), (3, kind)])) for piece, kind in pieces.items()]
    fields += [(2, message(trainer)), (3, normalizer_spec(d))] + [(5, normalizer_spec(d))] * d.chance(0.2)
    return message(fields), list(pieces)


def framing(d):
    return {"add_bos": d.chance(0.3), "add_eos": d.chance(0.3), "reverse": d.chance(0.3)}


def sentencepiece(d, algorithm):
    model, _ = sentencepiece_model(d, algorithm)
    how = {"out_type": d.choice([tf.int32, tf.string]), "nbest_size": d.between(0, 1), **framing(d)}
    tokenizer, x = library().SentencepieceTokenizer(model, **how), texts(d)
    return parts(tokenizer.tokenize(x), tokenizer.tokenize_with_offsets(x))


@generator
def sentencepiece_unigram(d):
    return sentencepiece(d, UNIGRAM)


@generator
def sentencepiece_bpe(d):
    return sentencepiece(d, BPE)


@generator
def sentencepiece_words_or_characters(d):
    return sentencepiece(d, d.choice([WORD, CHAR]))


@generator
def sentencepiece_detokenize(d):
    model, pieces = sentencepiece_model(d, d.choice([UNIGRAM, BPE]))
    tokenizer = library().SentencepieceTokenizer(model, **framing(d))
    spelled = [*pieces[:70], *["<0xC3>", "<0xA9>", "<unk>", MARK, f"{MARK}z", ""] * 3]
    tokens = ragged(d, lambda count: strings(d, [count], lambda d: d.choice(spelled).encode()))
    ids = d.input(d.shape(0, 2), tf.int32, 0, len(pieces) - 1, special=False)
    return [
        tokenizer.detokenize(some_ids(d, len(pieces))),
        tokenizer.detokenize(tokens),
        tokenizer.string_to_id(tokens.values),
        tokenizer.id_to_string(ids),
        tokenizer.vocab_size(),
    ]


@generator
def fast_sentencepiece(d):
    model, pieces = sentencepiece_model(d, UNIGRAM, [*[NORMAL] * 12, USER_DEFINED])
    tokenizer = library().FastSentencepieceTokenizer(model, **framing(d))
    return parts(tokenizer.tokenize(texts(d)), tokenizer.detokenize(some_ids(d, len(pieces))))


@generator
def round_robin(d):
    rows, dtype, index = d.size(), d.choice([tf.string, tf.float32, tf.bool, *INDICES]), d.choice(INDICES)
    cuts = [splits(d, rows, index) * d.between(1, 3) for _ in range(d.between(1, 4))]
    inputs = d.feed(np.int32(d.between(-1, 14))), [d.input([cut[-1]], dtype, special=False) for cut in cuts]
    kernels, cuts = library("trimmer_ops").gen_trimmer_ops, [d.feed(cut) for cut in cuts]
    return [
        kernels.tf_text_round_robin_trim(*inputs, cuts),
        kernels.tf_text_round_robin_generate_masks(*inputs, cuts),
    ]


@generator
def ngrams(d):
    tokens = ragged(d, lambda count: strings(d, [count], lambda d: text(d, 2)))
    nested = tf.RaggedTensor.from_row_splits(tokens, [0, 0, tokens.shape[0]], validate=False)
    data = d.choice([tokens, nested, strings(d, d.shape(1, 3, empty=False), lambda d: text(d, 2))])
    how = {"reduction_type": library().Reduction.STRING_JOIN, "string_separator": d.choice(["", "|"])}
    return parts(library().ngrams(data, d.between(1, 4), **how))


@generator
def binarize(d):
    sizes = {"word_length": d.between(1, 6), "bits_per_char": d.choice([1, 8, 24, 40])}
    return library().utf8_binarize(texts(d), **sizes, replacement_char=d.choice([65533, 63, -2]))
