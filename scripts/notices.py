"""Write the licences and copyright notices of the third-party code that a package of this workspace links.

Usage: python scripts/notices.py PACKAGE FILE    (after scripts/setup, if the package links LLVM)
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NOTICE_FILE = re.compile(r"(UN)?LICEN[CS]E|COPYING|COPYRIGHT|NOTICE", re.IGNORECASE)
# Words by which the full text of a licence is recognized.
PHRASES = {"MIT": "Permission is hereby granted", "Apache-2.0": "Grant of Patent License"}
# mozjpeg's licence asks for this sentence.
JPEG_CREDIT = "This software is based in part on the work of the Independent JPEG Group."
RULE = "=" * 100

Package = dict[str, Any]


@dataclass
class Component:
    name: str
    licence: str
    authors: str
    source: str
    texts: list[str]


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace").strip("\n")


def linked_crates(package: str) -> list[Package]:
    """The crates from elsewhere whose code can end up in the package: not macros, nor tools of the build."""
    command = ["cargo", "metadata", "--locked", "--format-version=1", "--filter-platform", host()]
    metadata = json.loads(subprocess.check_output(command, cwd=ROOT))
    crates = {crate["id"]: crate for crate in metadata["packages"]}
    uses = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
    pending = [member for member in metadata["workspace_members"] if crates[member]["name"] == package]
    if not pending:
        sys.exit(f"error: the workspace has no package {package}")
    linked = set()
    while pending:
        crate = pending.pop()
        if crate not in linked and not any("proc-macro" in it["kind"] for it in crates[crate]["targets"]):
            linked.add(crate)
            pending += [use["pkg"] for use in uses[crate] if any(not it["kind"] for it in use["dep_kinds"])]
    return [crates[crate] for crate in sorted(linked) if crates[crate]["source"]]


def host() -> str:
    return subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()


def folder_of(crate: Package) -> Path:
    return Path(crate["manifest_path"]).parent


def from_crate(crate: Package) -> Component:
    # Subfolders hold the notices of C libraries that a crate bundles.
    files = [path for path in sorted(folder_of(crate).rglob("*")) if NOTICE_FILE.match(path.name)]
    texts = [read(path) for path in files if path.is_file()]
    if "IJG" in (crate["license"] or ""):
        texts.insert(0, JPEG_CREDIT)
    name, authors = f"{crate['name']} {crate['version']}", ", ".join(crate["authors"])
    return Component(name, crate["license"] or "see its text", authors, crate["repository"] or "", texts)


def llvm_prefix() -> Path:
    """Where the build finds LLVM: as for cargo, the environment comes before the configuration."""
    if prefix := os.environ.get("MLIR_SYS_220_PREFIX"):
        return Path(prefix)
    config = ROOT / ".cargo/config.toml"
    if config.exists() and (found := re.search(r"MLIR_SYS_220_PREFIX = '(.*)'", read(config))):
        return Path(found[1])
    sys.exit("error: this package links LLVM, which was not found; run scripts/setup first")


def llvm() -> Component:
    prefix = llvm_prefix().resolve()
    # The first is from conda-forge, and the second from Debian, whose prefix is /usr/lib/llvm-22.
    files = [prefix / "LICENSE.TXT", prefix.parent.parent / f"share/doc/{prefix.name}-dev/copyright"]
    texts = [read(path) for path in files if path.exists()]
    source = "https://github.com/llvm/llvm-project"
    return Component("LLVM and MLIR 22", "Apache-2.0 WITH LLVM-exception", "The LLVM Project", source, texts)


def components(package: str) -> list[Component]:
    crates = linked_crates(package)
    by_name = {crate["name"]: crate for crate in crates}
    rust = "The Rust standard library", "MIT OR Apache-2.0", "The Rust Project Developers"
    found = [Component(*rust, "https://github.com/rust-lang/rust", []), *map(from_crate, crates)]
    if "mlir-sys" in by_name:
        found.insert(0, llvm())
    # Some name a licence without shipping its text. serde's copy of MIT's names no holder, so it suits all.
    standard = {
        "MIT": read(folder_of(by_name["serde"]) / "LICENSE-MIT"),
        "Apache-2.0": read(ROOT / "LICENSE"),
    }
    for component in found:
        named = [licence for licence in standard if licence in re.split(r"[ /()]+", component.licence)]
        if not any(PHRASES[licence] in text for licence in named for text in component.texts):
            component.texts += [standard[licence] for licence in named]
        if not component.texts:
            sys.exit(f"error: {component.name} ships no text of its licence, {component.licence}")
    return found


def notices(package: str) -> str:
    """A list of the components, and then each distinct text once."""
    numbered: dict[str, tuple[int, str]] = {}
    entries = []
    for component in components(package):
        numbers = set()
        for text in component.texts:
            number, _ = numbered.setdefault(" ".join(text.split()), (len(numbered) + 1, text))
            numbers.add(number)
        facts = {
            "licence": component.licence,
            "authors": component.authors,
            "source": component.source,
            "texts": ", ".join(map(str, sorted(numbers))),
        }
        entries.append(component.name + "".join(f"\n  {key}: {fact}" for key, fact in facts.items() if fact))
    texts = [f"{RULE}\nText {number}\n{RULE}\n\n{text}" for number, text in numbered.values()]
    opening = "tf2hlo contains code of these projects. The numbered texts of their licences follow the list."
    return "\n\n".join([opening, *entries, *texts]) + "\n"


def write(package: str, path: Path) -> None:
    """Leaves a file that is up to date alone, since cargo would rebuild what embeds it."""
    text = notices(package).encode()
    if not path.exists() or path.read_bytes() != text:
        path.write_bytes(text)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write(sys.argv[1], Path(sys.argv[2]))
