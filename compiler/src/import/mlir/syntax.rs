//! Rewrites MLIR text into the generic form, which MLIR parses without knowing the dialects.
//!
//! Only the ops are parsed here; types and attributes are copied. Each op is given its place in the
//! user's file as its location, and `<{...}>` properties become plain attributes, since MLIR does not
//! list the properties of an op that it does not know.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::tokens::{Code, File, Tokens, code};
use crate::error::Result;

/// The parts of an op.
#[derive(Default)]
pub struct Op<'t> {
    pub name: &'t str,
    pub operands: Vec<Code<'t>>,
    /// The operands' types.
    pub inputs: Vec<Code<'t>>,
    pub results: Vec<Code<'t>>,
    pub attrs: Vec<Code<'t>>,
    pub regions: Vec<Code<'t>>,
}

/// The inside of a region.
#[derive(Default)]
pub struct Body<'t> {
    pub code: Code<'t>,
    /// The name and the operands' types of its last op.
    pub last: (&'t str, Vec<Code<'t>>),
}

pub struct Parser<'t> {
    pub tokens: Tokens<'t>,
    quoted_name: String,
}

/// The generic form of a file, as one module.
pub fn rewrite(file: &File) -> Result<Code<'_>> {
    let escaped = file.name.bytes().map(|byte| format!("\\{byte:02X}")).join("");
    let mut parser = Parser { tokens: Tokens::new(file)?, quoted_name: format!("\"{escaped}\"") };
    let (mut aliases, mut weights, mut ops) = (Code::default(), FxHashMap::default(), Vec::new());
    while !parser.tokens.peek().is_empty() {
        if parser.tokens.peek().starts_with(['#', '!']) {
            let (start, name) = (parser.tokens.at, parser.tokens.take());
            parser.tokens.expect("=")?;
            parser.value()?;
            weights.insert(name, parser.tokens.weigh(start, &weights)?);
            aliases.push(code![parser.tokens.copy_since(start), "\n"]);
        } else {
            ops.push(parser.statement()?);
        }
    }
    let is_module = matches!(&ops[..], [only] if only.last.0 == "builtin.module");
    aliases.push(if is_module { "" } else { "module {\n" });
    ops.into_iter().for_each(|op| aliases.push(op.code));
    Ok(code![aliases, if is_module { "" } else { "}" }])
}

impl<'t> Op<'t> {
    pub fn named(name: &'t str) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn print(self, location: Code<'t>) -> Code<'t> {
        let mut code = code!["\"", self.name, "\"(", Code::list(self.operands), ")"];
        if !self.regions.is_empty() {
            code.push(code![
                " (",
                Code::list(self.regions.into_iter().map(|body| code!["{\n", body, "}"])),
                ")"
            ]);
        }
        let ty = code!["(", Code::list(self.inputs), ") -> (", Code::list(self.results), ")"];
        code![code, " {", Code::list(self.attrs), "} : ", ty, location, "\n"]
    }
}

impl<'t> Parser<'t> {
    /// The location of an op that starts at `token` and has just ended.
    pub fn location(&self, token: &str) -> Code<'t> {
        let (line, column) = self.tokens.file.line_and_column(self.tokens.file.offset(token).unwrap_or(0));
        let place = format!("{}:{line}:{column}", self.quoted_name);
        match self.tokens.node_name() {
            Some(name) => code![" loc(", name, "(", place, "))"],
            None => code![" loc(", place, ")"],
        }
    }

    /// An op with the names of its results.
    fn statement(&mut self) -> Result<Body<'t>> {
        let start = self.tokens.at;
        if self.tokens.peek().starts_with('%') {
            self.separated(|parser| {
                parser.operand()?;
                parser.tokens.eat(":").then(|| parser.number()).transpose()
            })?;
            self.tokens.expect("=")?;
        }
        let (results, name) = (self.tokens.copy_since(start), self.tokens.peek());
        if matches!(name, "module" | "builtin.module" | "func.func") {
            let code = code![results, self.container()?, self.location(name), "\n"];
            return Ok(Body {
                code,
                last: (if name == "func.func" { name } else { "builtin.module" }, Vec::new()),
            });
        }
        let op = if name.starts_with('"') { self.generic()? } else { self.custom()? };
        Ok(Body { last: (op.name, op.inputs.clone()), code: code![results, op.print(self.location(name))] })
    }

    /// A module or a function, whose own syntax MLIR knows.
    fn container(&mut self) -> Result<Code<'t>> {
        let start = self.tokens.at;
        if self.tokens.take() == "func.func" {
            let _ = ["private", "public", "nested"].into_iter().any(|word| self.tokens.eat(word));
            self.symbol()?;
            self.tokens.skip_group("(");
            if self.tokens.eat("->") && !self.tokens.skip_group("(") {
                self.ty()?;
            }
        } else if self.tokens.peek().starts_with('@') {
            self.symbol()?;
        }
        if self.tokens.eat("attributes") {
            self.tokens.skip_group("{");
        }
        let header = self.tokens.copy_since(start);
        Ok(if self.tokens.peek() == "{" { code![header, "{\n", self.region()?.code, "}"] } else { header })
    }

    pub fn generic(&mut self) -> Result<Op<'t>> {
        let quoted = self.tokens.starting(|c| c == '"', "an op's name in quotes")?;
        let mut op = Op::named(&quoted[1..quoted.len() - 1]);
        op.operands = self.enclosed("(", Self::operand, ")")?;
        if self.tokens.peek() == "[" {
            return Err(self
                .tokens
                .file
                .error(self.tokens.peek(), "branches between blocks are not supported"));
        }
        if self.tokens.eat("<") {
            self.attributes(&mut op);
            self.tokens.expect(">")?;
        }
        if self.tokens.peek() == "(" {
            op.regions = self.enclosed("(", |parser| Ok(parser.region()?.code), ")")?;
            if !["func.func", "builtin.module"].contains(&op.name)
                && op.regions.iter().any(|body| body.0.is_empty())
            {
                return Err(self.tokens.file.error(quoted, format!("`{}` has an empty region", op.name)));
            }
        }
        self.attributes(&mut op);
        self.tokens.expect(":")?;
        self.function_type(&mut op)?;
        Ok(op)
    }

    pub fn region(&mut self) -> Result<Body<'t>> {
        self.tokens.expect("{")?;
        let (start, mut body) = (self.tokens.at, Body::default());
        if self.tokens.peek().starts_with('^') {
            self.tokens.take();
            self.tokens.skip_group("(");
            self.tokens.expect(":")?;
            body.code = self.tokens.copy_since(start);
        }
        while !self.tokens.eat("}") {
            if self.tokens.peek().starts_with('^') {
                return Err(self.tokens.file.error(self.tokens.peek(), "a region can have only one block"));
            }
            let statement = self.statement()?;
            body.code.push(statement.code);
            body.last = statement.last;
        }
        Ok(body)
    }

    /// One item or more, with commas between them.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.tokens.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items between brackets.
    pub fn enclosed<T>(
        &mut self,
        open: &str,
        item: impl FnMut(&mut Self) -> Result<T>,
        close: &str,
    ) -> Result<Vec<T>> {
        self.tokens.expect(open)?;
        let items = if self.tokens.peek() == close { Vec::new() } else { self.separated(item)? };
        self.tokens.expect(close)?;
        Ok(items)
    }

    pub fn operand(&mut self) -> Result<Code<'t>> {
        self.tokens.starting(|c| c == '%', "a value").map(Code::from)
    }

    pub fn number(&mut self) -> Result<usize> {
        let number = self.tokens.peek().parse::<u16>().map_err(|_| self.tokens.unexpected("a count"))?;
        self.tokens.take();
        Ok(number.into())
    }

    pub fn symbol(&mut self) -> Result<Code<'t>> {
        let start = self.tokens.at;
        if self.tokens.starting(|c| c == '@', "a name that starts with `@`")? == "@" {
            self.tokens.starting(|c| c == '"', "a name")?;
        }
        Ok(self.tokens.copy_since(start))
    }

    /// Adds the entries of a dictionary, if one is next.
    pub fn attributes(&mut self, op: &mut Op<'t>) {
        let start = self.tokens.at;
        if self.tokens.skip_group("{")
            && let [_, entries @ .., _] = self.tokens.since(start)
            && !entries.is_empty()
        {
            op.attrs.push(self.tokens.copy(entries));
        }
    }

    pub fn ty(&mut self) -> Result<Code<'t>> {
        let start = self.tokens.at;
        if self.tokens.skip_group("(") {
            self.tokens.expect("->")?;
            if self.tokens.skip_group("(") {
                return Ok(self.tokens.copy_since(start));
            }
        }
        self.tokens.starting(|c| c.is_ascii_alphabetic() || c == '!', "a type")?;
        self.tokens.skip_group("<");
        Ok(self.tokens.copy_since(start))
    }

    pub fn function_type(&mut self, op: &mut Op<'t>) -> Result<()> {
        op.inputs = self.enclosed("(", Self::ty, ")")?;
        self.tokens.expect("->")?;
        op.results =
            if self.tokens.peek() == "(" { self.enclosed("(", Self::ty, ")")? } else { vec![self.ty()?] };
        Ok(())
    }

    /// Skips an attribute's value or a type, and returns the type that follows it after a colon.
    pub fn value(&mut self) -> Result<Option<Code<'t>>> {
        if !self.tokens.skip_group("[") && !self.tokens.skip_group("{") {
            self.tokens.eat("-");
            let word =
                self.tokens.starting(|c| c.is_ascii_alphanumeric() || "\"#!@".contains(c), "a value")?;
            let has_exponent = word.starts_with(|c: char| c.is_ascii_digit()) && word.ends_with(['e', 'E']);
            if has_exponent && (self.tokens.eat("+") || self.tokens.eat("-")) {
                self.tokens.take();
            }
            self.tokens.skip_group("<");
        }
        self.tokens.eat(":").then(|| self.ty()).transpose()
    }
}
