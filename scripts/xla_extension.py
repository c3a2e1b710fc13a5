"""Prepare the folder that the cargo feature `xla-rs` builds against, and print its path.

    export XLA_EXTENSION_DIR=$(python3 scripts/xla_extension.py)
    cargo build --release --features xla-rs

The folder holds only links, so what it was made from must stay in place.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

WHEEL = "tensorflow-cpu==2.21.0"
LIBRARIES = ["libtensorflow_cc.so.2", "libtensorflow_framework.so.2"]
# Headers that XLA includes by their last name, and where the wheel has them.
EXTERNAL = [
    "llvm-project/mlir/include/mlir",
    "stablehlo/stablehlo",
    "shardy/shardy",
    "highwayhash/highwayhash",
    "farmhash_archive/src/farmhash.h",
    "com_github_grpc_grpc/include/grpc",
    "com_github_grpc_grpc/include/grpcpp",
]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tf2hlo"


def download() -> Path:
    target = CACHE / WHEEL.replace("==", "-")
    if not target.is_dir():
        partial = target.with_name(target.name + ".partial")
        shutil.rmtree(partial, ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--only-binary=:all:"]
        # No Python code of the wheel is used, so the version of Python must not matter.
        if subprocess.call(
            [*pip, "--python-version=3.13", "--target", str(partial), WHEEL], stdout=sys.stderr
        ):
            sys.exit(f"error: pip could not install {WHEEL}")
        partial.rename(target)
    return target / "tensorflow"


def llvm_headers() -> list[Path]:
    """The wheel lacks LLVM's headers, so these are the ones that scripts/setup installs."""
    prefixes = [os.environ.get("TF2HLO_LLVM"), "/usr/lib/llvm-22", CACHE / "llvm-22"]
    for include in (Path(prefix, "include").absolute() for prefix in prefixes if prefix):
        if (include / "llvm").is_dir():
            return [include / "llvm", include / "llvm-c"]
    sys.exit(
        "error: LLVM 22's headers are missing\nhelp: run scripts/setup, or set TF2HLO_LLVM to its prefix"
    )


def link(folder: Path, targets: list[Path]) -> None:
    """Leave alone what is right already, since cargo recompiles the crate's C++ when a header is newer."""
    folder.mkdir(parents=True, exist_ok=True)
    for target in targets:
        if not target.exists():
            sys.exit(f"error: {target} is missing; expected the files of {WHEEL}")
        path = folder / target.name
        if path.resolve() != target.resolve():
            path.unlink(missing_ok=True)
            path.symlink_to(target)


def from_wheel(package: Path, folder: Path) -> Path:
    include = package / "include"
    link(folder / "lib", [package / name for name in LIBRARIES])
    link(
        folder / "include",
        [*include.iterdir(), *(include / "external" / name for name in EXTERNAL), *llvm_headers()],
    )
    # A linker script, which stands for both libraries.
    (folder / "lib/libxla_extension.so").write_text(f"INPUT({' '.join(LIBRARIES)})\n")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sources = (
        f"an unpacked xla_extension, or the `tensorflow` folder of {WHEEL}; by default pip fetches that wheel"
    )
    parser.add_argument("source", nargs="?", type=Path, help=sources)
    source = (parser.parse_args().source or download()).resolve()
    if (source / "lib/libxla_extension.so").is_file() and (source / "include/xla").is_dir():
        print(source)
    elif (source / LIBRARIES[0]).is_file() and (source / "include/xla").is_dir():
        print(from_wheel(source, CACHE / "xla_extension"))
    else:
        sys.exit(f"error: {source} has no include/xla beside lib/libxla_extension.so or {LIBRARIES[0]}")


if __name__ == "__main__":
    main()
