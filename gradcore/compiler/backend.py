"""What the devices that generate code have in common."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gradcore.compiler import tracing
from gradcore.compiler.program import Program
from gradcore.core.backend import Backend, Executable
from gradcore.core.dtypes import float_limits
from gradcore.core.errors import CompileError
from gradcore.core.primitives import Array
from gradcore.core.shortcuts import take_shortcuts
from gradcore.core.steps import Compiled, Operand, Operation, Outline, Step


class CompilingBackend(Backend):
    defers = True

    def require_compiler(self) -> None:
        """Raise `CannotCompile` unless `load` can work."""

    def multiplies_bfloat16(self) -> bool:
        """Whether a `Contraction` may have bfloat16 operands. Otherwise they are widened first."""
        return False

    def load(self, program: Program) -> Executable:
        raise NotImplementedError

    def note_long_loop(self) -> None:
        take_shortcuts()

    def outline(self, operation: Operation, operands: Sequence[Operand], options: Mapping[str, Any]) -> Outline | None:
        return tracing.outline(self, operation, operands, options)

    def compile(
        self, steps: Sequence[Step], wanted: Sequence[int], permanent: Sequence[bool], sizes_vary: bool
    ) -> Compiled:
        self.require_compiler()
        program = tracing.program_of(steps, wanted, permanent, self.multiplies_bfloat16)
        program.sizes_vary = sizes_vary
        return Compiled(program, self.load(program))

    def require_agreement(self, compiled: Array, op_by_op: Array, what: str) -> None:
        found, expected = self.to_host(compiled), self.to_host(op_by_op)
        if (dtype := self.dtype_of(op_by_op)).is_floating_point:
            # In half precision, a difference in the last digit of float32 can become one in the last digit of that.
            share = max(1e-3, 2 * float(float_limits(dtype).eps))
            found, expected = found.astype(np.float64), expected.astype(np.float64)
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            agree = np.allclose(found, expected, rtol=0, atol=share * scale + 1e-5, equal_nan=True)
        else:
            agree = np.array_equal(found, expected)
        if not agree:
            raise CompileError(
                f"Generated code differs from running op by op, in {what}:\n{found}\nagainst\n{expected}\n"
                "This is a fault in gradcore. Set GRADCORE_COMPILE=0 to go on without generated code."
            )
