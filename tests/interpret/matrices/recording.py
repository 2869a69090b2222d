"""The file of a GPU's answers."""

from pathlib import Path

from answer_file import AnswerFile, save_answers

PATH = Path(__file__).with_name("gpu_answers.npz")
REGENERATE = f"on a GPU of sm_90, run: python tests/interpret/matrices/record.py {PATH}"


def save(path, card, cases, answers):
    entries = [(case.name, case.digest(), answers[case.name].tobytes()) for case in cases]
    save_answers(path, card, entries, "digests")


def load(path=PATH):
    return AnswerFile(path, "digests", REGENERATE)
