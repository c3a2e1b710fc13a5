//! Unicode's normal forms and case folding.

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;

use super::column::{Appender, map_strings};
use super::properties::{is_ignorable, is_known};
use crate::prelude::*;

pub const KERNELS: Kernels = &[host("CaseFoldUTF8", case_fold), host("NormalizeUTF8", normalize)];

#[derive(Clone, Copy)]
enum Form {
    Nfc,
    Nfd,
    Nfkc,
    Nfkd,
    /// Unicode's `NFKC_Casefold`.
    Folded,
}

fn case_fold(_: &Attrs) -> Result<Kernel> {
    to_form(Form::Folded)
}

fn normalize(attrs: &Attrs) -> Result<Kernel> {
    to_form(match attrs.get::<String>("normalization_form")?.to_ascii_uppercase().as_str() {
        "NFC" => Form::Nfc,
        "NFD" => Form::Nfd,
        "NFKC" => Form::Nfkc,
        "NFKD" => Form::Nfkd,
        other => return Err(invalid!("the normal form is `{other}`, expected NFC, NFD, NFKC or NFKD")),
    })
}

/// Malformed bytes and characters that TensorFlow Text does not know are kept, and nothing combines across them.
fn to_form(form: Form) -> Result<Kernel> {
    let is_folded = matches!(form, Form::Folded);
    let is_kept = move |c: char| !(is_known(c) || is_folded && is_ignorable(c));
    kernel(move |inputs| {
        let mut appender = Appender::default();
        map_strings(inputs, |text| {
            if text.is_ascii() {
                return Ok(if is_folded { text.to_ascii_lowercase() } else { text.to_vec() });
            }
            let mut out = Vec::with_capacity(text.len());
            for chunk in text.utf8_chunks() {
                for part in chunk.valid().split_inclusive(is_kept) {
                    let (run, kept) = part.split_at(part.trim_end_matches(is_kept).len());
                    form.apply(run, |c| appender.append(&mut out, c.encode_utf8(&mut [0; 4]).as_bytes()))?;
                    appender.append(&mut out, kept.as_bytes())?;
                }
                appender.append(&mut out, chunk.invalid())?;
            }
            Ok(out)
        })
    })
}

impl Form {
    fn apply(self, text: &str, write: impl FnMut(char) -> Result<()>) -> Result<()> {
        match self {
            Self::Nfc => text.nfc().try_for_each(write),
            Self::Nfd => text.nfd().try_for_each(write),
            Self::Nfkc => text.nfkc().try_for_each(write),
            Self::Nfkd => text.nfkd().try_for_each(write),
            Self::Folded => text.chars().flat_map(fold).nfc().try_for_each(write),
        }
    }
}

/// Unicode folds the case, normalizes and drops what is invisible until nothing changes, which takes two rounds.
fn fold(c: char) -> impl Iterator<Item = char> {
    fn round(text: impl Iterator<Item = char>) -> impl Iterator<Item = char> {
        text.default_case_fold().filter(|&c| !is_ignorable(c)).nfkc()
    }
    match c.is_ascii() {
        true => itertools::Either::Left(std::iter::once(c.to_ascii_lowercase())),
        false => itertools::Either::Right(round(round(std::iter::once(c)))),
    }
}
