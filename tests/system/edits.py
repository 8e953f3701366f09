"""Training data that is hashed behind the training, and edits that only the full hash finds."""

import os

from harness import sample_text
from interruptions import OPEN_ENDED, faulty_disk, saved_steps, wait_for_steps

# More than is hashed before the first step, with a byte that the fingerprint does not sample.
LARGE, UNSAMPLED = 40 * 2**20, 40 * 2**20 - 100
ON_LARGE = (*OPEN_ENDED, "data.train=large.txt", "checkpoint.keep=1")
HELD = faulty_disk(HASH_HOLD="hold")


def write_large(work, name="large.txt", size=LARGE):
    path = work.write(name, sample_text(4000))
    os.truncate(path, size)
    return path


def flip(path, offset=UNSAMPLED):
    """Keeps the size and the time, and undoes itself when it is called again."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def stop(job):
    wait_for_steps(job, max(saved_steps(job.folder), default=0) + 1)
    job.process.terminate()
    run = job.finish()
    assert run.status == 75, run.stderr
    return run


def assert_other_data(run):
    assert run.status == 2 and len(run.errors) == 1, run.stderr
    assert "data.train: " in run.errors[0]
