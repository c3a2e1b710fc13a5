"""Export JAX functions with jax2tf, and compare tf2hlo's answers with TensorFlow's.

    python tests/jax_exports.py run target/release/tf2hlo [REGEX]
    python tests/jax_exports.py record        (rewrites tests/fixtures/models/jax)

Each function is exported with a polymorphic batch, so both its static and its dynamic ops are met.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from jax import lax
from jax.experimental import jax2tf

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


KERNEL, DEPTHWISE, MATRIX, MASK = normal(3, 3, 4, 6), normal(4, 1, 2, 2), normal(4, 4), normal(6, 6, 4) > 0
MESH = jax.sharding.Mesh(jax.devices()[:1], ["all"])


def places(x):
    return (jnp.abs(x) * 3).astype(jnp.int32)


def pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 3, 1), (1, 2, 2, 1), "SAME")


def convolve(x, **options):
    return lax.conv_general_dilated(x, KERNEL, dimension_numbers=("NHWC", "HWIO", "NHWC"), **options)


def special(x):
    functions = jax.scipy.special
    return [
        f(x) for f in (functions.erf, functions.erfc, jnp.cbrt, jnp.arcsinh, jnp.sinh, jnp.tan, jnp.arctan)
    ]


def bits(x):
    n = (x * 1000).astype(jnp.int32)
    return [
        lax.clz(n),
        lax.population_count(n),
        n >> 2,
        n << 3,
        ~n ^ 5 | 64,
        n // 7,
        n % -5,
        n.astype(jnp.uint8),
    ]


def odd_floats(x):
    x = jnp.where(x > 1, jnp.nan, jnp.where(x < -1, -0.0, x))
    return [jnp.sort(x, 1), jnp.argsort(x, 2), jnp.argmax(x, 1), x.max(2), jnp.isfinite(x), *lax.top_k(x, 3)]


def scan(x):
    return lax.scan(lambda h, row: (jnp.tanh(h @ MATRIX + row), h.sum()), x[:, 0, 0], x[:, 1].swapaxes(0, 1))


# Each takes f32[batch, 6, 6, 4].
FUNCTIONS = {
    "activations": lambda x: [
        f(x) for f in (jax.nn.gelu, jax.nn.silu, jax.nn.softplus, jax.nn.log_softmax, jnp.round)
    ],
    "attention": lambda x: jax.nn.dot_product_attention(x, x[:, ::-1], x * 2, is_causal=True),
    "batch_size": lambda x: [
        x.mean(0),
        x.reshape(-1, 8),
        jnp.arange(x.shape[0]),
        jnp.concatenate([x, x])[1::2],
    ],
    "bits": bits,
    "branches": lambda x: [
        lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x),
        lax.switch(places(x).max(), [abs, jnp.exp], x),
    ],
    "complex": lambda x: [jnp.fft.irfft(jnp.fft.rfft(x) * 1j), jnp.fft.fft2(x), abs(jnp.exp(x * 1j) + 1)],
    "convolutions": lambda x: [
        convolve(x, window_strides=(2, 1), padding="SAME", rhs_dilation=(1, 2)),
        convolve(x, window_strides=(1, 1), padding=((2, 1), (0, -1)), lhs_dilation=(2, 2)),
        lax.conv_general_dilated(x.transpose(0, 3, 1, 2), DEPTHWISE, (1, 1), "VALID", feature_group_count=4),
    ],
    "cumulative": lambda x: [jnp.cumsum(x, 1), jnp.cumsum(x, 0), lax.cummax(x, 2, reverse=True)],
    "gather": lambda x: [
        x[:, places(x[0, 0, 0])],
        jnp.take_along_axis(x, places(x) % 6, 1),
        x[places(x[0, 0]) % 2],
    ],
    "gradient": jax.grad(lambda x: (pool(convolve(x, window_strides=(1, 1), padding="SAME")) ** 2).mean()),
    "loops": lambda x: [*scan(x), lax.while_loop(lambda y: abs(y).sum() > 1, lambda y: y / 2, x)],
    "masks": lambda x: [jnp.where(MASK, x, 0), ((x > 0) & MASK).any(1), (x > -2).all(), jnp.clip(x, -1, 0.5)],
    "narrow": lambda x: [
        lax.reduce_precision(x, 5, 4),
        x.astype(jnp.bfloat16).astype(jnp.float32),
        x.view(jnp.int32),
    ],
    "odd_floats": odd_floats,
    "padding": lambda x: [
        lax.pad(x, 2.0, [(1, 0, 1), (-1, 2, 0), (0, 0, 2), (0, 0, 0)]),
        jnp.pad(x, [(0, len(MASK))]),
    ],
    "platforms": lambda x: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos),
    "products": lambda x: [
        jnp.einsum("bijc,bkjc->bik", x, x),
        lax.dot(*[x[0, :4].astype(jnp.int8)[:, 0]] * 2),
    ],
    "random": lambda x: x + jax.random.normal(jax.random.key(places(x).sum()), x.shape),
    "resize": lambda x: jax.image.resize(x, (x.shape[0], 9, 4, 4), "bilinear"),
    "scatter": lambda x: [
        x.at[:, places(x[0, 0, 0])].add(1.0),
        jax.vmap(lambda row: row.at[places(row[0, 0, 0])].set(7.0))(x),
    ],
    "sharding": lambda x: lax.with_sharding_constraint(x + 1, jax.sharding.NamedSharding(MESH, jax.P("all"))),
    "slices": lambda x: [
        lax.dynamic_slice_in_dim(x, places(x).max(), 2, 1),
        lax.dynamic_update_slice_in_dim(x, -x[:, :2], places(x).min(), 1),
    ],
    "special": special,
}
# These hold an op that is newer than TensorFlow 2.21 can read, so JAX gives their answers.
TOO_NEW = ["odd_floats", "special"]


def exported(function):
    shapes, platforms = ["b, ..."], ["cuda", "cpu", "tpu"]
    flat = lambda x: jax.tree.leaves(function(x))  # noqa: E731
    call = jax2tf.convert(
        flat, polymorphic_shapes=shapes, native_serialization_platforms=platforms, with_gradient=False
    )
    named = tf.function(
        lambda x: {f"y{i}": y for i, y in enumerate(call(x))}, autograph=False, jit_compile=True
    )
    return named.get_concrete_function(tf.TensorSpec([None, 6, 6, 4], name="x"))


def expected(name, function, x):
    if name in TOO_NEW:
        return {f"y{i}": np.asarray(y) for i, y in enumerate(jax.jit(FUNCTIONS[name])(x))}
    return {key: y.numpy() for key, y in function(x=tf.constant(x)).items()}


def agrees(binary, name, scratch):
    function, x = exported(FUNCTIONS[name]), normal(3, 6, 6, 4)
    tf.saved_model.save(tf.Module(), scratch / name, function)
    np.savez(scratch / "in.npz", x=x)
    if subprocess.call(
        [binary, "run", scratch / name, "--inputs", scratch / "in.npz", "-o", scratch / "out.npz"]
    ):
        return False
    with np.load(scratch / "out.npz") as actual:
        pairs = [(actual[key], want) for key, want in expected(name, function, x).items()]
    alike = all((got.dtype, got.shape) == (want.dtype, want.shape) for got, want in pairs)
    return alike and all(np.allclose(got, want, 1e-5, 1e-5, equal_nan=True) for got, want in pairs)


def run(binary, only=""):
    with tempfile.TemporaryDirectory() as scratch:
        names = [name for name in FUNCTIONS if re.search(only, name)]
        failed = [name for name in names if not agrees(binary, name, Path(scratch))]
    print(f"{len(names) - len(failed)} of {len(names)} exports agree", *failed, sep="\n  ")
    return len(failed) > 0


def record():
    """A network with variables between TensorFlow's own ops, and two signatures that must be refused."""
    folder, model = Path(__file__).parent / "fixtures/models/jax", tf.Module()
    model.kernel, model.matrix = tf.Variable(normal(2, 2, 4, 4)), tf.Variable(MATRIX)

    def network(kernel, matrix, x):
        x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        state, _ = scan(pool(jax.nn.gelu(x)))
        # Pairs of rows, so the batch must be even.
        return jax.nn.softmax(state @ matrix).reshape(-1, 2, 4).mean(1)

    def signature(function, *weights, shape="2*b, ...", platforms=("tpu", "cpu")):
        shapes = [None] * len(weights) + [shape]
        call = jax2tf.convert(
            function, polymorphic_shapes=shapes, native_serialization_platforms=platforms, with_gradient=False
        )
        named = tf.function(lambda x: {"y": call(*weights, x / 2) + 1}, autograph=False)
        return named.get_concrete_function(tf.TensorSpec([None, 6, 6, 4], name="x"))

    # Source locations would put this machine's paths into the fixture.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    signatures = {
        "serving_default": signature(network, model.kernel, model.matrix),
        "for_tpu": signature(jnp.sin, platforms=["tpu"]),
        "lapack": signature(lambda x: jnp.linalg.cholesky(x[0, 0, :4]), shape="b, ...", platforms=["cpu"]),
    }
    shutil.rmtree(folder, ignore_errors=True)
    tf.saved_model.save(model, folder / "model", signatures)
    x = normal(4, 6, 6, 4)
    np.savez(folder / "inputs.npz", x=x)
    np.savez(folder / "expected.npz", **signatures["serving_default"](x=tf.constant(x)))


if __name__ == "__main__":
    sys.exit({"run": run, "record": record}[sys.argv[1]](*sys.argv[2:]))
