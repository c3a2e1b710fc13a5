//! MLIR text as tokens, without comments and without what only TensorFlow's own parser needs.

use std::borrow::Cow;
use std::fmt::Display;

use rustc_hash::FxHashMap;

use crate::error::{Error, Result, invalid};

/// MLIR's parser and printer recurse once for each level of brackets.
const MAX_DEPTH: usize = 200;

/// A file's text, for saying where in it something is.
pub struct File {
    pub name: String,
    pub text: String,
    line_starts: Vec<usize>,
}

impl File {
    pub fn new(name: &str, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').to_owned();
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { name: name.to_owned(), text, line_starts }
    }

    /// Where `part` starts, if it is a slice of the text.
    pub fn offset(&self, part: &str) -> Option<usize> {
        part.as_ptr().addr().checked_sub(self.text.as_ptr().addr()).filter(|&at| at <= self.text.len())
    }

    pub fn line_and_column(&self, offset: usize) -> (usize, usize) {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        (line, offset - self.line_starts[line - 1] + 1)
    }

    pub fn place(&self, offset: usize) -> String {
        let (line, column) = self.line_and_column(offset);
        format!("{}:{line}:{column}", self.name)
    }

    pub fn error(&self, token: &str, problem: impl Display) -> Error {
        invalid!("{}: {problem}", self.place(self.offset(token).unwrap_or(self.text.len())))
    }
}

/// Text made of slices of a file and of new pieces. The slices still know where they came from.
#[derive(Clone, Default)]
pub struct Code<'t>(pub Vec<Cow<'t, str>>);

impl<'t> From<&'t str> for Code<'t> {
    fn from(text: &'t str) -> Self {
        Self(vec![text.into()])
    }
}

impl From<String> for Code<'_> {
    fn from(text: String) -> Self {
        Self(vec![text.into()])
    }
}

impl<'t> Code<'t> {
    pub fn push(&mut self, more: impl Into<Self>) {
        self.0.append(&mut more.into().0);
    }

    /// The items, with commas between them.
    pub fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let mut list = Self::default();
        for (index, item) in items.into_iter().enumerate() {
            list.push(if index == 0 { "" } else { ", " });
            list.push(item);
        }
        list
    }
}

/// Joins anything that converts to [`Code`].
macro_rules! code {
    ($($part:expr),* $(,)?) => {{
        let mut code = Code::default();
        $(code.push($part);)*
        code
    }};
}

pub(super) use code;

pub struct Tokens<'t> {
    pub file: &'t File,
    tokens: Vec<&'t str>,
    /// The quoted node name in the `loc(...)` that came just before each of these positions.
    names: FxHashMap<usize, &'t str>,
    pub at: usize,
}

fn split(file: &File) -> Result<Vec<&str>> {
    let (mut rest, mut tokens) = (file.text.trim_start(), Vec::new());
    while let Some(first) = rest.chars().next() {
        let word = |extra: &str| {
            let ends = |c: char| !(c.is_ascii_alphanumeric() || "_$.".contains(c) || extra.contains(c));
            rest[1..].find(ends).map_or(rest.len(), |length| length + 1)
        };
        let length = match first {
            '/' if rest.starts_with("//") => {
                rest = rest.split_once('\n').map_or(&rest[rest.len()..], |(_, after)| after.trim_start());
                continue;
            }
            '-' if rest.starts_with("->") => 2,
            '"' => string_length(rest).ok_or_else(|| file.error(rest, "this string does not end"))?,
            '%' | '^' => word("-#"),
            'a'..='z' | 'A'..='Z' | '0'..='9' | '_' | '#' | '!' | '@' => word(""),
            _ if first.is_ascii_graphic() => 1,
            _ => return Err(file.error(rest, format!("unexpected character {first:?}"))),
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    Ok(tokens)
}

fn string_length(text: &str) -> Option<usize> {
    let mut at = 1;
    loop {
        at += text.get(at..)?.find(['"', '\\', '\n'])?;
        match text.as_bytes()[at] {
            b'"' => return Some(at + 1),
            b'\\' => at += 2,
            _ => return None,
        }
    }
}

fn closer(token: &str) -> Option<&'static str> {
    [("(", ")"), ("[", "]"), ("{", "}"), ("<", ">")]
        .into_iter()
        .find(|pair| pair.0 == token)
        .map(|pair| pair.1)
}

fn is_closer(token: &str) -> bool {
    matches!(token, ")" | "]" | "}" | ">")
}

/// The position after the bracket that closes the one at `start`.
fn group_end(tokens: &[&str], start: usize) -> usize {
    let mut depth = 0_usize;
    let closes = |token: &&str| {
        depth = (depth + usize::from(closer(token).is_some())).saturating_sub(is_closer(token).into());
        depth == 0
    };
    tokens[start..].iter().position(closes).map_or(tokens.len(), |length| start + length + 1)
}

fn check_brackets(file: &File, tokens: &[&str]) -> Result<()> {
    let mut open = Vec::new();
    for &token in tokens {
        match closer(token) {
            Some(_) if open.len() == MAX_DEPTH => {
                return Err(file.error(token, format!("brackets are nested over {MAX_DEPTH} deep")));
            }
            Some(_) => open.push(token),
            None if is_closer(token) && open.pop().and_then(closer) != Some(token) => {
                return Err(file.error(token, format!("this `{token}` does not match an open bracket")));
            }
            // Their expressions nest without brackets.
            None if matches!(token, "affine_map" | "affine_set") => {
                return Err(file.error(token, format!("`{token}` is not supported")));
            }
            None => {}
        }
    }
    open.pop().map_or(Ok(()), |token| Err(file.error(token, format!("this `{token}` is not closed"))))
}

/// The node's name in a location. A string with a colon after it is a file, and TensorFlow writes
/// the type of a node as a name that ends in one.
fn node_name<'t>(location: &[&'t str], aliases: &FxHashMap<&str, Option<&'t str>>) -> Option<&'t str> {
    location.windows(2).find_map(|pair| match pair {
        [name, next] if name.starts_with('"') => (*next != ":" && !name.ends_with(":\"")).then_some(*name),
        _ => *aliases.get(pair[0])?,
    })
}

impl<'t> Tokens<'t> {
    pub fn new(file: &'t File) -> Result<Self> {
        let all = split(file)?;
        check_brackets(file, &all)?;
        let (mut tokens, mut locations, mut aliases, mut at) =
            (Vec::new(), Vec::new(), FxHashMap::default(), 0);
        while at < all.len() {
            at = match all[at..] {
                [alias, "=", "loc", "(", ..] if alias.starts_with('#') => {
                    let end = group_end(&all, at + 3);
                    aliases.insert(alias, node_name(&all[at + 3..end], &aliases));
                    end
                }
                ["loc", "(", ..] => {
                    let end = group_end(&all, at + 1);
                    locations.push((tokens.len(), &all[at + 1..end]));
                    end
                }
                // The attributes that come with the function only matter to a generic one.
                ["#tf_type.func", "<", symbol, name, ..] => {
                    tokens.extend([symbol].into_iter().chain((symbol == "@").then_some(name)));
                    group_end(&all, at + 1)
                }
                _ => {
                    tokens.push(all[at]);
                    at + 1
                }
            };
        }
        check_brackets(file, &tokens)?;
        let names =
            locations.into_iter().filter_map(|(at, location)| Some((at, node_name(location, &aliases)?)));
        Ok(Self { file, tokens, names: names.collect(), at: 0 })
    }

    /// The next token, which is empty at the end.
    pub fn peek(&self) -> &'t str {
        self.tokens.get(self.at).copied().unwrap_or("")
    }

    pub fn take(&mut self) -> &'t str {
        let token = self.peek();
        self.at = self.tokens.len().min(self.at + 1);
        token
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.peek() == token && !self.take().is_empty()
    }

    pub fn unexpected(&self, expected: &str) -> Error {
        match self.peek() {
            "" => self.file.error("", format!("expected {expected}, found the end of the text")),
            found => self.file.error(found, format!("expected {expected}, found `{found:.40}`")),
        }
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    /// Takes a token that starts with one of these characters.
    pub fn starting(&mut self, first: fn(char) -> bool, what: &str) -> Result<&'t str> {
        if self.peek().starts_with(first) { Ok(self.take()) } else { Err(self.unexpected(what)) }
    }

    /// Skips `open` and all up to the bracket that closes it, if it is next.
    pub fn skip_group(&mut self, open: &str) -> bool {
        let found = self.peek() == open;
        if found {
            self.at = group_end(&self.tokens, self.at);
        }
        found
    }

    /// The name of the node that the op which has just ended comes from.
    pub fn node_name(&self) -> Option<&'t str> {
        self.names.get(&self.at).copied()
    }

    pub fn since(&self, start: usize) -> &[&'t str] {
        &self.tokens[start..self.at]
    }

    /// The text of some tokens as the file has it, but for what was dropped between them.
    pub fn copy(&self, tokens: &[&'t str]) -> Code<'t> {
        let (text, offset) = (&self.file.text, |token: &str| self.file.offset(token).unwrap_or(0));
        let mut code = Code::default();
        for run in tokens.chunk_by(|a, b| text[offset(a) + a.len()..offset(b)].trim_start().is_empty()) {
            let last = run[run.len() - 1];
            code.push(code![&text[offset(run[0])..offset(last) + last.len()], " "]);
        }
        code
    }

    pub fn copy_since(&self, start: usize) -> Code<'t> {
        self.copy(self.since(start))
    }

    /// Checks an alias that was defined by the tokens from `start`, and returns its weight. Aliases
    /// of aliases can nest deeply, or double in size, with few brackets.
    pub fn weigh(&self, start: usize, weights: &FxHashMap<&str, usize>) -> Result<usize> {
        let (mut depth, mut deepest, mut used) = (0_usize, 1, 0);
        for token in self.since(start) {
            depth = (depth + usize::from(closer(token).is_some())).saturating_sub(is_closer(token).into());
            (deepest, used) = (deepest.max(depth), used + weights.get(token).unwrap_or(&0));
        }
        if deepest + used > MAX_DEPTH {
            return Err(self.file.error(self.tokens[start], "this alias is made of too many others"));
        }
        Ok(deepest + used)
    }
}
