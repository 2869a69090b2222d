"""Tools for testing kernels: `check_op`, and the plugin that `pytest -p jaxcuda_ext.testing` loads.

The plugin adds the `gpu` marker, and the options `--require-gpu`, `--check-kernels` and
`--no-spread-gpus`.

.. PYTEST_DONT_REWRITE: without this word, pytest warns if the package was imported before it.
"""

from jaxcuda_ext.testing._checks import check_op

__all__ = ["check_op"]

# By name, so that only pytest imports the code that needs pytest.
pytest_plugins = ["jaxcuda_ext.testing._plugin"]
