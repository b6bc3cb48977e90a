"""Which traces are kept out of training. Collate and replay must agree, since one arm trains on both."""

from collections.abc import Iterable

from washout.progress import warn
from washout.records.traces import Trace
from washout.splits import shuffled
from washout.traces.sites import find_sites


def heldout_families(traces: Iterable[Trace], share: float, usable: set[str]) -> set[str]:
    """Drawn from every family with a recovery site, whatever a stage can use of it. `usable` are the
    families that gave this stage an example: one of them is always left to train on."""
    families = shuffled({trace.family for trace in traces if find_sites(trace)}, key=str)
    heldout = families[: min(round(share * len(families)), len(families) - 1)]
    if usable and usable <= set(heldout):
        heldout.remove(next(family for family in reversed(heldout) if family in usable))
        warn("every usable trace fell in the held-out share, so one of them is trained on after all.")
    return set(heldout)
