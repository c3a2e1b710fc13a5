"""Optimizers, on resource variables and on references."""

import numpy as np
import tensorflow as tf
from draw import WIDE_FLOATS, generator

ops = tf.raw_ops

# Each optimizer's variables, scalars and flags.
OPTIMIZERS = {
    "AdaMax": ("var m v", "beta1_power lr beta1 beta2 epsilon", ""),
    "Adadelta": ("var accum accum_update", "lr rho epsilon", ""),
    "Adagrad": ("var accum", "lr", "update_slots"),
    "AdagradDA": ("var gradient_accumulator gradient_squared_accumulator", "lr l1 l2 global_step", ""),
    "AdagradV2": ("var accum", "lr epsilon", "update_slots"),
    "Adam": ("var m v", "beta1_power beta2_power lr beta1 beta2 epsilon", "use_nesterov"),
    "AdamWithAmsgrad": ("var m v vhat", "beta1_power beta2_power lr beta1 beta2 epsilon", ""),
    "AddSign": ("var m", "lr alpha sign_decay beta", ""),
    "CenteredRMSProp": ("var mg ms mom", "lr rho momentum epsilon", ""),
    "Ftrl": ("var accum linear", "lr l1 l2 lr_power", "multiply_linear_by_lr"),
    "FtrlV2": ("var accum linear", "lr l1 l2 l2_shrinkage lr_power", "multiply_linear_by_lr"),
    "GradientDescent": ("var", "alpha", ""),
    "KerasMomentum": ("var accum", "lr momentum", "use_nesterov"),
    "Momentum": ("var accum", "lr momentum", "use_nesterov"),
    "PowerSign": ("var m", "lr logbase sign_decay beta", ""),
    "ProximalAdagrad": ("var accum", "lr l1 l2", ""),
    "ProximalGradientDescent": ("var", "alpha l1 l2", ""),
    "RMSProp": ("var ms mom", "lr rho momentum epsilon", ""),
}
SIGNED_VARIABLES = {"var", "m", "mg", "mom", "linear", "gradient_accumulator"}


def scalar(d, name, dtype):
    if name == "global_step":
        return d.input([], tf.int64, 1, 3, special=False)
    if name == "lr_power":
        power = np.array(d.choice([-0.5, -0.5, -0.7, 0]), dtype.as_numpy_dtype)
        return d.choice([d.feed, tf.constant])(power)
    if name == "l1" and d.chance(0.3):
        return d.feed(np.array(d.choice([0, -1]), dtype.as_numpy_dtype))
    return d.input([], dtype, 0.3, 0.8, special=False)


def optimizer(d, name):
    variables, scalars, flags = (names.split() for names in OPTIMIZERS[name])
    # In f16, a rounding could tip a sign or a threshold.
    smooth = not ("l1" in scalars or "sign_decay" in scalars)
    shape, dtype = d.shape(0, 2), d.choice(WIDE_FLOATS * 2 + [tf.float16] * smooth)
    by_reference = hasattr(ops, f"Apply{name}") and d.chance(0.3)
    handles, steps = {}, []
    for key in variables:
        value = d.input(shape, dtype, *((-1, 1) if key in SIGNED_VARIABLES else (1.5, 3)), special=False)
        if by_reference:
            handles[key] = ops.VariableV2(shape=shape, dtype=dtype)
            steps.append(ops.Assign(ref=handles[key], value=value))
        else:
            handles[key] = ops.VarHandleOp(dtype=dtype, shape=shape, shared_name=key)
            steps.append(ops.AssignVariableOp(resource=handles[key], value=value))
    arguments = {key: scalar(d, key, dtype) for key in scalars} | {key: d.chance() for key in flags}
    arguments["delta" if name.endswith("GradientDescent") else "grad"] = d.input(shape, dtype, -2, 2)
    with tf.control_dependencies(steps):
        step = getattr(ops, f"{'' if by_reference else 'Resource'}Apply{name}")(**handles, **arguments)
    with tf.control_dependencies([step]):
        if by_reference:
            return [ops.Identity(input=handle) for handle in handles.values()]
        return [ops.ReadVariableOp(resource=handle, dtype=dtype) for handle in handles.values()]


for name in OPTIMIZERS:
    generator(lambda d, name=name: optimizer(d, name), name.lower())
