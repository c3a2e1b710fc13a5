//! The text form of protocol buffers.
//!
//! `prost-reflect` parses it, but knows only the fields that our schema declares. So the fields
//! that the schema reserves are cut out first.

use std::ops::Range;

use miette::Diagnostic;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
const MAX_DEPTH: usize = 100;

pub fn parse<M: Message + Default>(bytes: &[u8], name: &str) -> Result<M, String> {
    let text = str::from_utf8(bytes)
        .map_err(|error| at_line(bytes, error.valid_up_to(), "the text is not UTF-8"))?
        .trim_start_matches('\u{feff}');
    let pool = DescriptorPool::decode(DESCRIPTORS).map_err(|error| error.to_string())?;
    let descriptor = pool.get_message_by_name(name).ok_or("no such message")?;
    let mut filter = Filter { text, at: 0, kept: String::new(), copied: 0 };
    filter.fields(Some(&descriptor), 0)?;
    let kept = filter.kept + &text[filter.copied..];
    let message = DynamicMessage::parse_text_format(descriptor, &kept).map_err(|error| {
        let label = error.labels().and_then(|mut labels| labels.next());
        at_line(kept.as_bytes(), label.map_or(kept.len(), |label| label.offset()), &error.to_string())
    })?;
    message.transcode_to().map_err(|error| error.to_string())
}

fn at_line(text: &[u8], offset: usize, problem: &str) -> String {
    format!("line {}: {problem}", 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count())
}

struct Filter<'t> {
    text: &'t str,
    at: usize,
    /// What is kept of `text[..copied]`.
    kept: String,
    copied: usize,
}

impl<'t> Filter<'t> {
    fn error(&self, problem: &str) -> String {
        at_line(self.text.as_bytes(), self.at, problem)
    }

    /// The next word, string or punctuation mark; empty at the end.
    fn peek(&mut self) -> &'t str {
        let mut rest = self.text[self.at..].trim_start();
        while rest.starts_with('#') {
            rest = rest.split_once('\n').unwrap_or_default().1.trim_start();
        }
        self.at = self.text.len() - rest.len();
        let in_word = |c: char| c.is_alphanumeric() || "_+-./".contains(c);
        let length = match rest.chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let mut escaped = false;
                let closes = |c| {
                    !std::mem::replace(&mut escaped, false) && {
                        escaped = c == '\\';
                        c == quote
                    }
                };
                rest[1..].find(closes).map_or(rest.len(), |end| end + 2)
            }
            Some(c) if in_word(c) => rest.find(|c| !in_word(c)).unwrap_or(rest.len()),
            other => other.map_or(0, char::len_utf8),
        };
        &rest[..length]
    }

    fn next(&mut self) -> &'t str {
        let token = self.peek();
        self.at += token.len();
        token
    }

    fn eat(&mut self, token: &str) -> bool {
        self.peek() == token && !self.next().is_empty()
    }

    /// The line breaks stay, so that the parser's errors are on the file's own lines.
    fn replace(&mut self, range: Range<usize>, with: &str) {
        self.kept.extend([&self.text[self.copied..range.start], with]);
        self.kept.extend(self.text[range.clone()].matches('\n'));
        self.copied = range.end;
    }

    /// The fields of a message, or with no `message`, of one that is being cut out.
    fn fields(&mut self, message: Option<&MessageDescriptor>, depth: usize) -> Result<(), String> {
        while !matches!(self.peek(), "" | "}" | ">") {
            let (start, mut name) = (self.at, self.next());
            if name == "[" {
                name = self.next();
                self.eat("]");
                if message.is_some() && name.ends_with("/tensorflow.AssetFileDef") {
                    name = "asset";
                    self.replace(start..self.at, name);
                }
            }
            let field = message.and_then(|message| message.get_field_by_name(name));
            let cut = message.filter(|_| field.is_none());
            if cut.is_some_and(|message| {
                !name.contains('/') && message.reserved_names().all(|known| known != name)
            }) {
                return Err(self.error(&format!("`{name}` is not a known field here")));
            }
            self.eat(":");
            self.value(
                field.map(|field| field.kind()).as_ref().and_then(|kind| kind.as_message()),
                depth + 1,
            )?;
            let _ = self.eat(",") || self.eat(";");
            if cut.is_some() {
                self.replace(start..self.at, "");
            }
        }
        Ok(())
    }

    fn value(&mut self, message: Option<&MessageDescriptor>, depth: usize) -> Result<(), String> {
        match self.next() {
            _ if depth > MAX_DEPTH => {
                return Err(self.error(&format!("messages are nested over {MAX_DEPTH} deep")));
            }
            "" => return Err(self.error("the file ends where a value should be")),
            "{" | "<" => {
                self.fields(message, depth)?;
                if self.next().is_empty() {
                    return Err(self.error("the file ends before a closing brace"));
                }
            }
            "[" => {
                while !self.eat("]") {
                    self.value(message, depth + 1)?;
                    self.eat(",");
                }
            }
            "-" => drop(self.next()),
            _ => {
                while self.peek().starts_with(['"', '\'']) {
                    self.next();
                }
            }
        }
        Ok(())
    }
}
