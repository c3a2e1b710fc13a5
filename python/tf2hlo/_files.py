"""A loaded model's files, on their way into a pickle and out of it."""

import mmap
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ._native import Error


def _version(stat: os.stat_result) -> tuple[int, int, int]:
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


class Files:
    """The first is the one to open, and the others lie beside or below it."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._folder = paths[0].absolute().parent
        self._versions = {
            str(path.absolute().relative_to(self._folder)): _version(path.stat())
            for path in paths
            if path.is_file()
        }
        self._held: dict[str, mmap.mmap | bytes] = {}

    def hold(self) -> None:
        """Keeps the contents after the files are deleted. Mapped files take no memory that others need."""
        for name, (_, size, _) in self._versions.items():
            with open(self._folder / name, "rb") as file:
                self._held[name] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""

    def read(self) -> dict[str, bytes]:
        if not self._versions:
            raise Error("cannot pickle a model that was not loaded from a file")
        return {name: self._held[name][:] if self._held else self._unchanged(name) for name in self._versions}

    def _unchanged(self, name: str) -> bytes:
        path = self._folder / name
        try:
            with open(path, "rb") as file:
                contents = file.read()
                if _version(os.fstat(file.fileno())) == self._versions[name]:
                    return contents
        except OSError as error:
            raise Error(f"cannot pickle the model, since its file cannot be read again: {error}") from error
        raise Error(f"cannot pickle the model, since {path} has changed since it was loaded")


@contextmanager
def unpacked(files: Mapping[str, bytes]) -> Iterator[Path]:
    """The file to open. The folder goes at once, so that a worker that is killed leaves nothing behind."""
    with TemporaryDirectory(prefix="tf2hlo-") as folder:
        for name, contents in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(contents)
        yield Path(folder, next(iter(files)))
