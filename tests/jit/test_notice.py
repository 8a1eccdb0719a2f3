import os
import subprocess
import sys

CHECKSUM = "from feedline.jit.crc import _checksum; _checksum.address"
SEAL = "from feedline.storage.pages import seal; seal.address"
USERS_OWN = "from feedline.jit.kernel import entry; entry(lambda x: x + 1).address"


def notices(cache, *programs):
    """The lines that the programs print when they run side by side."""
    environment = os.environ | {"FEEDLINE_CACHE": str(cache)}
    processes = [
        subprocess.Popen([sys.executable, "-c", code], env=environment, stderr=subprocess.PIPE)
        for code in programs
    ]
    printed = b"".join(process.communicate()[1] for process in processes).decode()
    assert not any(process.returncode for process in processes), printed
    return printed.splitlines()


def test_processes_that_share_a_cache_give_one_notice(tmp_path):
    (line,) = notices(tmp_path, CHECKSUM, SEAL)
    assert f"compiling kernels into {tmp_path}" in line


def test_without_a_cache_the_notice_says_so_once():
    (line,) = notices("off", f"{CHECKSUM}; {SEAL}")
    assert "Every start" in line and "FEEDLINE_CACHE" in line


def test_a_users_kernel_is_not_blamed_on_the_cache(tmp_path):
    assert not notices(tmp_path, USERS_OWN)
