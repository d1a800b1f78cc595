"""The `[vary]` table of a network file, which only `fuzz` reads."""

from collections.abc import Iterable
from typing import Any

VARY = "vary"


def flattened(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """By `--set`'s keys, whether the file quotes them or nests them."""
    entries: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            entries |= flattened(value, f"{prefix}{key}.")
        else:
            entries[prefix + key] = value
    return entries


def narrowed(whole: dict[str, Any], cut: dict[str, Any], settings: Iterable[str]) -> dict[str, Any]:
    """`cut`, varying neither a key that `--set` fixes nor a layer that only `whole` has."""
    if not isinstance(cut.get(VARY), dict):
        return cut
    fixed = {setting.partition("=")[0].strip() for setting in settings}
    gone = []
    if cut is not whole:
        later = whole["layer"][len(cut["layer"]) :]
        gone = [table.get("name") for table in later if isinstance(table, dict)]
    kept = {
        key: value
        for key, value in flattened(cut[VARY]).items()
        if key not in fixed and key.partition(".")[0] not in gone
    }
    return cut | {VARY: kept}
