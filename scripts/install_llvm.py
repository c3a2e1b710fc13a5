"""Install LLVM and MLIR 22 from conda-forge into a folder, with no root and no conda.

Usage: python scripts/install_llvm.py PREFIX    (scripts/setup does this where apt cannot help)
"""

import asyncio
import sys

from rattler import Gateway, Platform, VirtualPackage, install, solve

CHANNELS = ["conda-forge"]
VERSION = "==22.1.0"
PACKAGES = [f"llvmdev {VERSION}", f"libclang {VERSION}", f"clang-22 {VERSION}", "zlib", "libxml2-devel"]


async def main(prefix: str) -> None:
    records = await solve(CHANNELS, PACKAGES, virtual_packages=VirtualPackage.detect())
    # MLIR is linked statically, so the shared library that its package depends on is left out.
    mlir = await Gateway().query(CHANNELS, [Platform.current()], [f"mlir {VERSION}"], recursive=False)
    await install([*records, mlir[0][-1]], target_prefix=prefix)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
