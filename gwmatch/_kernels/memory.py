"""For kernels that jump about in arrays far larger than the cache."""

from typing import Any

from llvmlite import ir
from numba import void
from numba.extending import intrinsic


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start loading an element, so that the waits for many of them overlap."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), ir.IntType(8).as_pointer())
        flags = [ir.IntType(32)(flag) for flag in (0, 3, 1)]  # to read, into all caches, as data
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *flags)])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind),
            [address, *flags],
        )

    return void(array, offset), emit
