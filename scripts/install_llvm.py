"""Install LLVM and MLIR 22 from conda-forge into a folder, with no root and no conda.

Usage: python scripts/install_llvm.py PREFIX    (scripts/setup does this where apt cannot help)
"""

import asyncio
import sys

from rattler import VirtualPackage, install, solve

PACKAGES = ["mlir 22.*", "llvmdev 22.*", "libclang 22.*", "clang-22", "zlib", "zstd", "libxml2-devel"]


async def main(prefix: str) -> None:
    records = await solve(["conda-forge"], PACKAGES, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
