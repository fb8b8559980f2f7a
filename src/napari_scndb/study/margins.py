"""The non-inferiority margins, which are fixed when a study is created."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass

from napari_scndb.errors import InputError


@dataclass(frozen=True)
class Margins:
    """How much worse than the ``standard`` a condition may be.

    Attributes
    ----------
    points
        On a scale of three or more answers, or in a preference from −1 to 1.
    proportion
        For a question with two answers, and for the lesions found.
    """

    standard: str
    points: float | None = None
    proportion: float | None = None

    def __post_init__(self) -> None:
        if self.points is not None and not 0 < self.points < math.inf:
            raise InputError(f"a margin must be above 0, not {self.points:g}")
        if self.proportion is not None and not 0 < self.proportion < 1:
            raise InputError(
                f"a proportion's margin lies between 0 and 1, such as 0.1; not {self.proportion:g}"
            )

    @classmethod
    def given(
        cls, standard: str, points: float | None, proportion: float | None
    ) -> "Margins | None":
        return None if points is None and proportion is None else cls(standard, points, proportion)

    def check(self, conditions: list[str], ranges: list[int], has_proportions: bool) -> None:
        """``ranges`` are the widest differences of the questions that are answered in points."""
        if self.standard not in conditions:
            raise InputError(
                f"the standard '{self.standard}' is no condition; they are {'; '.join(conditions)}"
            )
        if self.points is not None and not ranges:
            raise InputError(
                "no question is answered in points; give the proportions' margin "
                "(--proportion-margin)"
            )
        if self.points is not None and self.points >= min(ranges):
            raise InputError(f"a margin of {self.points:g} spans the whole scale")
        if self.proportion is not None and not has_proportions:
            raise InputError("a proportion's margin needs a question with two answers, or lesions")

    @property
    def sha256(self) -> str:
        """The readers' folder holds it, so that a key whose margins were edited is noticed."""
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()
