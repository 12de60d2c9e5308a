"""What the public functions accept, for readers and for type checkers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeAlias, runtime_checkable

import jax
import numpy as np
from jax.sharding import Sharding


@runtime_checkable
class ForeignTensor(Protocol):
    """A PyTorch or TensorFlow tensor, described without importing either."""

    @property
    def shape(self) -> Any: ...

    @property
    def dtype(self) -> Any: ...

    def numpy(self) -> Any: ...


@runtime_checkable
class TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


@runtime_checkable
class TensorFlowDType(Protocol):
    @property
    def as_numpy_dtype(self) -> Any: ...


Number: TypeAlias = bool | int | float | complex
ArrayLike: TypeAlias = jax.Array | np.ndarray | np.generic | ForeignTensor
Operand: TypeAlias = ArrayLike | Number
"""An array or a Python number. Where a scalar is asked for, an array has no axes."""
if TYPE_CHECKING:
    Nested: TypeAlias = Operand | Sequence["Nested"]
    """An operand, or lists of them at any depth."""
    Integers: TypeAlias = ArrayLike | int | Sequence["Integers"]
    """Indices, lengths or ids, which may be traced."""
else:
    # At run time a quoted name is looked up in each function's own module, which lacks it.
    Nested = Operand | Sequence[Any]
    Integers = ArrayLike | int | Sequence[Any]

IntLike: TypeAlias = SupportsIndex
"""A size or an axis, known before tracing."""
IntsLike: TypeAlias = IntLike | Sequence[IntLike] | ArrayLike
"""A shape or several axes, known before tracing."""
DTypeLike: TypeAlias = str | type | np.dtype | TorchDType | TensorFlowDType
DeviceLike: TypeAlias = jax.Device | Sharding | str
"""A device, a sharding, or a name such as ``"cpu"``, ``"gpu"`` or ``"cuda:1"``."""
KeyLike: TypeAlias = jax.Array | np.ndarray
"""One JAX random key, typed or raw."""

Data: TypeAlias = jax.Array | np.ndarray
"""A kernel input. If it is a NumPy array, no caller can write to it."""
Size: TypeAlias = int
"""As in JAX's own annotations, this covers the symbolic sizes of ``jax.export`` too."""
Shape: TypeAlias = tuple[Size, ...]

JAX_ARRAY: tuple[type[jax.Array], ...] = (*jax.Array.__subclasses__()[:1], jax.Array)
"""To ``isinstance`` this means ``jax.Array``, but it finds a concrete one several times faster."""
