"""A file of a GPU's answers: for each case, some bytes and a digest of what they answer."""

import numpy as np


def save_answers(path, card, entries, digest_key):
    """`entries` has each case's name, digest and bytes."""
    names, digests, chunks = ([entry[i] for entry in entries] for i in range(3))
    # One array for all: an archive member for each would outweigh the answers.
    with open(path, "wb") as file:
        np.savez_compressed(
            file,
            card=np.array(card),
            names=np.array(names, "S"),
            **{digest_key: np.array(digests, "S")},
            sizes=np.array([len(chunk) for chunk in chunks], np.int32),
            answers=np.frombuffer(b"".join(chunks), np.uint8),
        )


class AnswerFile:
    def __init__(self, path, digest_key, regenerate):
        """`regenerate` says how to record the file again."""
        assert path.exists(), f"{path.name} is missing; {regenerate}"
        with np.load(path, allow_pickle=False) as file:
            self.card = str(file["card"])
            chunks = np.split(file["answers"], np.cumsum(file["sizes"]))[:-1]
            names, digests = file["names"].astype(str), file[digest_key].astype(str)
        self._entries = dict(zip(names, zip(digests, chunks, strict=True), strict=True))
        self._regenerate = regenerate

    def answer(self, name, digest):
        assert name in self._entries, f"{name} was never recorded; {self._regenerate}"
        recorded, chunk = self._entries[name]
        assert recorded == digest, f"{name} has changed; {self._regenerate}"
        return chunk
