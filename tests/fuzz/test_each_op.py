from tests.serving.helpers import run_python


def test_the_generator_reaches_every_kernel_and_finds_no_bug():
    run = run_python("-m", "tests.fuzz.each_op", "12")
    assert run.returncode == 0, run.stderr[-6000:]
