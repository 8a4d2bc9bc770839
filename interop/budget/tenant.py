"""A container's work, in rounds that each check and touch all of its memory.

tenant.py USED_MB ROUNDS BUSY_MS PAUSE_MS [SURGE_FILE FULL_MB]

A round spends at least BUSY_MS of CPU time, prints the CPU seconds so far, and pauses. Once
SURGE_FILE exists, each round adds 1 MB up to FULL_MB, and only rounds at that size count.
Any system call that fails ends it with 1.
"""

import mmap
import os
import sys
import time

MB = 1 << 20
PAGES_PER_BLOCK = MB // mmap.PAGESIZE
SPILL = bytes(16 << 10)
PATIENCE_SECONDS = 900


class Memory:
    def __init__(self) -> None:
        with open("/proc/self/statm") as statm:
            resident, shared = map(int, statm.read().split()[1:3])
        self.interpreter_mb = -((shared - resident) // PAGES_PER_BLOCK)
        self.blocks: list[mmap.mmap] = []
        self.stamp = bytes(PAGES_PER_BLOCK)

    def size_mb(self) -> int:
        return self.interpreter_mb + len(self.blocks)

    def grow_to(self, size_mb: int) -> None:
        while self.size_mb() < size_mb:
            block = mmap.mmap(-1, MB, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
            block[:: mmap.PAGESIZE] = self.stamp
            self.blocks.append(block)

    def touch(self) -> None:
        stamp = bytes([(self.stamp[0] + 1) % 256]) * PAGES_PER_BLOCK
        for block in self.blocks:
            if block[:: mmap.PAGESIZE] != self.stamp:
                sys.exit("the memory has changed")
            block[:: mmap.PAGESIZE] = stamp
        self.stamp = stamp


def main() -> None:
    used_mb, rounds, busy_ms, pause_ms = map(int, sys.argv[1:5])
    surge_file, full_mb = (sys.argv[5], int(sys.argv[6])) if sys.argv[5:] else ("", used_mb)
    deadline = time.monotonic() + PATIENCE_SECONDS
    memory = Memory()
    memory.grow_to(used_mb)
    with open("spill", "wb", buffering=0) as spill:
        while rounds > 0:
            if time.monotonic() > deadline:
                sys.exit("the surge never came")
            busy_until = time.process_time() + busy_ms / 1000
            if os.path.exists(surge_file):
                memory.grow_to(min(memory.size_mb() + 1, full_mb))
            memory.touch()
            spill.write(SPILL)
            while time.process_time() < busy_until:
                sum(range(1000))
            print(time.process_time(), flush=True)
            time.sleep(pause_ms / 1000)
            rounds -= memory.size_mb() >= full_mb


main()
