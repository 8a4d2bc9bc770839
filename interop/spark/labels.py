"""Reaches executors through `--py-files`, and reads what reaches them through `--archives`."""

from functools import cache
from pathlib import Path


@cache
def words() -> list[str]:
    return Path("words/list.txt").read_text().split()


def label(number: int) -> str:
    return words()[number % len(words())]
