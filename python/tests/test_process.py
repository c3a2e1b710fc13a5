"""Forks, exits, Ctrl-C and running out of memory, each in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

MODELS = Path(__file__).resolve().parents[2] / "tests/fixtures/models"
START = f"""
import os, signal, sys, threading, time
import numpy as np
import tf2hlo
MODELS = {str(MODELS)!r}
"""
FORK = """
def in_child(work):
    if os.fork() == 0:
        try:
            print(work())
        except tf2hlo.Error as error:
            print(error)
        sys.exit()
    assert os.wait()[1] == 0
"""


def run(script, *arguments, prelude=""):
    command = [sys.executable, "-u", "-c", START + prelude + textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=os.environ | {"TF2HLO_CACHE": "off"}
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_children_of_a_parent_that_has_only_loaded_work():
    script = """
        model = tf2hlo.load(MODELS + "/counter/model")
        call = lambda: model(amount=[1, 2])["total"].tolist()
        in_child(call)
        in_child(call)
        print(call())
    """
    assert run(script, prelude=FORK).splitlines() == ["[12.0, 24.0]"] * 3


def test_a_child_that_was_forked_after_a_call_is_told_to_spawn():
    script = """
        model = tf2hlo.load(MODELS + "/counter/model")
        model(amount=[1, 2])
        in_child(lambda: model(amount=[1, 2]))
        in_child(lambda: tf2hlo.load(MODELS + "/counter/model")(amount=[1, 2]))
    """
    assert run(script, prelude=FORK).count("`spawn`") == 2


def test_the_interpreter_exits_while_a_daemon_thread_compiles():
    script = """
        def compile_for_ever():
            while True:
                tf2hlo.load(MODELS + "/recurrent/model")(np.zeros((1, 5, 3), np.float32))
        threading.Thread(target=compile_for_ever, daemon=True).start()
        time.sleep(float(sys.argv[1]))
    """
    for step in range(8):
        assert run(script, 0.1 + 0.07 * step) == ""


def test_ctrl_c_ends_a_wait_for_a_compile_and_the_model_still_works(tmp_path):
    steps = "".join(f'%x{n + 1} = "tf.Sin"(%x{n}) : (!F) -> !F\n' for n in range(3000))
    model = tmp_path / "slow.mlir"
    model.write_text(f"!F = tensor<2xf32>\nfunc.func @main(%x0: !F) -> !F {{\n{steps}return %x3000 : !F\n}}")
    script = """
        model = tf2hlo.load(sys.argv[1])
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for work in [lambda: model([0, 0]), lambda: tf2hlo.compile(sys.argv[1], sys.argv[2])]:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            try:
                work()
            except KeyboardInterrupt:
                print("interrupted")
        print(model([0, 0])["result0"].tolist())
    """
    assert run(script, model, tmp_path / "slow.hlopkg").splitlines() == ["interrupted"] * 2 + ["[0.0, 0.0]"]
    assert not (tmp_path / "slow.hlopkg").exists()


def test_a_result_that_cannot_be_copied_raises_an_error(tmp_path):
    model = tmp_path / "large.mlir"
    model.write_text(
        """func.func @main(%x: tensor<f32>) -> tensor<*xf32> {
          %shape = "tf.Const"() {value = dense<100000000> : tensor<1xi32>} : () -> tensor<1xi32>
          %y = "tf.Fill"(%shape, %x) : (tensor<1xi32>, tensor<f32>) -> tensor<*xf32>
          return %y : tensor<*xf32>
        }"""
    )
    # There is room for the device's result of 400 MB, and not for a copy of it.
    script = """
        import resource
        model = tf2hlo.load(sys.argv[1])
        model.warm_up(1.0)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 600_000_000,) * 2)
        try:
            model(1.0)
        except tf2hlo.Error as error:
            print(error)
    """
    assert "out of memory" in run(script, model)


def test_a_registered_op_survives_a_fork_and_does_not_hold_up_an_exit():
    script = """
        def scale_and_count(x, **attributes):
            time.sleep(0.001)
            return x, np.int32([0])
        tf2hlo.register_op("Addons>ScaleAndCount", scale_and_count)
        model = tf2hlo.load(MODELS + "/../loading/foreign/model")
        call = lambda: model([4, 9])["y"].tolist()
        in_child(call)
        print(call())
        def call_for_ever():
            while True:
                call()
        threading.Thread(target=call_for_ever, daemon=True).start()
        time.sleep(0.05)
    """
    for _ in range(3):
        assert run(script, prelude=FORK).splitlines() == ["[2.0, 3.0]"] * 2


def test_threads_are_bounded_before_a_model_runs():
    script = """
        tf2hlo.set_threads(1)
        print(tf2hlo.load(MODELS + "/counter/model")(amount=[1, 2])["total"].tolist())
        for count in (0, 2):
            try:
                tf2hlo.set_threads(count)
            except tf2hlo.Error:
                print("refused")
    """
    assert run(script).splitlines() == ["[12.0, 24.0]", "refused", "refused"]
