"""Two routines of SciPy's LAPACK, called so that they release the GIL. SciPy's wrappers hold it."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.linalg import cython_lapack
from scipy.linalg.lapack import dgejsv

from daskem.kernels.arrays import Array

_MAX_BATCHED_SIZE = 8  # NumPy inverts so small a matrix in less time than a call by ctypes takes
_MAX_WRAPPED_SIZE = 16  # the SVD of so small a matrix takes about as long as a call by ctypes


def invert_upper(stack: Array) -> Array:
    """Return the inverse of each upper triangular matrix, (K, d, d). None may be singular."""
    if stack.shape[1] <= _MAX_BATCHED_SIZE:
        return np.linalg.inv(stack)  # which exchanges no rows here, and so keeps the zeros
    inverses = np.array(stack, np.float64, order="C")
    size = _integer(inverses.shape[1])
    status = _integer(0)
    invert = _routine("dtrtri")
    for matrix in inverses:
        invert(b"L", b"N", size, _pointer(matrix), size, status)  # LAPACK sees it transposed
    return inverses


def jacobi_svd(matrix: Array) -> tuple[Array, Array]:
    """Return a square matrix's singular values, (d,), and its right singular vectors as columns.

    Jacobi's method keeps the digits of the small values, however the columns are scaled.
    """
    if len(matrix) <= _MAX_WRAPPED_SIZE:
        values, _, vectors, work, _, _ = dgejsv(matrix, joba=0, jobu=3, jobr=0, jobp=0)
    else:
        values, vectors, work = _dgejsv_without_gil(matrix)
    return values * work[0] / work[1], vectors  # it scales the values, to avoid an overflow


def _dgejsv_without_gil(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the scaled singular values, the right vectors and the workspace of LAPACK's dgejsv."""
    d = len(matrix)
    # LAPACK sees each matrix transposed.
    overwritten = np.array(matrix.T, np.float64, order="C")
    unused_left = np.zeros(1)
    right = np.zeros((d, d))
    values = np.zeros(d)
    work = np.zeros(6 * d + 2 * d * d)
    size = _integer(d)
    _routine("dgejsv")(
        *(b"C", b"N", b"V"),  # for scaled columns, without left vectors, and with right ones
        *(b"N", b"N", b"N"),  # with nothing rounded to zero, transposed or perturbed
        *(size, size, _pointer(overwritten), size, _pointer(values)),
        *(_pointer(unused_left), _integer(1), _pointer(right), size),
        *(_pointer(work), _integer(len(work)), _pointer(np.zeros(4 * d, np.intc))),
        _integer(0),  # its status
    )
    return values, right.T, work


def _pointer(array: Array) -> object:
    """Return a pointer to the values of a C-ordered array, which keeps the array alive."""
    return ctypes.byref(ctypes.c_char.from_buffer(array.data))


def _integer(value: int) -> object:
    """Return a pointer to an integer, which is how LAPACK takes one."""
    return ctypes.byref(ctypes.c_int(value))


@cache
def _routine(name: str) -> Callable[..., None]:
    """Return a routine that SciPy exports to compiled code. All its arguments are pointers."""
    capsule = cython_lapack.__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    address = address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    return ctypes.CFUNCTYPE(None)(address)
