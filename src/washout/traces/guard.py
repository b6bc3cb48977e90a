"""The check that stands between a shifted index and a loss that is quietly wrong."""

from itertools import pairwise

from washout.errors import WashoutError
from washout.records.examples import AlignedSite


class AlignmentError(WashoutError):
    """The student and the teacher would not be compared on the same tokens."""


def check_alignment(site: AlignedSite) -> None:
    if fault := _fault(site):
        raise AlignmentError(
            f"Step {site.step} of trace '{site.trace}' is misaligned: {fault}. "
            "Delete the collate stage's output and run again."
        )


def _fault(site: AlignedSite) -> str | None:
    sides = {
        "student": (site.student_ids, site.student_index),
        "teacher": (site.teacher_ids, site.teacher_index),
    }
    for side, (ids, index) in sides.items():
        if not index:
            return f"the {side}'s mask is empty"
        if any(earlier >= later for earlier, later in pairwise(index)):
            return f"the {side}'s indices do not increase"
        # Token 0 has nothing before it to be predicted from.
        if index[0] < 1 or index[-1] >= len(ids):
            return f"the {side}'s indices leave the range 1 to {len(ids) - 1}"
    if len(site.student_index) != len(site.teacher_index):
        return f"the student has {len(site.student_index)} targets and the teacher {len(site.teacher_index)}"
    for place, (student, teacher) in enumerate(zip(site.student_index, site.teacher_index, strict=True)):
        if site.student_ids[student] != site.teacher_ids[teacher]:
            return f"target token {place} differs between the student and the teacher"
    return None
