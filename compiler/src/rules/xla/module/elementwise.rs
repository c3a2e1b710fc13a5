//! The module's elementwise ops.

use super::step::Step;
use crate::rules::prelude::*;
use crate::rules::xla::precision::reduce_to;
use crate::rules::xla::reduction::total_order;

/// None if the op is not one of these.
pub fn lower<'c>(step: &Step<'_, '_, 'c>, name: &str) -> Result<Option<Value<'c>>> {
    let result = match (name, &step.inputs[..]) {
        ("convert", &[x]) => x.convert(step.result_dtype()?),
        ("bitcast_convert", &[x]) => x.bitcast(step.result_dtype()?)?,
        ("reduce_precision", &[x]) => {
            reduce_to(x, step.attr("exponent_bits")?.int()?, step.attr("mantissa_bits")?.int()?)?
        }
        ("compare", &[x, y]) => compare(step, x, y)?,
        ("select", &[choice, yes, no]) => {
            check_alike(yes, no)?;
            check_bound(choice, yes)?.select(yes, no)
        }
        ("clamp", &[least, x, most]) => x.clamp(check_bound(least, x)?, check_bound(most, x)?),
        (_, &[x]) => return Ok(unary(name, x)),
        (_, &[x, y]) => return binary(name, x, y),
        _ => return Ok(None),
    };
    Ok(Some(result))
}

/// The builder would broadcast, where StableHLO does not.
fn check_alike(x: Value, y: Value) -> Lowered {
    ensure!(x.ty() == y.ty(), "the operands {x} and {y} differ");
    Ok(())
}

/// An operand that is a scalar or has the shape of `x`.
fn check_bound<'c>(operand: Value<'c>, x: Value) -> Result<Value<'c>> {
    ensure!(operand.rank() == 0 || operand.dims() == x.dims(), "{operand} does not fit {x}");
    Ok(operand)
}

fn unary<'c>(name: &str, x: Value<'c>) -> Option<Value<'c>> {
    Some(match name {
        "abs" => x.abs(),
        "cbrt" if x.dtype().is_float() => {
            (x.sign().widen() * x.abs().widen().pow(1.0 / 3.0)).convert(x.dtype())
        }
        "ceil" => x.ceil(),
        "cosine" => x.cos(),
        "count_leading_zeros" => leading_zeros(x),
        "exponential" => x.exp(),
        "exponential_minus_one" => x.expm1(),
        "floor" => x.floor(),
        "imag" => x.imag(),
        "is_finite" => x.is_finite(),
        "log" => x.log(),
        "log_plus_one" => x.log1p(),
        "logistic" => x.logistic(),
        "negate" => -x,
        "not" => !x,
        "popcnt" => x.popcnt(),
        "real" => x.real(),
        "round_nearest_afz" => x.round_away(),
        "round_nearest_even" => x.round_even(),
        "rsqrt" => x.rsqrt(),
        "sign" => x.sign(),
        "sine" => x.sin(),
        "sqrt" => x.sqrt(),
        "tan" => x.tan(),
        "tanh" => x.tanh(),
        _ => return None,
    })
}

/// Sets every bit below the highest one, and counts those that are left.
fn leading_zeros(x: Value) -> Value {
    (!(0..x.dtype().bits().ilog2()).fold(x, |x, step| x | x.shift_right_logical(1_i64 << step))).popcnt()
}

fn binary<'c>(name: &str, x: Value<'c>, y: Value<'c>) -> Result<Option<Value<'c>>> {
    let function: fn(Value<'c>, Value<'c>) -> Value<'c> = match (name, x.dtype()) {
        ("or", _) | ("add" | "maximum", DType::Bool) => |x, y| x | y,
        ("and", _) | ("multiply" | "minimum", DType::Bool) => |x, y| x & y,
        ("xor", _) => |x, y| x ^ y,
        ("add", _) => |x, y| x + y,
        ("subtract", _) => |x, y| x - y,
        ("multiply", _) => |x, y| x * y,
        ("divide", _) => |x, y| x / y,
        ("remainder", _) => |x, y| x % y,
        ("atan2", _) => Value::atan2,
        ("complex", _) => Value::complex,
        ("maximum", _) => Value::max,
        ("minimum", _) => Value::min,
        ("power", _) => Value::pow,
        ("shift_left", _) => Value::shift_left,
        ("shift_right_arithmetic", _) => Value::shift_right_arithmetic,
        ("shift_right_logical", _) => Value::shift_right_logical,
        _ => return Ok(None),
    };
    check_alike(x, y)?;
    Ok(Some(function(x, y)))
}

fn compare<'c>(step: &Step, x: Value<'c>, y: Value<'c>) -> Result<Value<'c>> {
    check_alike(x, y)?;
    let is_total = step.attr("compare_type")?.case("comparison_type", &[false, false, true, false, false])?;
    let (x, y) = if is_total { (total_order(x)?, total_order(y)?) } else { (x, y) };
    let directions: [fn(Value<'c>, Value<'c>) -> Value<'c>; 6] =
        [Value::eq, Value::ne, Value::ge, Value::gt, Value::le, Value::lt];
    Ok(step.attr("comparison_direction")?.case("comparison_direction", &directions)?(x, y))
}
