"""What a study asks about each trial."""

from dataclasses import dataclass

from napari_scndb.errors import InputError
from napari_scndb.review.findings import SCORES

TASKS = {"score": "How good is this image?", "ab": "Which image is better?"}
MAX_QUESTIONS, MAX_SCORE = 8, 9


@dataclass(frozen=True)
class Question:
    """``scale`` has a word for each score from 1 up. A choice between two images ignores it."""

    text: str
    scale: tuple[str, ...] = tuple(SCORES.values())


def parse_questions(texts: list[str], task: str) -> list[Question]:
    """Each is written as ``TEXT`` or ``TEXT|WORD|WORD...``. None gives the task's own."""
    if task not in TASKS:
        raise InputError(f"unknown task '{task}'; choose {' or '.join(TASKS)}")
    if len(texts) > MAX_QUESTIONS:
        raise InputError(f"a study asks at most {MAX_QUESTIONS} questions")
    questions = [_parse(text.strip() or TASKS[task], task) for text in texts or [""]]
    if len({question.text for question in questions}) < len(questions):
        raise InputError("a question is asked twice")
    return questions


def _parse(written: str, task: str) -> Question:
    text, *scale = (part.strip() for part in written.split("|"))
    if task == "ab" or not scale:
        return Question(written)
    if not (text and all(scale) and 2 <= len(scale) <= MAX_SCORE):
        raise InputError(
            f"'{written}': a scale has 2 to {MAX_SCORE} words, as in 'Noise?|severe|mild|none'"
        )
    return Question(text, tuple(scale))
