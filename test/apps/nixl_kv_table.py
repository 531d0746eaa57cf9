"""Sets the results of nixl_kv.py against its targets."""

from __future__ import annotations

from nixl_kv_cases import Case
from nixl_kv_run import Slowdown, Timing

IPCX, BUILTIN, BUILTIN_DEFAULTS = "ipcx", "built-in", "built-in, get auto"
NIXL_FLOOR, UCP_FLOOR = "floor: NIXL", "floor: NIXL + UCP"
TARGET_THREADS = 4

# By case, operation and contender.
Results = dict[tuple[str, str], dict[str, Timing | Slowdown]]


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}"


def judge_slowdown(ipcx: Slowdown, builtin: Slowdown) -> str:
    if ipcx.punctual and ipcx.share <= builtin.share:
        return "met"
    if not (ipcx.punctual and builtin.punctual):
        return "unequal rates"
    return "within noise" if ipcx.share - builtin.share <= ipcx.noise else "MISSED"


def make_row(case: Case, operation: str, results: Results, judged: bool) -> dict[str, str]:
    found = results[case.name, operation]
    row = {"case": case.name, "op": operation.lower()}
    ipcx, builtin = found[IPCX], found.get(BUILTIN)
    if isinstance(ipcx, Slowdown):
        row["ipcx"] = f"{ipcx.share:+.2%}"
        if isinstance(builtin, Slowdown):
            row["built-in"] = f"{builtin.share:+.2%}"
            if judged:
                row |= {"target": "no more", "verdict": judge_slowdown(ipcx, builtin)}
        return row

    medians = {name: value.median for name, value in found.items() if isinstance(value, Timing)}
    row |= {"ipcx": milliseconds(ipcx.median), "first": milliseconds(ipcx.first)}
    if isinstance(builtin, Timing):
        row |= {"built-in": milliseconds(builtin.median), "its first": milliseconds(builtin.first)}
    if BUILTIN_DEFAULTS in medians:
        row["get auto"] = milliseconds(medians[BUILTIN_DEFAULTS])
    reference = results[case.relative_to, operation][IPCX] if case.relative_to else builtin
    if isinstance(reference, Timing):
        gain = reference.median / ipcx.median
        row["gain"] = f"{gain:.2f}x"
        if judged and case.target:
            row["target"] = f"{case.target:g}x"
            row["verdict"] = "met" if gain >= case.target else "MISSED"
    if NIXL_FLOOR in medians and UCP_FLOOR in medians:
        row["NIXL"] = milliseconds(medians[NIXL_FLOOR])
        row["+UCP"] = milliseconds(medians[UCP_FLOOR] - medians[NIXL_FLOOR])
        row["+ipcx"] = milliseconds(ipcx.median - medians[UCP_FLOOR])
        if BUILTIN in medians:
            row["ceiling"] = f"{medians[BUILTIN] / medians[UCP_FLOOR]:.1f}x"
    return row


def print_table(threads: int, cases: list[Case], results: Results) -> None:
    rows = [
        make_row(case, operation, results, threads == TARGET_THREADS)
        for case in cases
        for operation in ("READ", "WRITE")
        if IPCX in results.get((case.name, operation), {})
    ]
    if not rows:
        return
    columns = ["case", "op", "ipcx", "first", "built-in", "its first", "get auto", "gain"]
    columns += ["target", "verdict", "NIXL", "+UCP", "+ipcx", "ceiling"]
    heading = {column: column for column in columns if any(column in row for row in rows)}
    rows.insert(0, heading)
    widths = {column: max(len(row.get(column, "")) for row in rows) for column in heading}
    print(f"\nnum_threads={threads}, milliseconds for a request")
    for row in rows:
        cells = (row.get(column, "").rjust(width) for column, width in widths.items())
        print("  ".join(cells).rstrip())
    for case in cases:
        if case.relative_to:
            print(f"The gain of {case.name} is its share of ipcx's rate in {case.relative_to}.")
    print()
