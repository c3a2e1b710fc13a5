//! A signature that does not run as one program: ops on the host, and clusters on devices.

use serde::{Deserialize, Serialize};
use tf2hlo_tensor::{Tensor, Tensors};

use crate::{HostOp, Port, Signature};

/// What the host does in one call. It holds for inputs of any shape.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The name of the signature that this implements.
    pub signature: String,
    /// The input that each argument of the body stands for, if it is used.
    pub inputs: Vec<Option<String>>,
    /// The inputs whose defaults were compiled in, and that must not be given.
    pub defaulted: Vec<String>,
    /// The output that each result of the body stands for.
    pub outputs: Vec<String>,
    pub body: Body,
    /// How many values the bodies define.
    pub slots: usize,
    pub constants: Vec<Constant>,
    pub clusters: Vec<Cluster>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<MutableTable>,
    /// The tensors that constants point at. A bundle keeps them apart from the manifest.
    #[serde(skip)]
    pub tensors: Vec<Tensor>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Body {
    /// The slots that its arguments go into.
    pub arguments: Vec<usize>,
    pub steps: Vec<Step>,
    pub results: Vec<Operand>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub action: Action,
    pub operands: Vec<Operand>,
    /// The slots that its results go into.
    pub results: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operand {
    Slot(usize),
    /// One of [`Plan::constants`].
    Constant(usize),
    /// One of [`Plan::tables`].
    Table(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Op(HostOp),
    /// Runs one of [`Plan::clusters`].
    Launch(usize),
    /// Runs the body that the operand chooses. True is the first, and what is out of range the last.
    Branch {
        node: String,
        bodies: Vec<Body>,
    },
    Loop {
        node: String,
        condition: Body,
        body: Body,
    },
}

/// Positions in [`Plan::tensors`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Constant {
    Tensor(usize),
    Table { keys: usize, values: usize },
}

/// A table that calls may write. Its numbers are positions in [`Plan::tensors`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MutableTable {
    pub name: String,
    /// What it holds at first.
    pub keys: usize,
    pub values: usize,
    /// The empty key and the deleted key of a dense table.
    pub reserved: Vec<usize>,
    /// Whether this plan writes it.
    pub is_written: bool,
}

impl MutableTable {
    /// What the table's keys and its values are called among the variables.
    pub fn state_names(table: &str) -> [String; 2] {
        ["keys", "values"].map(|column| format!("table:{table}/{column}"))
    }

    /// The table whose keys or values have this name.
    pub fn of_state(name: &str) -> Option<&str> {
        Some(name.strip_prefix("table:")?.rsplit_once('/')?.0)
    }
}

/// A small model of one signature, which is compiled for the shapes that reach it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cluster {
    /// Its ports are the operands and results of the launch, in order.
    pub signature: Signature,
    /// The device that a device map assigned, or else the model's own.
    pub device: Option<String>,
    /// Why it is apart from what comes before.
    pub cut: Option<String>,
    /// A module of TensorFlow's dialect whose entry is `main`.
    pub mlir: String,
    pub ops: usize,
    /// The large constants that the module names, as positions in [`Plan::tensors`].
    pub weights: Vec<(String, usize)>,
    /// What its variables and tables hold at first.
    pub resources: Vec<(String, Constant)>,
    /// Those of its variables that some signature writes.
    pub state: Vec<Port>,
    pub writes_state: bool,
}

impl Plan {
    /// Whether the plan was made for a call that gives just these inputs.
    pub fn accepts(&self, signature: &str, inputs: &Tensors) -> bool {
        self.signature == signature
            && !self.defaulted.iter().any(|name| inputs.contains_key(name))
            && self.inputs.iter().flatten().all(|name| inputs.contains_key(name))
    }

    pub fn writes_state(&self) -> bool {
        self.clusters.iter().any(|it| it.writes_state) || self.tables.iter().any(|it| it.is_written)
    }

    pub fn has_loop(&self) -> bool {
        fn within(body: &Body) -> bool {
            body.steps.iter().any(|step| match &step.action {
                Action::Branch { bodies, .. } => bodies.iter().any(within),
                action => matches!(action, Action::Loop { .. }),
            })
        }
        within(&self.body)
    }

    /// One line for each cluster of the host or of a device, in order.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        self.describe_body(&self.body, "", &mut lines);
        lines
    }

    fn describe_body(&self, body: &Body, indent: &str, lines: &mut Vec<String>) {
        let is_op = |step: &Step| matches!(step.action, Action::Op(_));
        let count = |ops: usize| format!("{ops} op{}", if ops == 1 { "" } else { "s" });
        for run in body.steps.chunk_by(|a, b| is_op(a) && is_op(b)) {
            let (line, bodies) = match &run[0].action {
                Action::Op(_) => {
                    let cause = run.iter().find_map(|step| match &step.action {
                        Action::Op(op) => {
                            Some(format!("; `{}` ({}) {}", op.node, op.shown_name(), op.cause.as_ref()?))
                        }
                        _ => None,
                    });
                    (format!("host: {}{}", count(run.len()), cause.unwrap_or_default()), Vec::new())
                }
                Action::Launch(index) => {
                    let Some(cluster) = self.clusters.get(*index) else { continue };
                    let device = cluster.device.as_deref().unwrap_or("device");
                    let cut = cluster.cut.as_ref().map(|why| format!("; {why}")).unwrap_or_default();
                    (
                        format!("{device}: {} as {}{cut}", count(cluster.ops), cluster.signature.name),
                        Vec::new(),
                    )
                }
                Action::Branch { node, bodies } => {
                    (format!("host: the branch `{node}`"), bodies.iter().collect())
                }
                Action::Loop { node, condition, body } => {
                    (format!("host: the loop `{node}`"), vec![condition, body])
                }
            };
            lines.push(format!("{indent}{line}"));
            bodies.into_iter().for_each(|body| self.describe_body(body, &format!("{indent}  "), lines));
        }
    }
}
