"""One small archive of the logs and of what failed stages left, to take back from a machine."""

import contextlib
import io
import os
import tarfile
from pathlib import Path

FILE_BYTES, ARCHIVE_BYTES = 1 << 20, 12 << 20


def shortened(path):
    """A long log keeps its start, which has the first error, and its end."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= FILE_BYTES:
            return file.read()
        start = file.read(FILE_BYTES // 2)
        file.seek(-FILE_BYTES // 2, io.SEEK_END)
        return start + f"\n({size - FILE_BYTES} bytes left out)\n".encode() + file.read()


def files_of(folders):
    """Newest first, since those were in use at a deadline. Weights and tokens tell little."""
    times = {}
    for path in (Path(top, n) for f in folders for top, _, names in os.walk(f) for n in names):
        with contextlib.suppress(OSError):  # A rank may outlive its job by a moment.
            if path.is_file() and path.suffix not in (".safetensors", ".bin"):
                times[path] = path.stat().st_mtime
    return sorted(times, key=times.get, reverse=True)


def write_archive(path, top, logs, folders):
    """The names in it are relative to `top`."""
    left_out = []
    with path.open("wb") as raw, tarfile.open(fileobj=raw, mode="w:gz", compresslevel=3) as archive:

        def add(name, contents):
            entry = tarfile.TarInfo(str(name))
            entry.size = len(contents)
            archive.addfile(entry, io.BytesIO(contents))

        for file in [*logs, *files_of(folders)]:
            if raw.tell() < ARCHIVE_BYTES:
                with contextlib.suppress(FileNotFoundError):
                    add(file.relative_to(top), shortened(file))
            else:
                left_out.append(f"{file.relative_to(top)}\n")
        if left_out:
            add("left-out.txt", "".join(left_out).encode()[:FILE_BYTES])
