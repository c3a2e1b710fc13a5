//! `tf2hlo inspect`.

use std::collections::BTreeMap;
use std::io::Write;

use crate::{InputShapes, Model, Port, Shape, TensorType, ranges};
use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use serde::Serialize;
use tf2hlo_program::Plan;

use super::options::{JsonOptions, ModelOptions};
use super::report;

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    model: ModelOptions,
    /// Show only this signature
    #[arg(long, value_name = "NAME")]
    signature: Option<String>,
    #[command(flatten)]
    json: JsonOptions,
}

#[derive(Serialize)]
struct Report<'m> {
    signatures: Vec<SignatureReport<'m>>,
    /// Those that calls change.
    variables: &'m [Port],
}

#[derive(Default, Serialize)]
struct SignatureReport<'m> {
    name: &'m str,
    /// Why the signature cannot be read at all.
    error: Option<String>,
    inputs: &'m [Port],
    outputs: &'m [Port],
    weights: Vec<Port>,
    weight_bytes: usize,
    ops: BTreeMap<String, usize>,
    unsupported: Vec<Unsupported>,
    /// The way out of those, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    help: Option<String>,
    /// The clusters of the host and of devices, unless the signature is one program.
    clusters: Vec<String>,
    /// What a bundle was compiled for.
    programs: Vec<String>,
    /// The shapes and ranges of sizes that a bundle takes.
    takes: Vec<InputShapes>,
    /// The axes that a model leaves open.
    open_sizes: Vec<OpenAxis>,
}

#[derive(Serialize)]
struct OpenAxis {
    axis: String,
    /// The node that needs it as a fixed number, if one does.
    pinned_by: Option<String>,
}

#[derive(Serialize)]
struct Unsupported {
    node: String,
    op: String,
    reason: String,
}

impl Inspect {
    pub fn run(self, out: &mut impl Write) -> Result<()> {
        let model = self.model.open()?;
        let names = match &self.signature {
            Some(name) => vec![model.signature(Some(name))?.name.as_str()],
            None => model.signature_names(),
        };
        let describe = |name| {
            let mut report = SignatureReport { name, ..SignatureReport::default() };
            report.error = report.fill(&model).err().map(|error| error.to_string());
            report
        };
        let report =
            Report { signatures: names.into_iter().map(describe).collect(), variables: model.variables() };
        self.json.print(out, &report, |out| report.print(out))?;
        match report.signatures.iter().find_map(|signature| Some((signature.name, signature.error.as_ref()?)))
        {
            Some((name, error)) => anyhow::bail!("signature `{name}`: {error}"),
            None => Ok(()),
        }
    }
}

impl<'m> SignatureReport<'m> {
    fn fill(&mut self, model: &'m Model) -> Result<()> {
        let signature = model.signature(Some(self.name))?;
        (self.inputs, self.outputs) = (&signature.inputs, &signature.outputs);
        let Some(bundle) = model.bundle() else {
            let summary = model.summarize(self.name)?;
            self.help = summary.help().as_deref().map(report::spelled);
            let unsupported = summary.unsupported.into_iter();
            self.unsupported = unsupported
                .map(|it| Unsupported { node: it.node, op: it.op, reason: it.error.to_string() })
                .collect();
            (self.ops, self.clusters) = (summary.ops, summary.clusters);
            if self.unsupported.is_empty() && self.clusters.is_empty() {
                // It fails where the inputs that are not optional are too few for a call.
                let axes = ranges::open_axes(model.source("listing open sizes")?, signature);
                let axes = axes.unwrap_or_default().into_iter();
                self.open_sizes = axes.map(|(axis, pinned_by)| OpenAxis { axis, pinned_by }).collect();
            }
            return summary.weights.iter().try_for_each(|(name, ty)| self.add_weight(name, ty));
        };
        self.takes = bundle.input_shapes(self.name);
        // A cluster may have a plan of its own, which bears its name.
        let is_own = |name: &str| name.split("/cluster").next() == Some(self.name);
        let plans = bundle.plans().iter().filter(|plan| is_own(&plan.signature)).collect_vec();
        let describe = |plan: &Plan| {
            let inner =
                if plan.signature == self.name { String::new() } else { format!("in {}: ", plan.signature) };
            plan.describe().into_iter().map(move |line| format!("{inner}{line}"))
        };
        self.clusters = plans.iter().flat_map(|plan| describe(plan)).collect();
        let clusters =
            plans.iter().flat_map(|plan| &plan.clusters).map(|cluster| cluster.signature.name.as_str());
        let names = clusters.chain([self.name]).collect_vec();
        let programs =
            bundle.programs().filter(|it| names.contains(&it.program.signature.as_str())).collect_vec();
        self.programs = programs
            .iter()
            .map(|it| format!("{} {}", it.program.describe_inputs(), report::placement(it)))
            .collect();
        (programs.iter().flat_map(|it| it.program.tensors()))
            .unique_by(|(_, value)| value.bytes().as_ptr())
            .try_for_each(|(name, value)| self.add_weight(name, value.ty()))
    }

    fn add_weight(&mut self, name: &str, ty: &TensorType) -> Result<()> {
        self.weights.push(Port::new(name, ty.dtype, Shape::new(&ty.dims)));
        self.weight_bytes += ty.bytes()?;
        Ok(())
    }
}

impl Report<'_> {
    fn print(&self, out: &mut impl Write) -> Result<()> {
        if self.signatures.is_empty() {
            writeln!(out, "no signatures")?;
        }
        for signature in &self.signatures {
            writeln!(out, "signature {}", signature.name)?;
            let mut rows = |label: &str, lines: Vec<String>| {
                lines.iter().try_for_each(|line| writeln!(out, "  {label:12}{line}"))
            };
            let optional = |port: &Port| if port.optional { " (optional)" } else { "" };
            rows("input", signature.inputs.iter().map(|port| format!("{port}{}", optional(port))).collect())?;
            rows("output", signature.outputs.iter().map(Port::to_string).collect())?;
            if let Some(error) = &signature.error {
                rows("error", vec![error.clone()])?;
                continue;
            }
            rows(
                "weights",
                vec![format!(
                    "{} tensors, {}",
                    signature.weights.len(),
                    report::size(signature.weight_bytes)
                )],
            )?;
            rows("cluster", signature.clusters.clone())?;
            let size = |OpenAxis { axis, pinned_by }: &OpenAxis| match pinned_by {
                Some(node) => format!("{axis} is pinned by node `{node}`, so each value is compiled"),
                None => format!("{axis} can stay open"),
            };
            rows("size", signature.open_sizes.iter().map(size).collect())?;
            rows("takes", signature.takes.iter().map(InputShapes::to_string).collect())?;
            rows("compiled", signature.programs.clone())?;
            let ops = signature
                .ops
                .iter()
                .sorted_by(|a, b| b.1.cmp(a.1))
                .map(|(op, count)| format!("{op} {count}"));
            rows("ops", ops.chunks(5).into_iter().map(|mut row| row.join(", ")).collect())?;
            rows(
                "unsupported",
                signature
                    .unsupported
                    .iter()
                    .map(|it| format!("{}  {}: {}", it.node, it.op, it.reason))
                    .collect(),
            )?;
            rows("help", Vec::from_iter(signature.help.clone()))?;
        }
        self.variables.iter().try_for_each(|variable| Ok(writeln!(out, "variable {variable}")?))
    }
}
