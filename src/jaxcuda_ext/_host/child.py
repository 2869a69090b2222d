"""Runs a built program in a child process, and talks to it in lines of JSON.

A request or an answer is plain JSON, or `{"tag": [items]}`. include/jaxcuda_ext/runtime has the
other end.
"""

import bisect
import contextlib
import ctypes
import fcntl
import json
import operator
import os
import select
import shutil
import signal
import socket
import subprocess
import time
import weakref
from collections.abc import Collection, Sequence
from functools import cached_property
from types import TracebackType
from typing import Any, Self

from jaxcuda_ext._compile import with_plain_names
from jaxcuda_ext._errors import RecordingError
from jaxcuda_ext._text import encode

TIMEOUT_VARIABLE = "JAXCUDA_EXT_HOST_TIMEOUT"
_DEFAULT_TIMEOUT = "10"
_LAST_WORDS_SECONDS = 1.0
_KEPT_OUTPUT_BYTES = 4000
_READ_BYTES = 1 << 16
# These make malloc give zeros, so that members which are never set are the same in every run.
_TUNABLES = "glibc.malloc.perturb=255:glibc.malloc.tcache_count=0"
# A profiler's libraries must not follow us into the child.
_DROPPED_VARIABLES = ("LD_PRELOAD", "NVTX_INJECTION64_PATH")


class Executable:
    """A program that is held in memory, so it needs no folder that allows execution."""

    def __init__(self, code: bytes, own_files: Collection[str]) -> None:
        self.descriptor = _past_standard_streams(_file_in_memory())
        weakref.finalize(self, os.close, self.descriptor)
        with open(self.descriptor, "wb", closefd=False) as file:
            file.write(code)
        self.path = f"/proc/self/fd/{self.descriptor}"
        self._own_files = {os.path.normpath(each) for each in own_files}

    def own_line(self, frames: Sequence[int]) -> str | None:
        """The innermost of a call stack's lines that is in the user's own files."""
        # A frame's address is that of the instruction after the call.
        for line in (
            self._ask_tool("addr2line", "-i", *(hex(f - 1) for f in frames), "-e") if frames else ()
        ):
            file, _, number = line.partition(" (discriminator")[0].rpartition(":")
            if os.path.normpath(file) in self._own_files and number.isdecimal():
                return with_plain_names(f"{file}:{number}")
        return None

    def variable_at(self, offset: int) -> str:
        """Its symbol, or "" if that is not known."""
        position = bisect.bisect(self._variables, offset, key=operator.itemgetter(0))
        return self._variables[position - 1][1] if position else ""

    @cached_property
    def _variables(self) -> list[tuple[int, str]]:
        rows = map(str.split, self._ask_tool("nm", "--defined-only", "--print-size"))
        return sorted((int(row[0], 16), row[3]) for row in rows if len(row) == 4)

    def _ask_tool(self, tool: str, *arguments: str) -> list[str]:
        """Runs one of the linker's companions on the program."""
        if (path := shutil.which(tool)) is None:
            return []
        command = [path, *arguments, self.path]
        result = subprocess.run(command, capture_output=True, pass_fds=[self.descriptor])
        return os.fsdecode(result.stdout).splitlines()


class Child:
    """One run of a program. `subject` starts its errors, as in "Function sort"."""

    def __init__(self, executable: Executable, run: int, subject: str) -> None:
        self._executable, self._subject = executable, subject
        self._seconds_left = self._timeout = _timeout()
        self._received, self._output = bytearray(), b""
        self._channel, other_end = socket.socketpair()
        theirs = _past_standard_streams(other_end.detach())
        environment = {k: v for k, v in os.environ.items() if k not in _DROPPED_VARIABLES}
        try:
            self._process = subprocess.Popen(
                [executable.path, str(theirs), str(run)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment | {"GLIBC_TUNABLES": _TUNABLES},
                pass_fds=[executable.descriptor, theirs],
                start_new_session=True,  # so that no signal of its reaches the user's process
            )
        except OSError as error:
            self._channel.close()
            raise RecordingError(
                f"{subject}: the child process that records it could not be started: {error}"
            ) from None
        finally:
            os.close(theirs)
        assert self._process.stdout is not None
        self._printing = self._process.stdout
        self._events = select.poll()
        self._events.register(self._channel, select.POLLIN)
        self._events.register(self._printing, select.POLLIN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: Any, __: Any, ___: TracebackType | None) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._channel.close()
        self._printing.close()

    def send(self, answer: Any) -> None:
        line = json.dumps(answer, separators=(",", ":"), ensure_ascii=False) + "\n"
        with contextlib.suppress(ConnectionError):  # `receive` will say how it ended.
            self._channel.sendall(encode(line), socket.MSG_NOSIGNAL)

    def receive(self) -> tuple[str, list[Any]]:
        """The next request's tag and items. Raises if the program ends instead."""
        line = self._read_line()
        if line is None and self._seconds_left <= 0:
            self._process.send_signal(signal.SIGALRM)  # It answers with its call stack.
            self._seconds_left = _LAST_WORDS_SECONDS
            last = self._read_line() or b""
            frames = json.loads(last)["ended"][2:] if last.startswith(b'{"ended"') else []
            raise self.error(
                f"did not return within {self._timeout:g} s. If it is only slow, set "
                f"{TIMEOUT_VARIABLE} to more seconds",
                frames,
            )
        if line is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_LAST_WORDS_SECONDS)
            status = self._process.returncode or 0
            raise self.error(_ending("signal", -status) if status < 0 else _ending("exit", status))
        try:
            ((tag, items),) = json.loads(line.decode(errors="surrogateescape")).items()
        except (ValueError, AttributeError):
            raise self.error("damaged its own memory, or wrote to a file it did not open") from None
        if tag == "ended":
            raise self.error(_ending(*items[:2]), items[2:])
        return tag, items

    def error(self, what: str, frames: Sequence[int] = ()) -> RecordingError:
        """`what` follows the subject, and the program's own output follows that."""
        line = self._executable.own_line(frames)
        output = self._output.decode(errors="replace").strip()
        message = f"{self._subject}{f' ({line})' if line else ''} {what.rstrip().rstrip('.')}."
        return RecordingError(message + (f" Its output:\n{output}" if output else ""))

    def _read_line(self) -> bytes | None:
        """None at the end of the channel, or of the time.

        The child sends one line at a time. What it printed before that is read first.
        """
        while not self._received.endswith(b"\n"):
            if self._seconds_left <= 0:
                return None
            start = time.monotonic()
            ready = dict(self._events.poll(1000 * self._seconds_left))
            if self._printing.fileno() in ready:
                self._keep_output()
            elif ready:
                try:
                    data = self._channel.recv(_READ_BYTES)
                except ConnectionError:
                    data = b""
                if not data:
                    return None
                self._received += data
            self._seconds_left -= time.monotonic() - start
        line, self._received = bytes(self._received), bytearray()
        return line

    def _keep_output(self) -> None:
        data = os.read(self._printing.fileno(), _READ_BYTES)
        if not data:
            self._events.unregister(self._printing)
        self._output = (self._output + data)[-_KEPT_OUTPUT_BYTES:]


def _file_in_memory() -> int:
    # conda-forge's Python is built for a C library so old that it has no `os.memfd_create`.
    close_on_exec = 1
    create = ctypes.CDLL(None, use_errno=True).memfd_create
    if (descriptor := int(create(b"jaxcuda_ext-host", close_on_exec))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _past_standard_streams(descriptor: int) -> int:
    """In a daemon, a new descriptor may be 0, which the child's own input would replace."""
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(descriptor)


def _ending(how: str, detail: Any) -> str:
    if how == "touched":
        how, detail = (
            "refused",
            (
                "reads or writes device memory from the host, and that memory does not exist until "
                "the program runs. Do that in a kernel or in JAX. Take host data as a std::vector"
            ),
        )
    if how == "signal":
        return f"crashed: {signal.strsignal(detail)}"
    return {
        "refused": f"cannot be recorded, since it {detail}",
        "threw": f"failed: {with_plain_names(str(detail))}",
        "exit": f"called exit({detail})",
    }[how]


def _timeout() -> float:
    setting = os.environ.get(TIMEOUT_VARIABLE) or _DEFAULT_TIMEOUT
    if not setting.replace(".", "", 1).isdecimal() or not 0 < float(setting) < 1e6:
        raise RecordingError(f"{TIMEOUT_VARIABLE} must be a number of seconds; got {setting!r}.")
    return float(setting)
