"""One operation that fails on a GPU must not take the others' results with it."""

from harness import BUILD


def outcomes(work, fault, *words):
    command = [BUILD / "op_tests", "cuda", *words]
    run = work.execute(command, device="simulator", env={"GPUSIM_FAULT": fault})
    lines = [line for line in run.stdout.splitlines() if line.startswith(("ok", "FAILED"))]
    failed = [line for line in lines if line.startswith("FAILED")]
    assert run.status == 1 and run.stdout.endswith(f"{len(lines)} tests, {len(failed)} failed\n")
    return lines


def test_a_refused_product_fails_only_its_own_tests(work):
    lines = outcomes(work, "refused-product", "matmul", "swiglu")
    assert any(line.startswith("FAILED matmul") for line in lines)
    assert {line.split()[0] for line in lines if "swiglu:" in line} == {"ok"}


def test_after_an_illegal_address_the_rest_get_a_new_process(work):
    """Each process meets the fault at its 25th launch."""
    lines = outcomes(work, "illegal-address:25", "--index-bits", 12, "index")
    assert "FAILED ok" in " ".join(line.split()[0] for line in lines)
