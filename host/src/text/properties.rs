//! Properties of characters, as of the versions of Unicode that TensorFlow and TensorFlow Text have.

use std::sync::LazyLock;

use regex_syntax::hir::{Class, ClassUnicodeRange, HirKind};

/// The versions of Unicode in the ICU of TensorFlow 2.21, and in that of TensorFlow Text 2.21.
const TENSORFLOW: &str = r"\p{Age=13.0}";
const TENSORFLOW_TEXT: &str = r"\p{Age=16.0}";

/// ISO 15924's names of scripts. ICU's number for one is its position.
const SCRIPTS: &str = "\
    Zyyy Zinh Arab Armn Beng Bopo Cher Copt Cyrl Dsrt Deva Ethi Geor Goth Grek Gujr Guru Hani Hang Hebr \
    Hira Knda Kana Khmr Laoo Latn Mlym Mong Mymr Ogam Ital Orya Runr Sinh Syrc Taml Telu Thaa Thai Tibt \
    Cans Yiii Tglg Hano Buhd Tagb Brai Cprt Limb Linb Osma Shaw Tale Ugar Hrkt Bugi Glag Khar Sylo Talu \
    Tfng Xpeo Bali Batk Blis Brah Cham Cirt Cyrs Egyd Egyh Egyp Geok Hans Hant Hmng Hung Inds Java Kali \
    Latf Latg Lepc Lina Mand Maya Mero Nkoo Orkh Perm Phag Phnx Plrd Roro Sara Syre Syrj Syrn Teng Vaii \
    Visp Xsux Zxxx Zzzz Cari Jpan Lana Lyci Lydi Olck Rjng Saur Sgnw Sund Moon Mtei Armi Avst Cakm Kore \
    Kthi Mani Phli Phlp Phlv Prti Samr Tavt Zmth Zsym Bamu Lisu Nkgb Sarb Bass Dupl Elba Gran Kpel Loma \
    Mend Merc Narb Nbat Palm Sind Wara Afak Jurc Mroo Nshu Shrd Sora Takr Tang Wole Hluw Khoj Tirh Aghb \
    Mahj Ahom Hatr Modi Mult Pauc Sidd Adlm Bhks Marc Newa Osge Hanb Jamo Zsye Gonm Soyo Zanb Dogr Gong \
    Maka Medf Rohg Sogd Sogo Elym Hmnp Nand Wcho Chrs Diak Kits Yezi Cpmn Ougr Tnsa Toto Vith Kawi Nagm \
    Aran Gara Gukh Krai Onao Sunu Todr Tutg";
const COMMON: i32 = 0;
const UNKNOWN: i32 = 103;
const NOT_A_CODE_POINT: i32 = -1;

/// The sorted ranges of a regular expression's class, or none if it is not one.
fn ranges(class: &str) -> Vec<ClassUnicodeRange> {
    match regex_syntax::parse(class).map(|hir| hir.into_kind()) {
        Ok(HirKind::Class(Class::Unicode(class))) => class.ranges().to_vec(),
        _ => Vec::new(),
    }
}

fn position(ranges: &[ClassUnicodeRange], c: char) -> Option<usize> {
    let index = ranges.partition_point(|range| range.end() < c);
    (ranges.get(index)?.start() <= c).then_some(index)
}

type Set = LazyLock<Vec<ClassUnicodeRange>>;

/// Whether TensorFlow Text knows the character. It leaves those of later versions alone.
pub fn is_known(c: char) -> bool {
    static KNOWN: Set = Set::new(|| ranges(TENSORFLOW_TEXT));
    c.is_ascii() || position(&KNOWN, c).is_some()
}

pub fn is_punctuation(c: char) -> bool {
    static PUNCTUATION: Set = Set::new(|| ranges(&format!(r"[\pP&&{TENSORFLOW_TEXT}]")));
    position(&PUNCTUATION, c).is_some()
}

/// Whether the character is invisible, such as a soft hyphen.
pub fn is_ignorable(c: char) -> bool {
    static IGNORABLE: Set = Set::new(|| ranges(r"\p{Default_Ignorable_Code_Point}"));
    position(&IGNORABLE, c).is_some()
}

pub fn character(code: i32) -> Option<char> {
    char::from_u32(code.try_into().ok()?)
}

/// ICU's number for the script of a code point, as TensorFlow Text has it.
pub fn script(code: i32) -> i32 {
    static TABLE: LazyLock<(Vec<ClassUnicodeRange>, Vec<i32>)> = LazyLock::new(|| {
        let of_script = |(name, number)| {
            ranges(&format!(r"\p{{sc={name}}}")).into_iter().map(move |range| (range, number))
        };
        let mut all: Vec<_> = SCRIPTS.split(' ').zip(0..).flat_map(of_script).collect();
        all.sort_unstable();
        all.into_iter().unzip()
    });
    if !(0..=char::MAX as i32).contains(&code) {
        return NOT_A_CODE_POINT;
    }
    let (ranges, numbers) = &*TABLE;
    let found = character(code).filter(|&c| is_known(c)).and_then(|c| position(ranges, c));
    found.map_or(UNKNOWN, |index| numbers[index])
}

/// The same, as TensorFlow itself has it.
pub fn script_in_tensorflow(code: i32) -> i32 {
    static KNOWN: Set = Set::new(|| ranges(TENSORFLOW));
    match character(code) {
        Some(c) if position(&KNOWN, c).is_none() => UNKNOWN,
        // Unicode 14 moved these two marks to Han.
        Some('\u{16fe2}' | '\u{16fe3}') => COMMON,
        _ => script(code),
    }
}
