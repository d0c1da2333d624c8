"""`bisect --track`, on tiny releases."""

import re
import shlex
import subprocess
from dataclasses import replace

import pytest
from pretend_cuda import cuda_build

from torch_repro import track
from torch_repro._common.progress import Progress
from torch_repro._runner.runner import Runner
from torch_repro._runner.session import Session
from torch_repro._script.options import Options
from torch_repro._script.repro import load_repro
from torch_repro._track.inside import measure as meter
from torch_repro._track.measure import Gauge, Measurement, measured_run
from torch_repro._verdict.outcome import PASS

PRINTS = """
    import os, time, warnings, torch
    print("torch", torch.__version__, "in", os.getcwd())
    warnings.warn(torch.__version__)
    print("loss", torch.loss, "| <b>")
    print(f"took {time.perf_counter():.6f}s")
"""


def pairs(steps):
    return [(step["before"], step["after"]) for step in steps]


@pytest.fixture
def losses(index):
    for version, loss in {"1.0.0": 0.5, "1.0.1": 0.50000001, "1.1.0": 0.51, "1.2.0": 0.5}.items():
        index.add("torch", version, code=f"loss = {loss}")


@pytest.mark.usefixtures("losses")
def test_each_change_in_output_is_found(cli, script, tmp_path):
    command = ("bisect", script(PRINTS), "--track=output", "--device=cpu")
    found = cli.json(*command)
    assert pairs(found["changes"]) == [("1.0.1", "1.1.0"), ("1.1.0", "1.2.0")]
    assert found["changes"][0]["ratio"] is None

    shown = cli(*command, "--plot=loss.svg").stdout
    assert "The output changed in 1.1.0 and in 1.2.0." in shown
    assert "\n- loss 0.51 | <b>\n+ loss 0.5 | <b>\n" in shown
    assert "1.2.0  output 1" in shown
    assert "<svg" in (tmp_path / "loss.svg").read_text()

    assert not cli.json(*command, "--tolerance=0.05", code=1)["changes"]
    listed = cli.json(*command, "--releases=1.0.0,1.1.0")
    assert listed["summary"] == "The output changed between 1.0.0 and 1.1.0."

    ends = cli.json(*command, "--releases=1.0.0,1.2.0", code=1)
    assert "from 1.0.0 to 1.2.0, on the 2 of those 4 releases that were compared" in ends["summary"]

    markdown = cli(*command, r"--number=loss (\S+)", "--markdown").stdout
    assert "```diff\n- 0.51\n+ 0.5\n```" in markdown
    repeat = markdown.rpartition("```sh\n")[2].partition("\n")[0]
    assert cli.json(*shlex.split(repeat)[1:])["figures"]["1.1.0"] == 0.51

    in_python = track(script(PRINTS), "output", oldest="1.1", device="cpu")
    assert in_python.changes[0].lines == [{"before": "loss 0.51 | <b>", "after": "loss 0.5 | <b>"}]


@pytest.mark.usefixtures("losses")
@pytest.mark.slow
def test_a_script_with_nothing_to_compare_gets_a_next_step(cli, script):
    for text, quantity, expected in [
        ("import random\nprint(random.random())", "output", "call random.seed(0)"),
        ("import torch", "output", "Print the values that matter"),
        ("print('x' * 200_000)", "output", "more than is kept"),
        ("raise ValueError('no')", "time", "On 1.0.1: ValueError: no"),
        ("import os\nos._exit(0)", "memory", "os._exit"),
        ("import torch", "time", "Repeat the work in a loop"),
    ]:
        done = cli("bisect", script(text), "--track", quantity, "--to=1.0", "--device=cpu", code=3)
        assert expected in done.stdout + done.stderr


@pytest.mark.usefixtures("losses")
@pytest.mark.slow
def test_noise_is_learnt_from_runs_and_not_from_words(cli, script):
    source = """
        import time, torch
        print(f"WARNING step 10 loss {torch.loss:.2f} tokens/s {time.perf_counter_ns()}")
    """
    found = cli.json("bisect", script(source), "--track=output", "--to=1.1")
    assert (pairs(found["changes"]), found["complete"]) == ([("1.0.1", "1.1.0")], True)

    found = cli.json("bisect", script(source), "--track=output", "--to=1.0", code=1)
    assert found["summary"].endswith("to 1.0.1, apart from what varies from run to run.")
    assert found["left_out"][0]["lines"][0]["after"].startswith("WARNING step 10 loss 0.50 tokens")
    assert "Left out, since it varies" in found["notes"][0]


@pytest.mark.slow
def test_a_rounded_time_that_repeats_is_no_change(cli, index, script):
    """The time is scaled by the real one, so that it repeats on a busy machine too."""
    index.add("torch", "1.0.0", code="steps = 2")
    index.add("torch", "1.1.0", code="steps = 4")
    source = """
        import datetime, time, torch
        start, real_start = time.time(), datetime.datetime.now()
        time.sleep(0.2)
        real = (datetime.datetime.now() - real_start).total_seconds()
        print("loss 0.5 in", torch.steps * round((time.time() - start) / real), "s")
    """
    assert cli.json("bisect", script(source), "--track=output", code=1)["left_out"]


@pytest.mark.usefixtures("losses")
def test_a_figure_that_lacks_a_seed_is_not_said_to_be_unchanged(cli, script):
    source = "import random\nprint('step 10 loss', random.randrange(10**9))"
    found = cli.json("bisect", script(source), "--track=output", "--to=1.0", code=3)
    assert found["summary"].startswith("Cannot tell whether the output changed: it varies")
    assert "random.seed(0)" in found["notes"][0]


def test_a_change_across_a_release_that_fails_is_not_pinned(cli, index, script):
    for version, code in {"1.0.0": "loss = 1", "1.1.0": "", "1.2.0": "loss = 2"}.items():
        index.add("torch", version, code=code)
    found = cli.json("bisect", script(PRINTS), "--track=output")
    assert (found["changes"], pairs(found["unplaced"])) == ([], [("1.0.0", "1.2.0")])
    assert "no attribute 'loss'" in found["skipped"]["1.1.0"]


@pytest.mark.slow
def test_memory_is_the_scripts_own_and_is_never_stored(cli, index, script, tmp_path):
    index.add("torch", "1.0.0", code="size = 30")
    index.add("torch", "1.1.0", code="size = 90; library = b'x' * 60_000_000")
    script("import torch\nwork = b'x' * torch.size * 1_000_000", "model.py")
    found = cli.json("bisect", script("import model"), "--track=memory")
    assert found["changes"][0]["ratio"] == pytest.approx(3, rel=0.2)
    assert not list(tmp_path.glob("cache/*/records/outcomes/*"))


@pytest.mark.parametrize(
    "work",
    [
        "worker = multiprocessing.Process(target=work); worker.start(); worker.join()",
        "multiprocessing.Process(target=hold, daemon=True).start(); wait_for_it()",
        "multiprocessing.Process(target=spike, daemon=True).start(); wait_for_it()",
    ],
)
def test_the_memory_of_workers_counts(index, script, work):
    index.add("torch", "1.0.0")
    source = f"""
        import multiprocessing, os, signal, time
        ready = multiprocessing.Event()
        def work(): return b"x" * 200_000_000
        def hold(): ballast = work(); ready.set(); time.sleep(60)
        def spike():  # the sampling process is stopped, so that it cannot see the peak itself
            os.kill(os.getppid(), signal.SIGSTOP); work(); os.kill(os.getppid(), signal.SIGCONT)
            ready.set(); time.sleep(60)
        def wait_for_it(): ready.wait(); time.sleep(1)
        shared = b"y" * 50_000_000
        {work}
    """
    assert Gauge("memory").read(measured(script(source))).value == pytest.approx(250e6, rel=0.15)


@pytest.mark.parametrize("starts_a_process", [False, True])
def test_memory_that_the_system_does_not_show_gives_no_figure(monkeypatch, starts_a_process):
    monkeypatch.setattr(meter.children, "CAN_SAMPLE", False)
    monkeypatch.setattr("multiprocessing.active_children", list)  # those of other tests
    notes = []
    with meter.watching("", None, notes.append):
        if starts_a_process:
            subprocess.run(["true"], check=True)
    run = replace(PASS, watched=tuple(notes))
    assert (Gauge("memory").read(run) is None) is starts_a_process
    assert Gauge("time").read(run)


@pytest.mark.usefixtures("losses")
def test_an_answer_that_passes_over_standard_error_says_so_first(cli, script):
    logs = script("import logging, torch\nprint('start')\nlogging.warning(torch.loss)")
    found = cli.json("bisect", logs, "--track=output", "--from=1.1", code=1)
    assert found["summary"].startswith("The standard output did not change")
    assert "agree in standard output" in cli.json("compare", logs, "1.1.0", "1.2.0")["summary"]


def measured(path, device="cpu"):
    repro = load_repro(path)
    with Session(Options(device=device, backend="venv"), Progress()) as session:
        return measured_run(Runner.on(session, repro, session.releases[0]))


@pytest.mark.parametrize(("alone", "expected"), [(2, 2), (1, None), (0.5, None)])
def test_a_change_on_a_busy_machine_must_show_on_one_thread_too(alone, expected):
    def runs(seconds, is_crowded):
        notes = [{"seconds": value, "is_crowded": is_crowded} for value in (1, seconds)]
        return {side: [replace(PASS, watched=(note,))] * 5 for side, note in enumerate(notes)}

    found = Measurement(runs(9, True), Measurement(runs(alone, False))).compare(Gauge("time"))
    assert found.ratio == (expected and pytest.approx(expected))
    assert ("on one thread" if expected else "cannot tell") in str(found)
    assert Measurement(runs(9, False)).compare(Gauge("time")).ratio == pytest.approx(9)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("numpy.value", "other"),
        ("torch.value", "package"),
        ("numpy.value + torch.value", "unseparated"),
    ],
)
@pytest.mark.slow
def test_torch_is_not_blamed_for_numpy(cli, index, script, source, cause):
    for number in (1, 2):
        for name in ("numpy", "torch"):
            index.add(name, f"{number}.0.0", f"202{number}-01-01", code=f"value = {number}")
    path = script(f"import numpy, torch\nprint(numpy.__version__, {source})")
    found = cli.json("bisect", path, "--track=output")
    assert found["changes"][0]["blame"]["cause"] == cause
    assert ("numpy" in found["summary"]) is (cause != "package")
    if cause == "other":
        summary = cli.json("compare", path, "1.0.0", "2.0.0")["summary"]
        assert "differ in output (the cause is not torch, but the change in numpy)" in summary


@pytest.mark.parametrize("name", ["notes.png", "notes.svg", "notes.pdf"])
@pytest.mark.slow
def test_a_plot_replaces_only_a_picture_of_its_kind(cli, losses, script, name):
    command = ("bisect", script(PRINTS), "--track=output", "--device=cpu", "--from=1.1")
    notes = script("my notes, with an <svg> in them", name)
    assert "is not replaced" in cli(*command, "--plot", name, code=2).stderr
    assert notes.read_text().startswith("my notes")
    notes.unlink()
    for _ in range(2):
        cli(*command, "--plot", name)


@pytest.mark.slow
def test_a_printed_figure_stands_for_ours_and_releases_take_turns(cli, index, script):
    index.add("torch", "1.0.0", code="cost = '0.00'")
    index.add("torch", "1.1.0", code="cost = '2.50'")
    timer = script("import torch\nprint('warm-up took 9 s, then took', torch.cost)")
    done = cli("bisect", timer, "--track=time", r"--number=then took (\S+)", "--device=cpu")
    assert "The printed figure rose to 500\N{MULTIPLICATION SIGN} in 1.1.0." in done.stdout
    assert "2.5 " + "█" * 30 in done.stdout
    assert "".join(re.findall(r"torch 1\.(\d).*: running", done.stderr)) == "01" + "0110011001"


@pytest.mark.usefixtures("ada")
def test_on_a_gpu_time_is_synchronised_and_memory_is_the_allocators(index, script):
    build = cuda_build("12.1")
    build["code"] += """
import time
if sys.argv[0].endswith("bug.py"):
    time.sleep(0.6)  # as slow to import as a real one
    cuda.synchronize = lambda: time.sleep(0.1)
    cuda._lazy_init = lambda: time.sleep(0.6)
peaks = [4 * 10**9]
cuda.max_memory_allocated = lambda: peaks[-1]
cuda.reset_peak_memory_stats = lambda: peaks.append(1)
"""
    index.add("torch", "2.1.0", **build)
    source = (
        "import torch\ntorch.cuda._lazy_init()\ntorch.ones(1)\ntorch.cuda.reset_peak_memory_stats()"
    )
    run = measured(script(source), "cuda")
    assert Gauge("memory").name([run]) == "GPU memory"
    assert Gauge("memory").read(run).value == 4 * 10**9
    assert 0.1 <= Gauge("time").read(run).value <= run.seconds - 1.2


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--number=(1)", "need --track"),
        ("--track=time --number=1", "0 groups"),
        ("--track=time --number=(", "not a regular expression"),
        ("--track=time --tolerance=0", "no two runs"),
        ("--track=output --tolerance=nan", "Give a fraction"),
        ("--track=output --expect=x", "--expect does not go with --track"),
        ("--track=output --plot=x.txt", ".png, .svg or .pdf"),
        ("--track=output --plot=absent/x.png", "a folder that exists"),
        ("--track=output --releases=1.1.0", "only 1.1.0 was chosen"),
    ],
)
def test_bad_input_is_refused_before_any_install(cli, releases, script, flags, expected):
    assert expected in cli("bisect", script(), "--device=cpu", *flags.split(), code=2).stderr
    assert not releases.downloads()
