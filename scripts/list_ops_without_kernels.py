"""Write compiler/data/no_cpu_kernel.txt, the ops that TensorFlow cannot run on a CPU without XLA.

Usage: python scripts/list_ops_without_kernels.py    (needs TensorFlow 2.21)
"""

from pathlib import Path

from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import kernels

LIST = Path(__file__).parent.parent / "compiler" / "data" / "no_cpu_kernel.txt"


def main() -> None:
    registry = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    names = {op.name for op in op_def_pb2.OpList.FromString(registry).op}
    registered = kernels.get_all_registered_kernels().kernel
    names -= {kernel.op for kernel in registered if kernel.device_type in ("CPU", "DEFAULT")}
    LIST.write_text("".join(f"{name}\n" for name in sorted(names)))


if __name__ == "__main__":
    main()
