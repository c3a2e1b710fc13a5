"""The build backend that pip calls. It is maturin's, after finding LLVM and writing third-party notices."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import maturin
import notices
from maturin import (  # noqa: F401
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tf2hlo"


def prepare() -> None:
    config = notices.ROOT / ".cargo/config.toml"
    # pip builds a git URL in a clone of its own, which scripts/setup has not seen.
    if "MLIR_SYS_220_PREFIX" not in os.environ and not config.exists():
        if not (CACHE / "cargo-config.toml").exists():
            sys.exit("error: building tf2hlo needs LLVM 22 with MLIR; run scripts/setup in a checkout first")
        config.parent.mkdir(exist_ok=True)
        shutil.copy(CACHE / "cargo-config.toml", config)
    # pyproject.toml lists this file among the licences, and build.rs embeds it.
    file = notices.ROOT / "LICENSE-THIRD-PARTY"
    notices.write("tf2hlo-python", file)
    os.environ["TF2HLO_NOTICES"] = str(file)
    os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def prepared(hook: Callable[..., str]) -> Callable[..., str]:
    def call(*arguments: Any, **keywords: Any) -> str:
        prepare()
        return hook(*arguments, **keywords)

    return call


build_editable = prepared(maturin.build_editable)
build_wheel = prepared(maturin.build_wheel)
prepare_metadata_for_build_editable = prepared(maturin.prepare_metadata_for_build_editable)
prepare_metadata_for_build_wheel = prepared(maturin.prepare_metadata_for_build_wheel)
