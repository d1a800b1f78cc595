"""Running the user's command: what passes, what fails, and what is left behind."""

import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fuzz_helpers import NETWORK, RIGHT, WRONG, design, fuzz, network

import refmodel
from refmodel.cli import fuzz as fuzz_command
from refmodel.cli import gen_vectors as gen_vectors_command
from refmodel.fuzzing import simulator

FILTERS = "conv1.filters=1..4"
LINE = f"fuzz --net net.toml --vary {FILTERS} --runs 4 --stimulus random --cases 1 --out out"
FOREVER = "exec sleep 1000"
HANG = f'touch "$REFMODEL_WORK/hangs"; {FOREVER}'
GOLDEN = '"$REFMODEL_SET/conv1.output.hex"'


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_a_right_design_passes_and_leaves_only_the_summary(cli, tmp_path):
    network(tmp_path)
    result = json.loads(cli(LINE, "--json", "--run", f"cd / && {RIGHT}").stdout)
    assert (result["runs"], result["failed"], result["smallest"]) == (4, 0, None)
    assert result["compared"] == (1 + 2 + 3 + 4) * 36
    assert names("out") == ["fuzz.json"]
    assert json.loads(Path("out/fuzz.json").read_text()).items() >= result.items()


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        (WRONG, "mismatch"),
        (f"{WRONG}; exit 2", "mismatch"),
        (f"{RIGHT}; exit 3", "crash"),
        (f"{RIGHT}; kill -9 $$", "crash"),
        ("./no-such-script", "crash"),
        ("true", "no dump"),
        ('mkdir "$REFMODEL_DUMP"', "no dump"),
        (': > "$REFMODEL_DUMP"', "length"),
        (f'sed 36d {GOLDEN} > "$REFMODEL_DUMP"', "length"),
        (f'cat {GOLDEN} {GOLDEN} > "$REFMODEL_DUMP"', "length"),
        (f'{RIGHT}; touch -t 200001010000 "$REFMODEL_DUMP"', "stale dump"),
        ('echo License checkout failed > "$REFMODEL_DUMP"', "unreadable"),
        (f'ln -s {GOLDEN} "$REFMODEL_DUMP"', "unreadable"),
        (f'{WRONG}; cp "$REFMODEL_DUMP" {GOLDEN}', "unreadable"),
    ],
)
def test_anything_but_a_fresh_right_dump_fails(tmp_path, command, kind):
    result = fuzz(tmp_path, FILTERS, command, runs=1, shrink_runs=0)
    assert (bool(result), result.failed, result.smallest.outcome.kind) == (False, 1, kind)


@pytest.mark.parametrize("format", ["bin", "dec", "coe", "ihex", "npy", "raw", "c"])
def test_the_dump_is_in_the_format_of_the_set(tmp_path, format):
    command = 'cp "$REFMODEL_SET/conv1.output.${REFMODEL_DUMP##*.}" "$REFMODEL_DUMP"'
    assert fuzz(tmp_path, FILTERS, command, runs=1, format=format)


def test_no_earlier_dump_can_pass(tmp_path):
    assert fuzz(tmp_path, FILTERS, RIGHT, runs=2, keep=True)
    assert fuzz(tmp_path, FILTERS, "true", runs=2, shrink_runs=0).failed == 2
    cached = f'cd {tmp_path}; [ -f old ] || cp {GOLDEN} old; cp old "$REFMODEL_DUMP"'
    assert fuzz(tmp_path, "conv1.filters=2", cached, runs=3, jobs=1).failed == 2


@pytest.fixture
def limits_reached(monkeypatch):
    """Time runs out when the command says so, with HANG. This has the limit of each such run."""
    reached = {}

    class Clockless(simulator.Simulation):
        def __init__(self, command, names, log, limit):
            super().__init__(command, names, log, limit)
            self._over.wait = self.wait

        def wait(self, limit):
            while not self._over.is_set():
                if (self._log.parent / "work/hangs").exists():
                    reached[self._log.parent.name] = limit
                    return
                time.sleep(0.002)

    monkeypatch.setattr("refmodel.fuzzing.runner.Simulation", Clockless)
    monkeypatch.setattr(simulator, "_GRACE_SECONDS", 0.05)
    return reached


def test_a_run_past_its_time_limit_is_a_hang(tmp_path):
    result = fuzz(tmp_path, FILTERS, f"{RIGHT}; {FOREVER}", runs=1, timeout=0.01, shrink_runs=0)
    assert [each.kind for each in result.layers] == ["hang"]


def test_a_hang_fails_and_all_of_its_processes_end(tmp_path, limits_reached):
    note = f"echo $$ >> {tmp_path}/pids"
    in_own_group = f"timeout 1000 sh -c '{note}; {HANG}'"
    stubborn = f"trap '' TERM; {note}; {in_own_group} & {FOREVER}"
    command = design("F == 1", f"{RIGHT}; sh -c {shlex.quote(stubborn)}; true")
    result = fuzz(tmp_path, "conv1.filters=1|2", command, runs=2)
    assert [each.kind for each in result.layers] == ["hang", "pass"]
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) == 4
    assert not any(map(is_running, pids))


def test_shrinking_a_hang_does_not_wait_out_the_limit_each_time(tmp_path, limits_reached):
    command, limit = design("F > 37", HANG), 100_000
    result = fuzz(tmp_path, "conv1.filters=1..40", command, timeout=limit, fail_fast=True, jobs=1)
    assert (result.smallest.settings, result.smallest.repeats) == (["conv1.filters=38"], True)
    assert limits_reached["smallest"] == limit
    assert max(own for name, own in limits_reached.items() if "shrink" in name) < limit


def test_runs_overlap(tmp_path):
    meet = f'touch {tmp_path}/here.$$; until [ "$(ls {tmp_path}/here.* | wc -l)" -ge 3 ]'
    assert fuzz(
        tmp_path, FILTERS, f"{meet}; do sleep 0.02; done; {RIGHT}", runs=3, jobs=3, timeout=120
    )


def test_a_failure_that_does_not_repeat_is_still_one(tmp_path):
    once = f"if mkdir {tmp_path}/once; then {WRONG}; else {RIGHT}; fi"
    result = fuzz(tmp_path, FILTERS, once, runs=2, jobs=1)
    assert (result.failed, result.smallest.repeats) == (1, False)
    assert not refmodel.compare_dump(result.smallest.set, result.smallest.outcome.dump)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_killed_run_leaves_no_simulator_and_no_result(cli, tmp_path, number):
    network(tmp_path)
    cli(LINE, "--junit", "r.xml", "--run", RIGHT)
    command = [sys.executable, "-m", "refmodel", *LINE.split(), "--junit", "r.xml", "--jobs", "1"]
    process = subprocess.Popen(
        [*command, "--run", f"echo $$ > new; mv new pid; {FOREVER}"],
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # nohup ignores it
    )
    while process.poll() is None and not Path("pid").exists():
        time.sleep(0.05)
    assert "another run is writing" in cli(LINE, status=2).stderr
    process.send_signal(number)
    assert process.wait() == 128 + signal.SIGTERM
    assert not is_running(Path("pid").read_text().strip())
    assert names("out") == []
    assert not Path("r.xml").exists()


@pytest.mark.parametrize("mistake", ["--runs 0", "--net missing.toml", "--format hax"])
def test_a_refused_run_withdraws_the_verdict_and_keeps_the_sets(cli, tmp_path, mistake):
    network(tmp_path)
    cli(LINE, "--keep", "--run", RIGHT)
    cli(f"{LINE} {mistake}", status=2)
    assert names("out") == [f"run-000{n}" for n in (1, 2, 3, 4)]


def test_only_our_own_files_are_removed(cli, tmp_path):
    network(tmp_path)
    cli(LINE, "--run", f'touch "$REFMODEL_WORK/a.vcd"; {design("F > 2")}', status=1)
    assert Path("out/smallest/work/a.vcd").exists()
    cli("gen-vectors --net net.toml --stimulus random --out out/mine")
    for name in ("out/notes.txt", "out/smallest/notes.txt"):
        Path(name).write_text("mine")
    assert "reads from" in cli(f"{LINE} --net out/smallest --force", status=2).stderr
    with Path("out/smallest/network.toml").open("a") as stream:
        stream.write("# edited")
    assert "has been edited" in cli(LINE, "--run", RIGHT, status=2).stderr
    cli(LINE, "--force", "--run", RIGHT)
    assert names("out") == ["fuzz.json", "mine", "notes.txt", "smallest"]
    assert names("out/smallest") == ["notes.txt"]
    cli("verify out/mine")


@pytest.mark.parametrize("name", ["fuzz.json", "run-0002/manifest.json", "smallest/run.log"])
def test_a_file_in_the_way_needs_force(cli, tmp_path, name):
    network(tmp_path)
    path = Path("out", name)
    path.parent.mkdir(parents=True)
    path.write_text("{}")
    assert "--force" in cli(LINE, "--run", WRONG, status=2).stderr
    assert path.read_text() == "{}"
    cli(LINE, "--force", "--run", WRONG, status=1)


def test_the_report_and_the_junit_file(cli, tmp_path):
    network(tmp_path)
    printed = cli(LINE, "--junit", "r.xml", "--run", design("F > 2", "echo oops; exit 7"), status=1)
    for text in (
        "It fails from filters 3 on.",
        "status 7",
        "  oops",
        "FAIL: 2 of 4 runs (crash: 2",
    ):
        assert text in printed.stdout
    suite = ElementTree.parse("r.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("5", "3")
    assert "None was simulated" in cli(LINE, "--junit", "r.xml").stdout
    assert ElementTree.parse("r.xml").find("testsuite").get("skipped") == "4"


def test_a_second_output_is_not_left_unchecked(tmp_path):
    two = (
        NETWORK + '[[layer]]\nname = "b"\nop = "pool"\nmode = "max"\nkernel = 1\ninputs = ["input"]'
    )
    with pytest.raises(refmodel.InputError, match="outputs conv1, b"):
        fuzz(tmp_path, FILTERS, RIGHT, text=two)
    assert fuzz(tmp_path, FILTERS, RIGHT, text=two, layer="conv1", runs=1)


def test_it_takes_the_options_of_gen_vectors():
    ours, theirs = ({p.name for p in m.command.params} for m in (fuzz_command, gen_vectors_command))
    assert theirs - ours <= {"each_layer"}
