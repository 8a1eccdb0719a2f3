"""Compiling on several cores must only save time."""

import os
import re
import subprocess
import sys

START = """if True:
    import logging, os, sys
    logging.basicConfig()
    logging.getLogger("feedline").setLevel("DEBUG")
    from feedline.jit.background_compile import compiling_side_by_side
    from feedline.storage.keyed_table import fetch, keep
    def has_children():
        try:
            return bool(os.waitpid(-1, os.WNOHANG))
        except ChildProcessError:
            return False
"""


def run(program, cache):
    """What the program prints, and the kernels that its own process compiles."""
    environment = os.environ | {"FEEDLINE_CACHE": str(cache)}
    command = [sys.executable, "-c", START + program]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), re.findall(r"compiling (\w+)$", done.stderr, re.MULTILINE)


def test_another_process_passes_over_a_claimed_kernel_and_compiles_the_next(tmp_path):
    program = """
    with compiling_side_by_side([fetch, keep], cores=2), fetch.stored().building():
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        print(fetch.is_missing(), keep.is_missing())
    print(bool(fetch.address and keep.address), has_children())
    """
    assert run(program, tmp_path) == (["True", "False", "True", "False"], ["fetch"])


def test_what_other_processes_cannot_compile_is_compiled_here(tmp_path):
    program = """
    for sys.executable, entries in (("absent", [fetch, fetch]), ("false", [keep, keep])):
        with compiling_side_by_side(entries, cores=2):
            pass
    print(fetch.is_missing(), keep.is_missing())
    """
    assert run(program, tmp_path) == (["False", "False"], ["fetch", "keep"])


def test_an_error_ends_the_other_processes(tmp_path):
    program = """
    try:
        with compiling_side_by_side([fetch, keep], cores=2):
            print(has_children())
            raise KeyboardInterrupt
    except KeyboardInterrupt:
        print(has_children())
    """
    assert run(program, tmp_path) == (["True", "False"], [])


def test_without_a_cache_nothing_is_compiled_ahead():
    program = """
    with compiling_side_by_side([fetch, keep], cores=2):
        print(has_children())
    """
    assert run(program, "off") == (["False"], [])


def test_only_one_of_those_that_start_together_gets_help(tmp_path):
    program = """
    with compiling_side_by_side([fetch, keep], cores=1):
        if (child := os.fork()) == 0:
            with compiling_side_by_side([fetch, keep], cores=2):
                print(has_children(), flush=True)
                os._exit(0)
        os.waitpid(child, 0)
    """
    assert run(program, tmp_path) == (["False"], ["fetch", "keep"])


def test_a_frozen_program_does_not_start_itself_again(tmp_path):
    program = """
    sys.frozen = True
    with compiling_side_by_side([fetch, keep], cores=2):
        print(has_children())
    """
    assert run(program, tmp_path) == (["False"], ["fetch", "keep"])


def test_on_a_full_disk_each_kernel_is_compiled_once(tmp_path):
    program = """
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    for _ in range(2):
        with compiling_side_by_side([fetch, keep], cores=1):
            pass
    print(bool(fetch.address and keep.address), fetch.stored().path.exists())
    """
    assert run(program, tmp_path) == (["True", "False"], ["fetch", "keep"])


def test_with_a_read_only_cache_nothing_is_compiled_ahead(tmp_path):
    (tmp_path / "kernels").mkdir(mode=0o500)
    program = """
    if os.getuid() == 0:  # Root may write anywhere, but `os.access` asks about the real user.
        os.setreuid(65534, 0)
    with compiling_side_by_side([fetch, keep], cores=2):
        print(has_children())
    """
    assert run(program, tmp_path) == (["False"], [])
