"""Lets a thread that ends early stay for the pass backwards, though others still wait at barriers.

Lanes of a warp then meet from different barriers. ptxas supports that for `barrier.sync`, but gives
the result of `barrier.red` to the wrong register, so shared memory says whether any is running.
"""

from jaxcuda_ext._ptx.ir import Address, Register
from jaxcuda_ext._ptx.passes.derivatives.code import Code
from jaxcuda_ext._ptx.passes.derivatives.shadows import Shadows

_WORD_BYTES = 4


class Rounds:
    """Numbers the barriers. A barrier must follow the code that making one writes."""

    def __init__(self, code: Code, shadows: Shadows) -> None:
        self._code, self._number = code, code.value("b32", "mov.u32", 0)
        # Rounds take turns with two words, so that none is written while it is still being read.
        self._words = shadows.shared_bytes(2 * _WORD_BYTES)
        for offset in (0, _WORD_BYTES):
            code.emit("st.shared.u32", Address(self._words, offset), self._number)

    def _next_word(self) -> Address:
        code = self._code
        code.emit("add.u32", self._number, self._number, 1)
        turn = code.value("b32", "and.b32", self._number, 1)
        return Address(code.value("b32", "mad.lo.u32", turn, _WORD_BYTES, self._words))

    def barrier(self) -> None:
        """One of the kernel's own."""
        self._code.emit("st.shared.u32", self._next_word(), self._number)
        self._code.emit("barrier.sync", 0)

    def wait_for_others(self) -> Register:
        """Joins the others' barriers until all have ended. Gives how many it joined."""
        code = self._code
        joined = code.value("b32", "mov.s32", -1)
        again = code.here()
        code.emit("add.s32", joined, joined, 1)
        word = self._next_word()
        code.emit("barrier.sync", 0)
        latest = code.value("b32", "ld.shared.u32", word)
        code.jump(again, code.test("eq.u32", latest, self._number))
        return joined

    def repeat(self, joined: Register) -> None:
        code = self._code
        again = code.here()
        with code.only_if(code.test("gt.s32", joined, 0)):
            code.emit("barrier.sync", 0)
            code.emit("sub.s32", joined, joined, 1)
            code.jump(again)
