//! The custom syntax of the ops that have one.

use super::syntax::{Body, Op, Parser};
use super::tokens::{Code, code};
use crate::error::Result;
use crate::passes::executor::{
    CONTROL, ENTER, EXIT, FETCH, GRAPH, ISLAND, LOOP_COND, MERGE, SINK, SOURCE, SWITCH, SWITCH_N, TOKEN,
    TRIGGER, YIELD,
};

const DEVICE_RETURN: &str = "tf_device.return";
const MAX_REPLICATED_RESULTS: usize = 1 << 16;

impl<'t> Parser<'t> {
    pub fn custom(&mut self) -> Result<Op<'t>> {
        let name = self.tokens.starting(|c| c.is_ascii_alphabetic(), "an op")?;
        let mut op = Op::named(match name {
            "return" => "func.return",
            "call" => "func.call",
            _ => name,
        });
        match op.name {
            "func.return" | "stablehlo.return" | FETCH | YIELD | DEVICE_RETURN => self.terminator(&mut op)?,
            "func.call" => self.call(&mut op)?,
            "arith.constant" | "stablehlo.constant" | "chlo.constant" => self.constant(&mut op)?,
            GRAPH => self.graph(&mut op)?,
            ISLAND => self.island(&mut op)?,
            SWITCH | SWITCH_N | MERGE | ENTER | EXIT | LOOP_COND | SOURCE | SINK => self.routing(&mut op)?,
            TRIGGER => self.trigger(&mut op)?,
            "tf_device.replicate" => self.replicate(&mut op)?,
            _ if ["arith.", "builtin.", "chlo.", "stablehlo."]
                .iter()
                .any(|dialect| name.starts_with(dialect)) =>
            {
                self.plain(&mut op)?
            }
            _ => {
                let help = format!(
                    "help: write it in the generic form, as \"{name}\"(operands) : (types) -> (types)"
                );
                return Err(self
                    .tokens
                    .file
                    .error(name, format!("`{name}` is not an op whose syntax is known\n{help}")));
            }
        }
        self.attributes(&mut op);
        Ok(op)
    }

    fn operands(&mut self) -> Result<Vec<Code<'t>>> {
        if self.tokens.peek().starts_with('%') { self.separated(Self::operand) } else { Ok(Vec::new()) }
    }

    fn terminator(&mut self, op: &mut Op<'t>) -> Result<()> {
        self.attributes(op);
        op.operands = self.operands()?;
        if !op.operands.is_empty() {
            self.attributes(op);
            self.tokens.expect(":")?;
            op.inputs = self.separated(Self::ty)?;
        }
        Ok(())
    }

    fn call(&mut self, op: &mut Op<'t>) -> Result<()> {
        op.attrs.push(code!["callee = ", self.symbol()?]);
        op.operands = self.enclosed("(", Self::operand, ")")?;
        self.attributes(op);
        self.tokens.expect(":")?;
        self.function_type(op)
    }

    fn constant(&mut self, op: &mut Op<'t>) -> Result<()> {
        self.attributes(op);
        let (start, is_flag) = (self.tokens.at, matches!(self.tokens.peek(), "true" | "false"));
        let ty = self.value()?.or(is_flag.then(|| "i1".into()));
        op.results.push(ty.ok_or_else(|| self.tokens.unexpected("`:` and a type"))?);
        op.attrs.push(code!["value = ", self.tokens.copy_since(start)]);
        Ok(())
    }

    /// Operands and attributes, and then a function type, `types -> type`, or one type for all.
    fn plain(&mut self, op: &mut Op<'t>) -> Result<()> {
        op.operands = self.operands()?;
        self.attributes(op);
        if self.tokens.eat(":") {
            if self.tokens.peek() == "(" {
                return self.function_type(op);
            }
            op.inputs = self.separated(Self::ty)?;
        }
        match &op.inputs[..] {
            _ if self.tokens.eat("->") || self.tokens.eat("to") => op.results = self.separated(Self::ty)?,
            [ty] => (op.results, op.inputs) = (vec![ty.clone()], vec![ty.clone(); op.operands.len()]),
            _ => return Err(self.tokens.unexpected("the op's types")),
        }
        Ok(())
    }

    /// A region whose terminator may be left out if it has no operands. Returns their types.
    fn body(&mut self, op: &mut Op<'t>, label: Code<'t>, terminator: &'t str) -> Result<Vec<Code<'t>>> {
        let Body { mut code, mut last } = self.region()?;
        if last.0 != terminator {
            code.push(Op::named(terminator).print(self.location(op.name)));
            last.1.clear();
        }
        op.regions.push(code![label, code]);
        Ok(last.1)
    }

    fn graph(&mut self, op: &mut Op<'t>) -> Result<()> {
        op.results = self.body(op, Code::default(), FETCH)?;
        op.results.retain(|ty| ty.0.concat().trim() != CONTROL);
        Ok(())
    }

    fn island(&mut self, op: &mut Op<'t>) -> Result<()> {
        if self.tokens.peek() == "(" {
            op.operands = self.enclosed("(", Self::operand, ")")?;
        }
        if self.tokens.eat("wraps") {
            let (name, position) = (self.tokens.peek(), self.tokens.at);
            let inner = self.generic()?;
            op.results = inner.results.clone();
            let values = (0..op.results.len()).map(|index| format!("%wrapped.{position}.{index}").into());
            let end = Op { operands: values.collect(), inputs: op.results.clone(), ..Op::named(YIELD) };
            let names =
                code![Code::list(end.operands.clone()), if op.results.is_empty() { "" } else { " = " }];
            op.regions.push(code![names, inner.print(self.location(name)), end.print(self.location(name))]);
        } else {
            op.results = self.body(op, Code::default(), YIELD)?;
        }
        op.inputs = vec![CONTROL.into(); op.operands.len()];
        op.results.push(CONTROL.into());
        Ok(())
    }

    fn trigger(&mut self, op: &mut Op<'t>) -> Result<()> {
        // It has no type to end its operands, so a value on another line starts the next op.
        let file = self.tokens.file;
        let line = |token| file.offset(token).map(|offset| file.line_and_column(offset).0);
        if line(self.tokens.peek()) == line(op.name) {
            op.operands = self.operands()?;
        }
        (op.inputs, op.results) = (vec![CONTROL.into(); op.operands.len()], vec![CONTROL.into()]);
        Ok(())
    }

    /// The ops of TensorFlow 1's control flow. They have a function type, or just the type of their
    /// data, and the operands that it says nothing of are control tokens.
    fn routing(&mut self, op: &mut Op<'t>) -> Result<()> {
        if op.name == SINK {
            op.operands = self.enclosed("[", Self::operand, "]")?;
        }
        op.operands.extend(self.operands()?);
        let outputs = match op.name {
            SWITCH => 2,
            SWITCH_N => self.switch_outputs(op)?,
            ENTER => self.frame(op).map(|()| 1)?,
            _ => 1,
        };
        self.tokens.expect(":")?;
        if self.tokens.peek() == "(" {
            self.function_type(op)?;
        } else {
            let data = self.ty()?;
            (op.inputs, op.results) = (vec![data.clone()], vec![data.clone(); outputs]);
            match op.name {
                SWITCH => op.inputs.push("tensor<i1>".into()),
                SWITCH_N => op.inputs.push("tensor<i32>".into()),
                MERGE => {
                    op.inputs.push(data);
                    op.results.push("tensor<i32>".into());
                }
                SOURCE => (op.inputs, op.results) = (Vec::new(), vec![data, TOKEN.into()]),
                SINK => (op.inputs, op.results) = (vec![TOKEN.into(), data], Vec::new()),
                _ => {}
            }
            op.results.extend((op.name != SINK).then(|| CONTROL.into()));
        }
        op.inputs.resize(op.operands.len(), CONTROL.into());
        Ok(())
    }

    /// `of N (controls)`.
    fn switch_outputs(&mut self, op: &mut Op<'t>) -> Result<usize> {
        self.tokens.expect("of")?;
        let count = self.number()?;
        op.attrs.push(format!("num_outs = {count}").into());
        if self.tokens.peek() == "(" {
            op.operands.extend(self.enclosed("(", Self::operand, ")")?);
        }
        Ok(count)
    }

    /// `frame "name" [parallel_iterations N] [constant]`.
    fn frame(&mut self, op: &mut Op<'t>) -> Result<()> {
        self.tokens.expect("frame")?;
        op.attrs.push(code!["frame_name = ", self.tokens.starting(|c| c == '"', "the frame's name")?]);
        let iterations = if self.tokens.eat("parallel_iterations") { self.tokens.take() } else { "10" };
        op.attrs.push(code!["parallel_iterations = ", iterations]);
        op.attrs.push(format!("is_constant = {}", self.tokens.eat("constant")).into());
        Ok(())
    }

    /// `([%a, %b] as %each: type, %packed as %name: type) {n = 2} { ... }`.
    fn replicate(&mut self, op: &mut Op<'t>) -> Result<()> {
        let input = |parser: &mut Self| {
            let is_packed = parser.tokens.peek() != "[";
            let values =
                if is_packed { vec![parser.operand()?] } else { parser.enclosed("[", Self::operand, "]")? };
            parser.tokens.expect("as")?;
            let name = parser.operand()?;
            parser.tokens.expect(":")?;
            Ok((is_packed, values, name, parser.ty()?))
        };
        let mut inputs = if self.tokens.peek() == "(" { self.enclosed("(", input, ")")? } else { Vec::new() };
        inputs.sort_by_key(|input| input.0);
        let counts: Vec<_> = inputs.iter().filter(|input| !input.0).map(|input| input.1.len()).collect();
        let (mut arguments, mut sizes) = (Vec::new(), [0, 0]);
        for (is_packed, values, name, ty) in inputs {
            sizes[usize::from(is_packed)] += values.len();
            op.inputs.extend(vec![ty.clone(); values.len()]);
            op.operands.extend(values);
            arguments.push(code![name, ": ", ty]);
        }
        let start = self.tokens.at;
        self.attributes(op);
        let attrs = self.tokens.since(start);
        if !attrs.contains(&"operandSegmentSizes") {
            op.attrs.push(format!("operandSegmentSizes = array<i32: {}, {}>", sizes[0], sizes[1]).into());
        }
        let replicas =
            attrs.windows(3).find(|entry| entry[..2] == ["n", "="]).and_then(|entry| entry[2].parse().ok());
        let replicas: usize =
            replicas.ok_or_else(|| self.tokens.file.error(op.name, "expected the attribute `n`"))?;
        if replicas < 2 || counts.iter().any(|&count| count != replicas) {
            return Err(self
                .tokens
                .file
                .error(op.name, "`n` must be at least 2, and each list must have `n` values"));
        }
        let returned = self.body(op, code!["^replica(", Code::list(arguments), "):\n"], DEVICE_RETURN)?;
        if replicas.saturating_mul(returned.len()) > MAX_REPLICATED_RESULTS {
            return Err(self
                .tokens
                .file
                .error(op.name, format!("it has over {MAX_REPLICATED_RESULTS} results")));
        }
        op.results = returned.into_iter().flat_map(|ty| vec![ty; replicas]).collect();
        Ok(())
    }
}
