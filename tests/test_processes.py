import asyncio
import subprocess
import sys
from pathlib import Path

from medcta.processes import child
from tests.support.runs import wait_until

# A program that ignores SIGTERM, and prints the id of a child of its own.
STUBBORN = ("sh", "-c", "trap '' TERM; sleep 60 & echo $!; wait")


def gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def test_a_program_and_its_children_end_with_the_block():
    async def run():
        async with child(*STUBBORN, grace=0.1, stdout=subprocess.PIPE) as process:
            return process.pid, int(await process.stdout.readline())

    pids = asyncio.run(run())
    wait_until(lambda: all(map(gone, pids)), 10)


def test_they_end_when_we_are_killed():
    code = f"""
import asyncio
from medcta.processes import child
async def run():
    async with child(*{STUBBORN}, grace=0.1):
        print("inside", flush=True)
        await asyncio.sleep(60)
asyncio.run(run())
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as owner:
        pid = min(owner.stdout.readline(), owner.stdout.readline()).strip()
        assert not gone(pid)
        owner.kill()
    wait_until(lambda: gone(pid), 10)
