"""Keeping a program's output under `trace` and in the API leaves that output as it was."""

import contextlib
import os
import subprocess
import sys
import time

import pytest

import detlint
from tests.runtime.helpers import DETLINT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="descriptors are not copied there")

MIXED = """
    import ctypes, os, random, sys
    random.Random(0).random()
    print(sys.stdout.isatty(), os.isatty(2), os.isatty(1) and os.get_terminal_size(1))
    os.write(2, b"to the descriptor\\n")
    os.system("echo from a shell")
    ctypes.CDLL(None).printf(b"native %s\\n", os.environ.get("SCORE", "1").encode())
    print("last", file=sys.stderr)
    sys.exit(int(os.environ.get("STATUS", 0)))
"""


def output_of(project, command, place):
    """The status, and what both streams leave in one file, pipe or terminal."""
    import termios

    if place == "file":
        writer = os.open(project.folder / "out", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        reader = os.open(project.folder / "out", os.O_RDONLY)
    else:
        reader, writer = os.pipe() if place == "pipe" else os.openpty()
    if place == "terminal" and hasattr(termios, "tcsetwinsize"):
        termios.tcsetwinsize(writer, (31, 97))
    env = {**project.environment(), "STATUS": "3"}
    status = subprocess.call(command, cwd=project.folder, env=env, stdout=writer, stderr=writer)
    os.close(writer)
    blocks = []
    with contextlib.suppress(OSError):  # a terminal ends with an error
        while block := os.read(reader, 4096):
            blocks.append(block)
    os.close(reader)
    return status, b"".join(blocks)


@pytest.mark.e2e
@pytest.mark.parametrize("place", ["file", "pipe", "terminal"])
def test_the_output_is_unchanged_and_kept(project, place):
    project.write(MIXED)
    status, plain = output_of(project, [sys.executable, "train.py"], place)
    traced_status, traced = output_of(project, [*DETLINT, "trace", "-o", "t", "train.py"], place)
    assert status == traced_status == 3
    assert b"native 1" in plain and traced.startswith(plain)  # the summary follows
    (log,) = project.folder.glob("t/*/output.log")
    assert log.read_bytes() == plain.replace(b"\r\n", b"\n")


@pytest.mark.e2e
def test_a_child_that_outlives_the_program_is_not_waited_for_and_still_prints(project):
    project.write("""
        import subprocess
        subprocess.Popen("while [ ! -e go ]; do sleep 0.05; done; echo late", shell=True)
    """)
    command = [*DETLINT, "trace", "-o", "t", "train.py"]
    with subprocess.Popen(command, cwd=project.folder, stdout=subprocess.PIPE) as process:
        try:
            assert process.wait(60) == 0
        finally:
            (project.folder / "go").touch()
        assert process.stdout.read() == b"late\n"


@pytest.mark.e2e
def test_a_reader_that_leaves_breaks_the_programs_pipe(project):
    project.write("""
        import os
        try:
            while True:
                os.write(1, b"more\\n")
        except BrokenPipeError:
            os._exit(7)
    """)
    command = [*DETLINT, "trace", "-o", "t", "train.py"]
    with subprocess.Popen(command, cwd=project.folder, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"more\n"
        process.stdout.close()
        assert process.wait(60) == 7


def test_diff_compares_what_two_traced_runs_printed(project):
    project.write(MIXED)
    for name, score in (("a", "1"), ("b", "1"), ("c", "2")):
        project.trace(to=name, env={"SCORE": score})
    assert project.json("diff", "a", "b")["verdict"] == "identical"
    assert "    run 2   native 2" in project.json("diff", "a", "c")["unobserved"]


@pytest.mark.parametrize("show", [print, lambda text: os.write(1, f"{text}\n".encode())])
def test_blocks_compare_what_they_print(tmp_path, capfd, monkeypatch, show):
    import random

    monkeypatch.chdir(tmp_path)
    for name, score in (("a", 1), ("b", 1), ("c", 2)):
        with detlint.trace(name):
            random.Random(0).random()
            start = time.perf_counter()
            time.sleep(0.002)
            show(f"score {score}")
            print(time.perf_counter() - start)
    assert capfd.readouterr().out.count("score") == 3
    assert "write" not in vars(sys.stdout) and type(time.perf_counter) is type(len)
    assert detlint.diff("a", "b").verdict == "identical"
    assert detlint.diff("a", "b", strict=True).verdict == "inconclusive"
    assert "run 2   score 2" in str(detlint.diff("a", "c"))
    assert detlint.diff("a", "c", ignore_output="score").verdict == "identical"


def test_clocks_and_streams_look_as_they_do_untraced(project):
    project.write("""
        import copy, datetime, pickle, sys, time
        class Meter:
            clock = time.perf_counter
        class Stamp(datetime.datetime):
            pass
        print(type(Meter().clock()), type(time.time_ns()), type(Stamp.now(datetime.timezone.utc)))
        print(pickle.loads(pickle.dumps(time.time)) is time.time is copy.deepcopy(time.time))
        print(type(pickle.loads(pickle.dumps(datetime.datetime.now))()), type(sys.stdout))
        print(sys.stdout.write("four"))
        for call in (lambda: time.time(1), lambda: sys.stdout.write(b"")):
            try:
                call()
            except TypeError as error:
                print(error, error.__traceback__.tb_next.tb_next)
    """)
    plain = project.python("train.py")
    assert plain.returncode == 0 and project.trace().stdout == plain.stdout
