"""The file of a GPU's answers."""

import functools
from pathlib import Path

import numpy as np
from answer_file import AnswerFile, save_answers

from differential import operands
from differential.cases import dtype_of

PATH = Path(__file__).with_name("gpu_answers.npz")
N_RANDOM = 128
REGENERATE = (
    "on a GPU of sm_90 or later, run: python tests/interpret/differential/record.py " + str(PATH)
)


def save(path, card, cases, answers):
    entries = [
        (case.name, _input_hash(case.kinds), b"".join(x.tobytes() for x in answers[case.name]))
        for case in cases
    ]
    save_answers(path, card, entries, "input_hashes")


def load(path=PATH):
    return AnswerFile(path, "input_hashes", REGENERATE)


def results_of(case, recorded):
    chunk = recorded.answer(case.name, _input_hash(case.kinds))
    dtypes = [dtype_of(type_) for type_ in case.results]
    rows = len(chunk) // sum(dtype.itemsize for dtype in dtypes)
    parts = np.split(chunk, np.cumsum([rows * dtype.itemsize for dtype in dtypes])[:-1])
    return [part.copy().view(dtype) for part, dtype in zip(parts, dtypes, strict=True)]


@functools.cache
def _input_hash(kinds):
    return operands.digest(kinds, N_RANDOM)
