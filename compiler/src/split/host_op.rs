//! From an op of the IR to what its host kernel is made from.

use tf2hlo_host::Attrs;
use tf2hlo_program::{Attribute, HostOp};

use super::place::Need;
use crate::error::{Result, invalid, unsupported};
use crate::ir::{Attr, Operation};
use crate::rules::OPS;
use crate::{legalize, registry};

/// Refuses the op unless a kernel takes it with all its attributes.
pub fn host_op(op: Operation, need: Option<Need>) -> Result<HostOp> {
    let name = op.name().trim_start_matches("tf.");
    let prepare = OPS.kernel(op).ok_or_else(|| match need.filter(|_| OPS.is_supported(op)) {
        Some(need) => unsupported!("it {}, and has no host kernel", need.explain()),
        None => OPS.no_lowering(op),
    })?;
    let defaults =
        registry::lookup(name).into_iter().flat_map(|definition| definition.defaults.iter().cloned());
    let given = op.attrs().into_iter().map(|(name, attr)| (name.to_owned(), attr));
    let attrs = defaults.chain(given).filter(|(name, _)| !name.starts_with('_'));
    let host_op = HostOp {
        node: op.location().to_string(),
        op: name.to_owned(),
        attrs: attrs.filter_map(|(name, attr)| Some((name, attribute(attr)?))).collect(),
        results: legalize::dtypes(op.results()),
        made_for: Some(op.shown_name()).filter(|shown| shown != name),
        cause: need.map(|need| need.explain().to_owned()),
    };
    let attrs = Attrs::new(&host_op);
    drop(prepare(&attrs).map_err(|error| invalid!("{error}"))?);
    legalize::check_unread(op, |name| attrs.was_read(name))?;
    Ok(host_op)
}

fn attribute(attr: Attr) -> Option<Attribute> {
    Some(match attr {
        Attr::Bool(flag) => Attribute::Bool(flag),
        Attr::Int(number) => Attribute::Int(number),
        Attr::Float(number) => Attribute::Float((number as f32).to_bits()),
        Attr::Str(bytes) => Attribute::Bytes(bytes),
        Attr::Type(element) => Attribute::Type(element.dtype()?),
        Attr::Shape(shape) => Attribute::Shape(shape),
        Attr::List(items) => Attribute::List(items.into_iter().map(attribute).collect::<Option<_>>()?),
        Attr::Ints(numbers) => Attribute::List(numbers.into_iter().map(Attribute::Int).collect()),
        _ => return None,
    })
}
