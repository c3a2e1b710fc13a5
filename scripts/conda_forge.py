"""Install a set of build tools from conda-forge into a folder, with no root and no conda.

Usage: python scripts/conda_forge.py SET PREFIX    (`conda_install` in scripts/packages.sh calls this)
"""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

from rattler import Gateway, Platform, VirtualPackage, install, solve

CHANNELS = ["conda-forge"]
LLVM_VERSION = "==22.1.0"
LLVM = [*(f"{name} {LLVM_VERSION}" for name in ["llvmdev", "libclang", "clang-22"]), "zlib", "libxml2-devel"]
SETS = {
    "llvm-22": LLVM,
    "manylinux_2_28": [*LLVM, "gxx_impl_linux-64 14.*", "sysroot_linux-64 ==2.28", "nasm", "zstd-static"],
    # To try the wheel on the oldest C library that it claims.
    "python-glibc-2.28": ["python 3.13.*", "pip", "libstdcxx", "sysroot_linux-64 ==2.28"],
    # A standard library works only with the compiler of the same release.
    "rust-aarch64": ["rust ==1.94.0", "rust-std-aarch64-unknown-linux-gnu ==1.94.0"],
}


async def main(name: str, prefix: str) -> None:
    records = await solve(CHANNELS, SETS[name], virtual_packages=VirtualPackage.detect())
    has_llvm = LLVM[0] in SETS[name]
    if has_llvm:
        # MLIR is linked statically, so the shared library that its package depends on is left out.
        mlir = await Gateway().query(
            CHANNELS, [Platform.current()], [f"mlir {LLVM_VERSION}"], recursive=False
        )
        records.append(mlir[0][-1])
    await install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())
    if has_llvm:
        # A package's licence stays in the download cache, and scripts/notices.py needs this one.
        [record] = Path(prefix).glob("conda-meta/llvmdev-*.json")
        package = Path(json.loads(record.read_bytes())["extracted_package_dir"])
        shutil.copy(package / "info/licenses/llvm/LICENSE.TXT", prefix)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # rattler's threads can crash an interpreter that is shutting down, so skip the shutdown.
    os._exit(0)
