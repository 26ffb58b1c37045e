"""The CPU backend's entry points."""

from gpusvm.backends.cpu.called import CalledMatrix
from gpusvm.backends.cpu.evaluator import CpuEvaluator
from gpusvm.backends.cpu.linear import CpuDesign
from gpusvm.backends.cpu.loops.logistic import logistic_pass
from gpusvm.backends.cpu.matrix import CpuMatrix
from gpusvm.backends.protocol import KernelMatrix
from gpusvm.core.arrays import Precision
from gpusvm.core.data import LazyGram, Matrix, Measures
from gpusvm.core.expansion import Expansion
from gpusvm.core.kernel import Kernel
from gpusvm.runtime.memory import host_shortfall
from gpusvm.runtime.threads import thread_count


class CpuBackend:
    name = "cpu"
    logistic_pass = staticmethod(logistic_pass)
    shard_matrix = staticmethod(CpuMatrix)
    shortfall = staticmethod(host_shortfall)

    @property
    def breadth(self) -> int:
        return thread_count()

    def measures(self, X: Matrix, cache_bytes: int | None) -> Measures:
        return Measures(X)

    def kernel_matrix(self, X: Matrix, kernel: Kernel, cache_bytes: int | None) -> KernelMatrix:
        if isinstance(X, LazyGram):
            return CalledMatrix(X, cache_bytes)
        return CpuMatrix(X, kernel, cache_bytes)

    def evaluator(self, expansion: Expansion, precision: Precision) -> CpuEvaluator:
        return CpuEvaluator(expansion, precision)

    def linear_design(self, X: Matrix, bias: float) -> CpuDesign:
        return CpuDesign(X, bias)
