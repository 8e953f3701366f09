"""The lint's check of the layers, on made-up trees."""

import json
import subprocess
import sys

import pytest
from harness import ROOT

TREE = {
    "common/base.h": "#include <stdio.h>\n",
    "trainer/data/corpus.h": '#include "common/base.h"\n#include "files/list.h"\n',
    "trainer/data/files/list.h": "",
    "trainer/run/run.h": '#include "trainer/data/corpus.h"\n',
    "launcher/main.c": '#include "trainer/run/run.h"\n',
}


def check(work, files, *options):
    for name, text in files.items():
        work.write(name, text)
    return work.execute([sys.executable, ROOT / "scripts/check_layers.py", "--root=.", *options])


@pytest.mark.parametrize(
    "file, header, phrase",
    [
        ("common/base.c", "trainer/run/run.h", "common may not include trainer"),
        ("trainer/data/corpus.c", "../run/run.h", "data may not include run"),
        ("trainer/data/files/list.c", "trainer/data/corpus.h", "folders form a cycle"),
        ("trainer/new/thing.c", "trainer/data/corpus.h", "new has no place"),
        ("trainer/run/run.c", "cuda_runtime.h", "may see CUDA"),
        ("launcher/cli/flags.c", "mpi.h", "may see MPI"),
    ],
)
def test_a_wrong_include_is_named(work, file, header, phrase):
    assert check(work, TREE).status == 0
    run = check(work, {file: f'#include "{header}"\n'})
    assert run.status == 1 and phrase in run.stderr and f"{file}:1" in run.stderr


def check_calls(work, callees):
    """Compiles common/NAME.c for each name, with one function that calls the given one."""
    commands = []
    for name, callee in callees.items():
        text = f"int {callee}(const char *);\nint {name}(const char *s) {{ return {callee}(s); }}\n"
        source = work.write(f"common/{name}.c", text)
        command = f"cc -fno-builtin -o {name}.o -c common/{name}.c"
        subprocess.run(command.split(), cwd=work.path, check=True)
        commands.append({"directory": str(work.path), "file": str(source), "command": command})
    return check(work, {"compile_commands.json": json.dumps(commands)}, "--calls=.")


@pytest.mark.parametrize("last_calls, status", [("puts", 0), ("a", 1)])
def test_files_that_call_each_other_are_named(work, last_calls, status):
    run = check_calls(work, {"a": "b", "b": "c", "c": last_calls})
    assert run.status == status, run.stderr
    assert ("common/c.c uses common/a.c: a" in run.stderr) == bool(status)


@pytest.mark.parametrize("call", ["fork", "posix_spawnp", "popen", "system", "execvp"])
def test_only_one_file_may_start_a_process(work, call):
    assert check_calls(work, {"process": call, "other": "process"}).status == 0
    run = check_calls(work, {"process": call, "other": call})
    assert run.status == 1 and f"common/other.c: error: {call}: only common/process.c" in run.stderr
