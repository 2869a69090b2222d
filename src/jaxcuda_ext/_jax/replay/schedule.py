"""Checks a recording, step by step, and turns it into the actions that replay it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from jaxcuda_ext._errors import LaunchError, SignatureError
from jaxcuda_ext._host import (
    ComputeStep,
    CopyStep,
    FillStep,
    LaunchStep,
    Place,
    Recording,
    Step,
    UploadStep,
)
from jaxcuda_ext._jax.replay.addresses import AddressBook, StaleBytes
from jaxcuda_ext._jax.replay.forms import require_wide_indices, require_x64
from jaxcuda_ext._jax.replay.launches import (
    GivenMemory,
    PlannedLaunch,
    checked_settings,
    plan_launch,
)
from jaxcuda_ext._jax.replay.spans import Span, bytes_at, longest_runs
from jaxcuda_ext._jax.replay.storage import Storage
from jaxcuda_ext._jax.replay.uses import MemoryWrite, Uses, find_uses
from jaxcuda_ext._plan import (
    USE_A_MARKER,
    Buffer,
    can_report,
    line_of,
    log_once,
    with_effect,
)
from jaxcuda_ext._ptx import Variable
from jaxcuda_ext._signature import ModuleVariable, variable_name
from jaxcuda_ext._torch import Tensor


class Schedule:
    """Making one raises for whatever cannot be replayed. `held` gives each memory's form."""

    def __init__(
        self,
        recording: Recording,
        held: Sequence[Buffer],
        shared_limit: int | None,
        batching: str,
        specialize: bool | None,
        max_steps: int | None,
    ) -> None:
        self.actions: list[Callable[[Storage], None]] = []
        self.launches: list[PlannedLaunch] = []
        self.before_computing = 0  # how many launches come before the last of torch's operations
        self._recording, self._held = recording, held
        self._shared_limit, self._batching = shared_limit, batching
        self._specialize, self._max_steps = specialize, max_steps
        self._addresses = AddressBook(held)
        # The memories that have an array. A variable with none is at its initial value.
        self._valued = {index for index, memory in enumerate(held) if memory.array is not None}
        self._written: set[int] = set()
        for index, memory in enumerate(held):
            if memory.fill is not None:
                self._fill(self._whole(index), memory.fill)
        for step in recording.steps:
            self._add(step)

    def hand_over(self, tensors: Sequence[Tensor]) -> None:
        """Prepares for returning these, and the Out and InOut arrays."""
        spans = [self._whole(index) for index, each in enumerate(self._held) if each.is_returned]
        for span in spans + [longest_runs(tensor)[0] for tensor in tensors]:
            self._before_reading(span)
            self._addresses.refuse_entries(span, "returns")

    def _add(self, step: Step) -> None:
        match step:
            case FillStep(target, element):
                self._fill(longest_runs(target)[0], element)
            case CopyStep(target, source):
                self._copy(*longest_runs(target, source))
            case UploadStep():
                self._upload(step)
            case ComputeStep():
                self._compute(step)
            case LaunchStep():
                settings = checked_settings(step, self._shared_limit, self._batching)
                self._launch(step._replace(settings=settings))

    def _fill(self, target: Span, element: bytes) -> None:
        if target.nbytes:
            self._before_writing(target, "fills")
            self._addresses.overwrite(target)
            self.actions.append(lambda storage: storage.fill(target, element))

    def _copy(self, target: Span, source: Span) -> None:
        if target.nbytes:
            self._before_reading(source)
            self._before_writing(target, "copies into")
            self._addresses.copy(target, source)
            self.actions.append(lambda storage: storage.copy(target, source))

    def _upload(self, step: UploadStep) -> None:
        if step.data:
            target = bytes_at(step.target, len(step.data))
            self._before_writing(target, "copies into")
            entries = [(target.offset + offset, place) for offset, place in step.pointers]
            self._addresses.overwrite(target, entries)
            self.actions.append(lambda storage: storage.upload(target, step.data))

    def _compute(self, step: ComputeStep) -> None:
        for tensor in step.inputs + step.outputs:
            require_x64(tensor.dtype, "computes with")
        sources, targets = (
            [longest_runs(tensor)[0] for tensor in tensors if 0 not in tensor.sizes]
            for tensors in (step.inputs, step.outputs)
        )
        for source in sources:
            self._before_reading(source)
        for target in targets:
            self._before_writing(target, "computes into")
        self._addresses.compute(targets, sources)

        def compute(storage: Storage) -> None:
            values = step.operation(*map(storage.read, step.inputs))
            for tensor, value in zip(step.outputs, values, strict=True):
                storage.write(tensor, value)

        self.actions.append(compute)
        self.before_computing = len(self.launches)

    def _launch(self, step: LaunchStep) -> None:
        if 0 in step.settings.grid:
            return
        kernel, addresses = step.kernel.name.partition("<")[0], self._addresses
        pointed = [place.memory for _, place in step.pointers]
        pointed += [encoded.start.memory for _, encoded in step.tensor_maps]
        reached = addresses.reached_from([*pointed, *step.variables])
        tables = {memory: addresses.tables[memory] for memory in reached}
        addressed = {*pointed, *(p.memory for table in tables.values() for p in table.values())}

        is_doubted = any(addresses.stale[memory] for memory in reached)
        uses = find_uses(self._recording, step, tables, is_doubted=is_doubted)
        for memory in reached:
            addresses.refuse_stale(memory, kernel, uses.follows_unknown_address)
        written = {write.memory for write in uses.writes}
        self._check_uses(kernel, uses, addressed.intersection(step.variables))
        if not (written or can_report(step.kernel)):
            return

        given = {}
        for memory in reached:
            if memory in addressed:
                self._initialise(memory)
            elif memory not in self._valued and memory not in written:
                continue  # The kernel's own module has this variable's initial value.
            variable = self._variable(memory) if memory in step.variables else None
            given[memory] = GivenMemory(
                self._held[memory],
                memory in self._valued,
                memory in written,
                tables[memory],
                variable,
            )
        launch = plan_launch(step, given)
        plan = replace(launch.plan, specialize=self._specialize, max_steps=self._max_steps)
        launch = launch._replace(plan=plan if written else with_effect(plan), writes=uses.writes)
        for write in uses.writes:
            self._note_addresses(kernel, write)
        self._valued.update(launch.results)
        self._written |= written
        self.launches.append(launch)
        self.actions.append(lambda storage: storage.launch(launch))

    def _check_uses(self, kernel: str, uses: Uses, reached_both_ways: set[int]) -> None:
        # One write to each memory: a certain one, if there is any.
        ranked = sorted(uses.writes, key=lambda write: write.is_certain)
        writes = {write.memory: write for write in ranked}
        for memory, write in sorted(writes.items()):
            label, line = self._held[memory].label, line_of(write.instruction)
            if memory in reached_both_ways:
                raise LaunchError(
                    f"kernel {kernel} reaches {label} both by name and through a pointer, and may "
                    f"write it ({line}). Use only the name, or only the pointer."
                )
            if self._held[memory].role == "input" and write.is_certain:
                raise _corrupts_input(f"kernel {kernel} writes to {label} ({line})")
            if self._held[memory].role == "input" and memory not in self._written:
                log_once(
                    f"Function {self._recording.name}, {label}: a store in kernel {kernel} "
                    f"({line}) may go to it, so the function gets a private copy of the array, and "
                    "what it writes there is lost. To avoid the copy, choose the store's array on "
                    f"the host, not by data. If it is meant to be written, pass {USE_A_MARKER}."
                )
        for memory in sorted(uses.reads - writes.keys()):
            self._refuse_unset(memory, f"kernel {kernel}")

    def _note_addresses(self, kernel: str, write: MemoryWrite) -> None:
        memory, label = write.memory, self._held[write.memory].label
        declaration, extent = self._recording.declarations.get(memory), write.extent
        is_known = True
        if write.stores_address:
            what = f"stores a device address in {label}"
        elif self._addresses.holds_entry(memory, extent):
            what = f"may overwrite the device addresses in {label}"
        elif declaration and memory not in self._valued and declaration.starts_with_addresses:
            what = f"may write {label}, whose initial value holds addresses"
            extent = self._whole(memory).bounds
        elif write.may_store_address:
            what, is_known = f"may store a device address in {label}", False
        else:
            return
        why = f"kernel {kernel} {what} ({line_of(write.instruction)})"
        self._addresses.stale[memory].append(StaleBytes(extent, why, is_known))

    def _before_reading(self, source: Span) -> None:
        self._check_bounds(source)
        if source.sizes:
            require_wide_indices(source, self._held[source.memory])
        self._refuse_unset(source.memory, "it")
        self._initialise(source.memory)

    def _before_writing(self, target: Span, verb: str) -> None:
        memory = self._held[target.memory]
        self._check_bounds(target)
        if memory.role == "input":
            raise _corrupts_input(f"it {verb} {memory.label}")
        if target.length < memory.nbytes:
            require_wide_indices(target, memory)
            self._initialise(target.memory)
        self._valued.add(target.memory)
        self._written.add(target.memory)

    def _check_bounds(self, span: Span) -> None:
        memory, bounds = self._held[span.memory], span.bounds
        if bounds.start < 0 or bounds.stop > memory.nbytes:
            raise LaunchError(
                f"it uses bytes {bounds.start} to {bounds.stop} of {memory.label}, which has "
                f"{memory.nbytes}."
            )

    def _refuse_unset(self, memory: int, reader: str) -> None:
        declaration = self._recording.declarations.get(memory)
        if declaration and not declaration.initialiser and memory not in self._written:
            raise LaunchError(
                f"{reader} reads {self._held[memory].label}, which nothing in this call has set. "
                "Module variables start every call afresh, whatever other functions did. Set it in "
                "this function, with zeros if those are meant, or call both from one function."
            )

    def _initialise(self, memory: int) -> None:
        """Gives a variable an array with its initial value, unless it has one."""
        declaration = self._recording.declarations.get(memory)
        if declaration is None or memory in self._valued:
            return
        self._valued.add(memory)
        whole = self._whole(memory)
        if declaration.initialiser:
            data = _initial_bytes(declaration, self._held[memory].label)
            self.actions.append(lambda storage: storage.upload(whole, data))
        else:
            self.actions.append(lambda storage: storage.fill(whole, b"\0"))

    def _variable(self, memory: int) -> ModuleVariable:
        symbol = self._recording.declarations[memory].name
        return ModuleVariable(variable_name(symbol), symbol, self._held[memory].nbytes)

    def _whole(self, memory: int) -> Span:
        return bytes_at(Place(memory, 0), self._held[memory].nbytes)


def _corrupts_input(what: str) -> SignatureError:
    return SignatureError(f"{what}, which would corrupt your array. Pass {USE_A_MARKER}.")


def _initial_bytes(declaration: Variable, label: str) -> bytes:
    if declaration.starts_with_addresses:
        raise LaunchError(
            f"it needs the initial value of {label} outside a kernel, and that holds addresses, "
            "which differ from launch to launch. Set the whole variable from the host first."
        )
    # Imported here, so that most programs on a GPU never pay for it.
    from jaxcuda_ext._interpret import initial_bytes

    return initial_bytes(declaration)
