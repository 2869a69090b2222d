"""Finds the public names and the examples in their docstrings, and runs those."""

import doctest
import inspect

import jax
import jax.numpy as jnp
import numpy as np

import jaxcuda_ext as jx
from jaxcuda_ext import cpp_extension

# An example that starts with this sentence runs on a GPU, or on the stand-in driver.
NEEDS_GPU = "This needs a GPU."

EXPORTED = {
    name: value
    for module in (jx, jx.testing, cpp_extension)
    for name in module.__all__
    if callable(value := getattr(module, name))
}


def members_of(cls):
    """The public methods and properties that this package gives a class, as "Class.name"."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("jaxcuda_ext")]
    return {
        f"{cls.__name__}.{name}": getattr(cls, name)
        for base in ours
        for name, member in vars(base).items()
        if name == "__call__" or not name.startswith(("_", "tree_"))  # The latter are for JAX.
        if callable(member) or isinstance(member, property | classmethod)
    }


PUBLIC = dict(EXPORTED)
for each in filter(inspect.isclass, EXPORTED.values()):
    PUBLIC |= members_of(each)


def names_with_examples(*, on_gpu):
    docs = {name: value.__doc__ or "" for name, value in PUBLIC.items()}
    return [name for name, doc in docs.items() if ">>>" in doc and (NEEDS_GPU in doc) == on_gpu]


class _Checker(doctest.OutputChecker):
    """Lets an example name an exception without the private module that defines it."""

    def check_output(self, want, got, optionflags):
        name, colon, message = got.partition(": ")
        if name.endswith("Error"):
            got = name.rpartition(".")[2] + colon + message
        return super().check_output(want, got, optionflags)


def run_example(name):
    """Runs it with only the names that the reference says are imported."""
    imported = {"jax": jax, "jnp": jnp, "np": np, "jx": jx}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, imported, name, None, 0)
    runner = doctest.DocTestRunner(_Checker(), verbose=False, optionflags=doctest.ELLIPSIS)
    report = []
    assert not runner.run(example, out=report.append).failed, "".join(report)
