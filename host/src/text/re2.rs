//! Translates a pattern from RE2's syntax, which TensorFlow uses, to that of the `regex` crate.
//!
//! The two look alike, but in RE2 `\d`, `\s`, `\w` and `\b` are ASCII, `\<` and a stray `{` are
//! literals, and classes neither nest nor have operators. So every literal is written as an escape.

use crate::prelude::*;

/// The version of Unicode in TensorFlow's RE2.
const UNICODE: &str = "15.0";
const MAX_REPEAT: u32 = 1000;

pub fn translate(pattern: &str) -> Result<String> {
    let (mut rest, mut out, mut repeated) = (Rest(pattern), String::new(), false);
    while !rest.0.is_empty() {
        if let Some(repeat) = rest.repeat()? {
            ensure!(!repeated, "it repeats a repetition");
            out += repeat;
            out += if rest.eat("?") { "?" } else { "" };
            repeated = true;
        } else {
            out += &rest.item()?;
            repeated = false;
        }
    }
    Ok(out)
}

fn literal(c: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(c))
}

/// The part of a pattern that has not been read.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn take(&mut self, bytes: usize) -> Result<&'a str> {
        let (taken, rest) = self.0.split_at_checked(bytes).ok_or_else(|| invalid!("it is incomplete"))?;
        self.0 = rest;
        Ok(taken)
    }

    fn take_while(&mut self, most: usize, test: impl Fn(&u8) -> bool) -> Result<&'a str> {
        self.take(self.0.bytes().take(most).take_while(test).count())
    }

    fn until(&mut self, end: &str) -> Result<&'a str> {
        let (taken, rest) = self.0.split_once(end).ok_or_else(|| invalid!("it lacks a `{end}`"))?;
        self.0 = rest;
        Ok(taken)
    }

    fn next(&mut self) -> Result<char> {
        let c = self.0.chars().next().ok_or_else(|| invalid!("it is incomplete"))?;
        self.take(c.len_utf8()).map(|_| c)
    }

    /// `*`, `+`, `?`, `{n}`, `{n,}` or `{n,m}`.
    fn repeat(&mut self) -> Result<Option<&'a str>> {
        if self.0.starts_with(['*', '+', '?']) {
            return self.take(1).map(Some);
        }
        let Some((counts, _)) = self.0.strip_prefix('{').and_then(|rest| rest.split_once('}')) else {
            return Ok(None);
        };
        let number = |digits: &str| {
            digits.parse::<u32>().ok().filter(|n| *n < 1_000_000_000 && n.to_string() == digits)
        };
        let (least, most) = match counts.split_once(',') {
            Some((least, "")) => (least, least),
            bounds => bounds.unwrap_or((counts, counts)),
        };
        let (Some(least), Some(most)) = (number(least), number(most)) else { return Ok(None) };
        ensure!(least <= most && most <= MAX_REPEAT, "it cannot repeat {{{counts}}} times");
        self.take(counts.len() + 2).map(Some)
    }

    fn item(&mut self) -> Result<String> {
        let escapes =
            [(r"\b", r"(?-u:\b)"), (r"\B", r"(?-u:\B)"), (r"\C", "(?s-u:.)"), (r"\A", r"\A"), (r"\z", r"\z")];
        if let Some((_, translation)) = escapes.into_iter().find(|(escape, _)| self.eat(escape)) {
            Ok(translation.into())
        } else if self.eat(r"\Q") {
            let quoted = self.until(r"\E").or_else(|_| self.take(self.0.len()))?;
            Ok(quoted.chars().map(literal).collect())
        } else if self.eat("(?P<") || self.eat("(?<") {
            let name = self.until(">")?;
            let is_word = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
            ensure!(is_word, "`{name}` cannot name a group");
            Ok("(".into())
        } else if self.eat("(?") {
            let flags = self.take_while(usize::MAX, |flag| b"imsU-".contains(flag))?;
            let end = self.next()?;
            ensure!(matches!(end, ':' | ')'), "RE2 has no `(?{flags}{end}`");
            Ok(format!("(?{flags}{end}"))
        } else if self.eat("[") {
            self.class()
        } else if self.0.starts_with(['(', ')', '|', '^', '$', '.']) {
            Ok(self.take(1)?.into())
        } else if let Some(class) = self.named_class()? {
            Ok(class)
        } else {
            self.character().map(literal)
        }
    }

    /// What follows a `[`. A `]` at the start is a literal.
    fn class(&mut self) -> Result<String> {
        let (negation, mut items) = (if self.eat("^") { "^" } else { "" }, String::new());
        while items.is_empty() || !self.eat("]") {
            if self.0.starts_with("[:") && self.0[2..].contains(":]") {
                self.take(2)?;
                let name = self.until(":]")?;
                let names =
                    "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
                let known = names.split(' ').contains(&name.strip_prefix('^').unwrap_or(name));
                ensure!(known, "there is no class `[:{name}:]`");
                items += &format!("[:{name}:]");
            } else if let Some(class) = self.named_class()? {
                items += &class;
            } else {
                items += &literal(self.character()?);
                if !self.0.starts_with("-]") && self.eat("-") {
                    items += &format!("-{}", literal(self.character()?));
                }
            }
        }
        Ok(format!("[{negation}{items}]"))
    }

    /// `\d`, `\pL`, `\P{Greek}` and the like. A capital negates.
    fn named_class(&mut self) -> Result<Option<String>> {
        let [b'\\', letter @ (b'd' | b'D' | b's' | b'S' | b'w' | b'W' | b'p' | b'P'), ..] =
            *self.0.as_bytes()
        else {
            return Ok(None);
        };
        self.take(2)?;
        let mut negated = letter.is_ascii_uppercase();
        let items = match letter.to_ascii_lowercase() {
            b'd' => "0-9".into(),
            b's' => r"\t\n\f\r ".into(),
            b'w' => "0-9A-Za-z_".into(),
            _ => {
                let braced = self.eat("{");
                negated ^= braced && self.eat("^");
                let name = if braced { self.until("}")? } else { self.take(1)? };
                let property = if name.len() <= 2 && name != "Yi" { "gc" } else { "sc" };
                match name {
                    "Any" => r"\p{Any}".into(),
                    _ => format!(r"\p{{{property}={name}}}&&\p{{Age={UNICODE}}}&&\P{{Cn}}"),
                }
            }
        };
        Ok(Some(format!("[{}{items}]", if negated { "^" } else { "" })))
    }

    fn character(&mut self) -> Result<char> {
        if !self.eat(r"\") {
            return self.next();
        }
        let (digits, radix) = match self.0.as_bytes() {
            [b'0', ..] | [b'1'..=b'7', b'0'..=b'7', ..] => {
                (self.take_while(3, |digit| matches!(digit, b'0'..=b'7'))?, 8)
            }
            _ if self.eat("x{") => (self.until("}")?, 16),
            _ if self.eat("x") => (self.take(2)?, 16),
            _ => {
                let c = self.next()?;
                let control = "afnrtv".find(c).map(|index| b"\x07\x0c\n\r\t\x0b"[index].into());
                let punctuation = (c.is_ascii() && !c.is_ascii_alphanumeric()).then_some(c);
                return control.or(punctuation).ok_or_else(|| invalid!("RE2 has no escape `\\{c}`"));
            }
        };
        let code = u32::from_str_radix(digits, radix).ok();
        code.and_then(char::from_u32).ok_or_else(|| invalid!("`{digits}` is not the code of a character"))
    }
}
