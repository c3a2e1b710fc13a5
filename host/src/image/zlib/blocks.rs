//! Writing blocks as RFC 1951 defines them, each in the shortest of its three forms.

use std::iter::repeat_n;
use std::ops::Range;

use itertools::Itertools;

use super::huffman::Code;

const MAX_SYMBOLS: usize = (1 << 15) - 1;
const END_OF_BLOCK: usize = 256;
/// The order in which a block lists the code for the lengths of its other two codes.
const LISTED_ORDER: [usize; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];

#[derive(Clone, Copy)]
pub enum Symbol {
    Byte(u8),
    Copy { length: u16, distance: u16 },
}

/// A letter of a Huffman code's alphabet, and the plain bits that follow it.
#[derive(Clone, Copy)]
struct Token {
    letter: usize,
    extra: usize,
    extra_bits: u32,
}

impl Token {
    fn bare(letter: usize) -> Self {
        Self { letter, extra: 0, extra_bits: 0 }
    }

    /// From the letter `first` on, `2^precision` letters share each power of two.
    fn of_number(number: usize, precision: u32, first: usize) -> Self {
        let extra_bits = number.max(1).ilog2().saturating_sub(precision);
        let letter = first + ((extra_bits as usize) << precision) + (number >> extra_bits);
        Self { letter, extra: number % (1 << extra_bits), extra_bits }
    }
}

impl Symbol {
    /// A byte or a length, and a distance.
    fn tokens(self) -> (Token, Option<Token>) {
        match self {
            Self::Byte(byte) => (Token::bare(byte.into()), None),
            Self::Copy { length, distance } => (
                if length == 258 {
                    Token::bare(285)
                } else {
                    Token::of_number(usize::from(length) - 3, 2, 257)
                },
                Some(Token::of_number(usize::from(distance) - 1, 1, 0)),
            ),
        }
    }
}

/// The lengths of a code, with runs shortened by the letters 16 to 18.
fn describe(lengths: &[u8]) -> Vec<Token> {
    let mut tokens = Vec::new();
    for (mut count, &length) in lengths.iter().dedup_with_count() {
        let bare = Token::bare(length.into());
        if length > 0 {
            tokens.push(bare);
            count -= 1;
        }
        while count >= 3 {
            let run = count.min(if length > 0 { 6 } else { 138 });
            tokens.push(match (length, run) {
                (1.., _) => Token { letter: 16, extra: run - 3, extra_bits: 2 },
                (_, ..=10) => Token { letter: 17, extra: run - 3, extra_bits: 3 },
                _ => Token { letter: 18, extra: run - 11, extra_bits: 7 },
            });
            count -= run;
        }
        tokens.extend(repeat_n(bare, count));
    }
    tokens
}

/// How often each letter comes, and the plain bits beside them.
struct Tally {
    counts: Vec<usize>,
    extra_bits: usize,
}

impl Tally {
    fn of(letters: usize, tokens: impl Iterator<Item = Token>) -> Self {
        let mut tally = Self { counts: vec![0; letters], extra_bits: 0 };
        for token in tokens {
            tally.counts[token.letter] += 1;
            tally.extra_bits += token.extra_bits as usize;
        }
        tally
    }

    fn bits_in(&self, code: &Code) -> usize {
        let lengths = self.counts.iter().zip(&code.lengths);
        self.extra_bits + lengths.map(|(count, &length)| count * usize::from(length)).sum::<usize>()
    }
}

/// A stream that is filled from each byte's lowest bit.
struct Bits {
    stream: Vec<u8>,
    pending: usize,
    count: u32,
}

impl Bits {
    fn put(&mut self, value: usize, bits: u32) {
        self.pending |= value << self.count;
        self.count += bits;
        while self.count >= 8 {
            self.stream.push(self.pending as u8);
            (self.pending, self.count) = (self.pending >> 8, self.count - 8);
        }
    }

    fn put_token(&mut self, token: Token, code: &Code) {
        self.put(code.words[token.letter].into(), code.lengths[token.letter].into());
        self.put(token.extra, token.extra_bits);
    }

    fn align(&mut self) {
        self.put(0, (8 - self.count) % 8);
    }
}

pub struct Blocks<'a> {
    data: &'a [u8],
    bits: Bits,
    /// Those of the block that has not ended yet.
    symbols: Vec<Symbol>,
    /// The part of the data that they stand for.
    span: Range<usize>,
}

impl<'a> Blocks<'a> {
    pub fn new(data: &'a [u8], stream: Vec<u8>) -> Self {
        Self { data, bits: Bits { stream, pending: 0, count: 0 }, symbols: Vec::new(), span: 0..0 }
    }

    pub fn push(&mut self, symbol: Symbol) {
        self.symbols.push(symbol);
        self.span.end += if let Symbol::Copy { length, .. } = symbol { length.into() } else { 1 };
    }

    pub fn end_if_full(&mut self, base: usize) {
        if self.symbols.len() == MAX_SYMBOLS {
            self.end(base, false);
        }
    }

    /// Writes the symbols as a block. zlib no longer has the data before `base`, and cannot store it.
    pub fn end(&mut self, base: usize, is_last: bool) {
        let (symbols, span) = (std::mem::take(&mut self.symbols), self.span.clone());
        self.span.start = span.end;
        let tokens =
            || symbols.iter().map(|symbol| symbol.tokens()).chain([(Token::bare(END_OF_BLOCK), None)]);
        let tallies =
            [Tally::of(286, tokens().map(|it| it.0)), Tally::of(30, tokens().filter_map(|it| it.1))];
        let fixed_lengths = [(8, 144), (9, 112), (7, 24), (8, 8)].map(|(length, count)| vec![length; count]);
        let fixed = [Code::with_lengths(fixed_lengths.concat()), Code::with_lengths(vec![5; 30])];
        let fitted = tallies.each_ref().map(|tally| Code::fit(&tally.counts, 15));

        let description = fitted.iter().flat_map(|code| describe(&code.lengths)).collect_vec();
        let described = Tally::of(LISTED_ORDER.len(), description.iter().copied());
        let describing = Code::fit(&described.counts, 7);
        let mut listed =
            LISTED_ORDER.map(|letter| describing.lengths.get(letter).map_or(0, |&it| it)).to_vec();
        listed.truncate(listed.iter().rposition(|&length| length > 0).unwrap_or(0).max(3) + 1);

        let bytes = |codes: &[Code; 2], header: usize| {
            (3 + header + tallies[0].bits_in(&codes[0]) + tallies[1].bits_in(&codes[1])).div_ceil(8)
        };
        let (fixed_bytes, fitted_bytes) =
            (bytes(&fixed, 0), bytes(&fitted, 14 + 3 * listed.len() + described.bits_in(&describing)));
        if span.len() + 4 <= fixed_bytes.min(fitted_bytes) && span.start >= base {
            return self.store(span, is_last);
        }
        let (bits, is_fixed) = (&mut self.bits, fixed_bytes <= fitted_bytes);
        bits.put(is_last.into(), 1);
        bits.put(if is_fixed { 1 } else { 2 }, 2);
        if !is_fixed {
            bits.put(fitted[0].lengths.len() - 257, 5);
            bits.put(fitted[1].lengths.len() - 1, 5);
            bits.put(listed.len() - 4, 4);
            listed.into_iter().for_each(|length| bits.put(length.into(), 3));
            description.into_iter().for_each(|token| bits.put_token(token, &describing));
        }
        let [firsts, distances] = if is_fixed { &fixed } else { &fitted };
        for (first, distance) in tokens() {
            bits.put_token(first, firsts);
            distance.into_iter().for_each(|distance| bits.put_token(distance, distances));
        }
    }

    /// Writes a part of the data as it is.
    pub fn store(&mut self, span: Range<usize>, is_last: bool) {
        let length = span.len() as u16;
        self.bits.put(is_last.into(), 3);
        self.bits.align();
        self.bits.stream.extend([length, !length].map(u16::to_le_bytes).as_flattened());
        self.bits.stream.extend(&self.data[span]);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bits.align();
        self.bits.stream
    }
}
