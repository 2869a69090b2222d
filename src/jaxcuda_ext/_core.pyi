"""The native core of jaxcuda_ext. Private."""

def ffi_version() -> tuple[int, int]:
    """The version of XLA's FFI headers that this build used."""

def launch_stages() -> dict[str, object]:
    """The launch handler, for jax.ffi.register_ffi_target."""

def launch_state_type() -> dict[str, object]:
    """The launch handler's state, for jax.ffi.register_ffi_type."""

def compute_capability(ordinal: int) -> tuple[int, int]: ...
def max_shared_bytes(ordinal: int) -> int:
    """The most shared memory that one block can opt in to."""

def preload(cubin: bytes, ptx: str, symbol: str, ordinal: int) -> tuple[int, int]:
    """
    Loads a kernel ahead of its calls. Returns its registers and static shared bytes.
    """

def module_load_count() -> int:
    """How many modules this process has loaded."""
