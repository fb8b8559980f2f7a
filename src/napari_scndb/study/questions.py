"""What a study asks about each trial."""

import re
from dataclasses import dataclass
from itertools import pairwise

from napari_scndb.errors import InputError
from napari_scndb.review.findings import SCORES

TASKS = {"score": "How good is this image?", "ab": "Which image is better?"}
MAX_QUESTIONS, MAX_SCORE = 8, 9
_BAR_OR_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|(\|)")
_ENDS_IN_A_LEGEND = re.compile(r"\d\s*=[^?()\[\]]*$")


@dataclass(frozen=True)
class Question:
    """``scale`` has a word for each score from 1 up. A choice between two images ignores it."""

    text: str
    scale: tuple[str, ...] = tuple(SCORES.values())

    def __post_init__(self) -> None:
        if not (self.text and all(self.scale) and 2 <= len(self.scale) <= MAX_SCORE):
            raise InputError(
                f"'{'|'.join((self.text, *self.scale))}': a question has a text and a scale of "
                f"2 to {MAX_SCORE} words, as in 'Noise?|severe|mild|none'"
            )


def parse_questions(texts: list[str], task: str) -> list[Question]:
    """Each is written as ``TEXT`` or ``TEXT|WORD|WORD...``. None gives the task's own."""
    if task not in TASKS:
        raise InputError(f"unknown task '{task}'; choose {' or '.join(TASKS)}")
    return [_parse(text.strip() or TASKS[task], task) for text in texts or [""]]


def check_questions(questions: list[Question]) -> None:
    if not 1 <= len(questions) <= MAX_QUESTIONS:
        raise InputError(f"a study asks at most {MAX_QUESTIONS} questions, and at least one")
    if len({question.text for question in questions}) < len(questions):
        raise InputError("a question is asked twice")


def _parse(written: str, task: str) -> Question:
    """Bars in brackets or in a legend, as in ``Quality: 1=bad|5=good``, belong to the text."""
    bars = [match.start() for match in _BAR_OR_BRACKETS.finditer(written) if match[1]]
    parts = pairwise([-1, *bars, len(written)])
    text, *scale = (written[start + 1 : end].strip() for start, end in parts)
    is_prose = written.endswith("?") and not text.endswith("?") and len(scale) == 1
    if task == "ab" or not scale or is_prose or _ENDS_IN_A_LEGEND.search(text):
        return Question(written)
    return Question(text, tuple(scale))
