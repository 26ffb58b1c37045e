"""The CPU backend's entry points."""

from gpusvm.backends.cpu.called import CalledMatrix
from gpusvm.backends.cpu.evaluator import CpuEvaluator
from gpusvm.backends.cpu.linear import CpuDesign
from gpusvm.backends.cpu.logistic import logistic_pass
from gpusvm.backends.cpu.matrix import CpuMatrix
from gpusvm.backends.memory import ALWAYS_THERE, available_bytes
from gpusvm.backends.protocol import KernelMatrix
from gpusvm.backends.threads import thread_count
from gpusvm.core.arrays import Precision
from gpusvm.core.data import LazyTable, Matrix, Measures
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel

_BYTES_PER_ROW = 200


class CpuBackend:
    name = "cpu"
    logistic_pass = staticmethod(logistic_pass)

    @property
    def breadth(self) -> int:
        return thread_count()

    def shortfall(self, X: Matrix, is_table: bool) -> str | None:
        needed = (0 if is_table else 12 * X.size) + _BYTES_PER_ROW * X.shape[0]
        if needed < ALWAYS_THERE or needed <= (available := available_bytes()):
            return None
        return f"The fit needs {needed:,} bytes of memory, and {available:,} are available."

    def measures(self, X: Matrix, cache_bytes: int | None) -> Measures:
        return Measures(X)

    def kernel_matrix(self, X: Matrix, kernel: Kernel, cache_bytes: int | None) -> KernelMatrix:
        if isinstance(X, LazyTable):
            return CalledMatrix(X, cache_bytes)
        return CpuMatrix(X, kernel, cache_bytes)

    def evaluator(self, expansion: Expansion, precision: Precision) -> CpuEvaluator:
        return CpuEvaluator(expansion, precision)

    def resident(self, X: Matrix) -> Matrix:
        return X

    def linear_design(self, X: Matrix, bias: float) -> CpuDesign:
        return CpuDesign(X, bias)
