"""Compile a CPU program with numba: `python -m tilepipe.kernels.cpu.compiler NAME METHOD LEVEL`.

It prints, compressed, a line of JSON that lists the entries, and then their object code. With no
arguments, it builds every program for this kind of machine into the package, as an image should.
"""

import gc
import importlib
import json
import os
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from platform import machine as architecture

from tilepipe.core.methods import Method
from tilepipe.core.process_setup import usable_cores
from tilepipe.kernels.cpu import native

_PROGRAMS = [(name, int(method)) for name in ("mesh", "axes") for method in Method]
_PROGRAMS += [(name, 0) for name in ("common", "feather", "holes", "table", "terrain", "webp")]


def _compiled(name: str, method: int, level: str) -> bytes:
    for setting in [each for each in os.environ if each.startswith("NUMBA_")]:
        del os.environ[setting]
    sys.modules["scipy"] = None  # type: ignore[assignment]  # numba would load its BLAS for 0.4 s
    from llvmlite import binding

    from tilepipe.kernels.cpu.programs import jit

    jit.METHOD = method
    importlib.import_module(f"{__package__}.programs.{name}")
    module, entries = binding.parse_assembly(""), {}
    for function in jit.ENTRIES:
        text, symbol, kinds = jit.lowered(function)
        module.link_in(binding.parse_assembly(text))
        entries[function.__name__] = symbol, kinds
    symbols = {symbol for symbol, _ in entries.values()}
    for value in (*module.functions, *module.global_variables):
        if not (value.is_declaration or value.name in symbols):
            value.linkage = "internal"

    binding.set_option("", "-runtime-memory-check-threshold=128")  # loops over many arrays
    target = binding.Target.from_triple(binding.get_process_triple())
    features = "-prefer-256-bit" * (level in native.LEVELS)
    machine = target.create_target_machine(level, features, opt=3, jit=True)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.loop_interleaving = True, False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return zlib.compress(json.dumps(entries).encode() + b"\n" + machine.emit_object(module))


def _build_all() -> None:
    def build(each: tuple[str, int, str]) -> None:
        (native.SHIPPED / native.file_name(*each)).write_bytes(native.compile_program(*each))

    native.SHIPPED.mkdir(exist_ok=True)
    levels = native.LEVELS if architecture() == "x86_64" else ["generic"]
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(build, [(*program, level) for level in levels for program in _PROGRAMS]))


if __name__ == "__main__":
    gc.disable()
    if sys.argv[1:]:
        sys.stdout.buffer.write(_compiled(sys.argv[1], int(sys.argv[2]), sys.argv[3]))
        sys.stdout.flush()
        os._exit(0)  # tidying up would take a fifth of the time
    _build_all()
