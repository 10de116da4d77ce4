"""A determinism linter and tracer for PyTorch.

The public interface is the `detlint` command and the names in `__all__`. Submodules are private.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
