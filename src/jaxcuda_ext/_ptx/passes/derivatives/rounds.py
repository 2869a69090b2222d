"""Lets a thread that ends early stay for the pass backwards, though others still wait at barriers.

Lanes of a warp then meet from different barriers. PTX allows that, but the machine code that ptxas
makes of it can hang. So they all jump to one barrier, and from there back to where they were.
"""

from jaxcuda_ext._ptx.ir import Address, Register, Symbol
from jaxcuda_ext._ptx.passes.derivatives.code import Code
from jaxcuda_ext._ptx.passes.derivatives.shadows import Shadows

_WORD_BYTES = 4


def meet(code: Code) -> None:
    """A barrier at which the other threads may be waiting from another place in the code."""
    code.emit("barrier.sync", 0, meets=True)


class MeetingPoint:
    """The one barrier that stands for all those of `meet`.

    The kernel becomes a loop that goes on from where it stopped, and ends each round at the
    barrier. The loop has one way round, so ptxas makes no lane wait for another anywhere else.
    """

    def __init__(self, code: Code) -> None:
        self._code, self._barrier = code, code.namer.label()
        self._stop = code.namer.register(".b32")  # the number of the place, or 0 at the start
        self._places: list[str] = []

    def visit(self) -> None:
        self._code.emit("mov.u32", self._stop, len(self._places) + 1)
        self._code.jump(self._barrier)
        self._places.append(self._code.here())

    def close_loop(self) -> None:
        """Puts the loop around the code, if any of that visits."""
        if not self._places:
            return
        code = self._code
        kernel, code.items = code.items, []
        # A zero that ptxas cannot see, or it would take the first round out of the loop.
        size = code.value("b32", "mov.u32", Symbol("%dynamic_smem_size"))
        code.emit("shr.u32", self._stop, size, 31)
        again = code.here()
        for number, place in enumerate(self._places, 1):
            code.jump(place, code.test("eq.u32", self._stop, number))
        code.items += kernel
        code.emit("exit")
        code.items.append(self._barrier)
        code.emit("bar.sync", 0)
        code.jump(again)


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
        meet(self._code)

    def wait_for_others(self) -> Register:
        """Joins the others' barriers until all have ended. Gives how many it joined."""
        code = self._code
        joined = code.value("b32", "mov.s32", -1)
        again = code.here()
        code.emit("add.s32", joined, joined, 1)
        word = self._next_word()
        meet(code)
        latest = code.value("b32", "ld.shared.u32", word)
        code.jump(again, code.test("eq.u32", latest, self._number))
        return joined

    def repeat(self, joined: Register) -> None:
        code = self._code
        again = code.here()
        with code.only_if(code.test("gt.s32", joined, 0)):
            meet(code)
            code.emit("sub.s32", joined, joined, 1)
            code.jump(again)
