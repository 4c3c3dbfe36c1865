"""Plants faults in the outputs of the built-in suites, and counts how many each rule finds.

python -m tests.benchmarks.planted_faults [STORE]    # a store that is kept saves the floors
"""

import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from samebits import Check
from samebits_daemon.judge.rounding.rule import by_largest, score
from samebits_daemon.judge.rounding.scores import Rating
from samebits_daemon.tensors.blob_store import digest_of
from samebits_daemon.tensors.results import pack_result, unpack_result
from tests.sweeping import reopened, sweep

SUITES = ("quick", "stress", "torch_faults")
DTYPES = ("float32", "bfloat16", "float16")
RULES = ("samebits", "largest element", "assert_close")
TRIES = 4  # of each fault in each result
EXPONENT_BITS = {"float32": range(23, 31), "bfloat16": range(7, 15), "float16": range(10, 15)}


def tail_dropped(values, random):
    """The smallest 1 to 10% of the nonzero values become zero."""
    sizes = np.abs(values.astype(np.float64))
    if len(nonzero := sizes[sizes > 0]) >= 100:
        values[sizes <= np.quantile(nonzero, random.uniform(0.01, 0.1))] = 0


def row_wrong(values, random):
    """One row becomes noise of its own size."""
    if values.ndim > 1:
        rows = values.reshape(-1, values.shape[-1])
        row = rows[random.integers(len(rows))]
        size = np.nan_to_num(np.abs(row.astype(np.float64)), posinf=0).mean()
        row[:] = random.normal(size=len(row)) * size


def bias(values, random):
    """Every element is 2 to 3% too large, or too small."""
    values[...] = values.astype(np.float64) * (
        1 + random.choice([-1, 1]) * random.uniform(0.02, 0.03)
    )


def exponent_flipped(values, random):
    bits = values.reshape(-1).view(f"u{values.itemsize}")
    bits[random.integers(len(bits))] ^= 1 << int(random.choice(EXPONENT_BITS[values.dtype.name]))


def two_swapped(values, random):
    if len(flat := values.reshape(-1)) > 1:
        pair = random.choice(len(flat), 2, replace=False)
        flat[pair] = flat[pair[::-1]]


FAULTS = (tail_dropped, row_wrong, bias, exponent_flipped, two_swapped)


def stands_out(faulty, honest, exact):
    """Whether its error is over four times the honest kernel's, where it changed the result."""
    faulty, honest, exact = (each.astype(np.float64).ravel() for each in (faulty, honest, exact))
    at = (faulty != honest) & np.isfinite(honest) & np.isfinite(exact)
    ours, theirs = (
        np.nan_to_num(np.abs(x[at] - exact[at]), nan=np.inf).sum() for x in (faulty, honest)
    )
    return ours > 4 * theirs


def fails_assert_close(values, exact):
    dtype = getattr(torch, values.dtype.name)
    ours, theirs = (torch.tensor(x.astype(np.float64)).to(dtype) for x in (values, exact))
    try:
        torch.testing.assert_close(ours, theirs, equal_nan=True)
    except AssertionError:
        return True
    return False


def verdicts(inquiry, references, evidence, digest):
    """Whether the first two rules call this result a fault."""

    def rule(own):
        differences = own.context.distance(digest, own.reference.digest)
        largest = max(by_largest(own, each).rating for each in differences)
        return score(own, digest, own.reference.digest).rating, largest

    return [each is Rating.BEYOND for each in inquiry.settle(references, [evidence], rule)[0]]


def measure(inquiry):
    tensors, references = inquiry.store.tensors, inquiry.references()
    counts, missed = defaultdict(Counter), Counter()
    for number, (case, observations) in enumerate(
        inquiry.store.evidence.observations_by_case(inquiry.sweep.id)
    ):
        for observed in observations:
            if observed.error_units is None or case.dtype not in DTYPES:
                continue
            random = np.random.default_rng([number, observed.check is Check.FORWARD])
            reference = references.for_all([(case, observed.check)])[case.id, observed.check]
            judged = partial(
                verdicts, inquiry, references, inquiry.evidence(case, observed.check, reference)
            )
            digest = observed.runs.comparable[0]
            result, exact = (unpack_result(tensors.get(d)) for d in (digest, reference.digest))
            names = [name for name, output in result.items() if output.dtype == case.dtype]
            if judged(digest)[0] or not names:  # it is truly inaccurate already
                continue
            alarm = any(fails_assert_close(result[n].values(), exact[n].values()) for n in names)
            counts["honest", case.dtype].update({"all": 1, "assert_close": alarm})
            for fault in FAULTS * TRIES:
                output = result[name := random.choice(names)]
                values = output.values().reshape(output.shape).copy()
                fault(values, random)
                if not stands_out(values, output.values(), exact[name].values()):
                    continue
                parts = pack_result(result | {name: replace(output, data=values.tobytes())})
                is_new = digest_of(parts) not in tensors
                planted = tensors.put(*parts)
                found = [*judged(planted), fails_assert_close(values.ravel(), exact[name].values())]
                tensors.remove([planted] * is_new)
                counts[fault.__name__, case.dtype].update(
                    {"all": 1} | dict(zip(RULES, found, strict=True))
                )
                missed[
                    f"{case.workload} {observed.check} {case.dtype} {fault.__name__}"
                ] += not found[0]
    return counts, +missed


def main(kept_store=None):
    with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
        home = Path(kept_store or scratch)
        options = {"configs": ("deterministic",), "processes": 1, "repeats": 1}
        swept = sweep(home, *SUITES, checks=("forward", "backward"), **options)
        with reopened(home, swept) as inquiry:
            counts, missed = measure(inquiry)
    print(f"| Fault | dtype | Planted | {' | '.join(RULES)} |")
    for name in (*(fault.__name__ for fault in FAULTS), "honest"):
        for dtype in DTYPES:
            count = counts[name, dtype]
            shares = " | ".join(f"{count[rule] / count['all']:.1%}" for rule in RULES)
            print(f"| {name.replace('_', ' ')} | {dtype} | {count['all']:,} | {shares} |")
    total = sum((count for (name, _), count in counts.items() if name != "honest"), Counter())
    shares = " | ".join(f"{total[rule] / total['all']:.1%}" for rule in RULES)
    print(f"| all faults | | {total['all']:,} | {shares} |")
    print("Missed:", *(f"{count} {name}" for name, count in sorted(missed.items())), sep="\n  ")


if __name__ == "__main__":
    main(*sys.argv[1:])
