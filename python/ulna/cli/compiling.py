"""`ulna compile`, `ulna cache` and `ulna c-flags`."""

import argparse
import itertools
import os
import shlex
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ulna import _native
from ulna.cli import options as shared
from ulna.cli.output import print_json, print_table, remark, say
from ulna.core import limits
from ulna.errors import Error, require
from ulna.formats.source import Source
from ulna.internals import Internals
from ulna.model import Model, load
from ulna.plans import cache_upkeep
from ulna.plans.cache import directory as cache_folder
from ulna.plans.stored import CompiledFile
from ulna.saving import Covered, likely_shapes
from ulna.tensor import Shape
from ulna.tools.feeding import random_inputs
from ulna.tools.shape_ranges import RangedShape, ranged_shapes, shape_sequence
from ulna.tools.tables import Number, Table, size

_MOST_RUNS = 3


def add_compile(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="where to write it; a file that is compiled already is updated in place")
    add("--isa", type=shared.names, metavar="A,B", help="instruction sets, such as avx2,neon; by default, this CPU's")
    explanation = "a shape that must be covered, such as ids=1,64 or ids=1,8..256; give it again for another"
    add("--shape", type=shared.named_ranged_shape, action="append", default=[], metavar="[NAME=]DIMS", help=explanation)
    shared.add_json(parser)


def compile_model(options: argparse.Namespace) -> int:
    earlier = CompiledFile.open(options.model)
    require(options.output or earlier, "say where to write the compiled model, with -o FILE")
    output = options.output or options.model
    model = load(options.model, signature=options.signature)
    kept = earlier.isas if earlier and not (options.output and options.isa) else []
    isas = [*dict.fromkeys([*kept, *(options.isa or ())])] or [model.isa]
    source = Internals(model).source
    shapes = [
        one for given in _groups(options.shape, source) for one in shape_sequence(source, ranged_shapes(source, given))
    ]
    _run_for_values(model, shapes[:_MOST_RUNS] or [*itertools.islice(likely_shapes(source), 1)])
    coverage = Internals(model).save(output, isas, shapes)
    if options.json:
        entries = [{**entry._asdict(), "variants": [x._asdict() for x in entry.variants]} for entry in coverage]
        print_json({"path": output, "bytes": os.path.getsize(output), "isas": isas, "signatures": entries})
        return 0
    say(f"Wrote {output}: {size(os.path.getsize(output))}, for {', '.join(isas)}. From C, it takes:")
    for entry in coverage:
        prefix = "" if entry.signature is None else f"signature {entry.signature!r}: "
        for line in dict.fromkeys(map(_described, entry.variants)):
            say(f"  {prefix}{line}")
        for gap in entry.gaps:
            remark(f"Not covered: {prefix}{gap}")
    return 0


def _run_for_values(model: Model, shapes: Sequence[Mapping[str, Shape]]) -> None:
    """Where shapes depend on values, even made-up inputs find better ones than guessing does."""
    internals = Internals(model)
    for each in shapes:
        with suppress(Error):
            internals.stages(random_inputs(internals.source, each))


def _groups(given: list[tuple[str, RangedShape]], source: Source) -> list[Mapping[str, RangedShape]]:
    """Each input's first shape, then each one's second, and so on. One that has run out keeps its last."""
    names, by_name = [spec.name for spec in source.inputs], defaultdict[str, list[RangedShape]](list)
    for name, shape in given:
        require(name or len(names) == 1, f"--shape needs the name of an input among {names}, as in NAME=1,3")
        by_name[name or names[0]].append(shape)
    count = max(map(len, by_name.values()), default=0)
    return [{name: shapes[min(at, len(shapes) - 1)] for name, shapes in by_name.items()} for at in range(count)]


def _described(covered: Covered) -> str:
    def text(shape: Shape) -> str:
        return ",".join(map(str, shape)) or "[]"

    example = " ".join(f"{name}={text(shape)}" for name, shape in covered.example.items()) or "no inputs"
    free = [name for name, pin in covered.symbols.items() if not pin and not name.startswith("<")]
    return example + (f", and like values of {', '.join(free)}" if free else "")


def add_cache(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["list", "clear"], default="list", help="by default, list")
    shared.add_json(parser)


def cache(options: argparse.Namespace) -> int:
    entries, folder, limit = cache_upkeep.entries(), cache_folder(), limits.CACHE.value
    total = sum(entry.size for entry in entries)
    if options.action == "clear":
        cache_upkeep.clear()
    if options.json:
        listed = [entry._asdict() for entry in cache_upkeep.entries()]
        print_json({"directory": folder, "limit": limit, "entries": listed})
    elif options.action == "clear":
        say(f"Removed {len(entries)} compiled model(s), {size(total)}, from {folder}")
    else:
        rows: list[list[str | Number]] = [
            [
                size(x.size),
                time.strftime("%Y-%m-%d %H:%M", time.localtime(x.last_used)),
                x.isa or "",
                x.model or "(damaged)",
            ]
            for x in entries
        ]
        if rows:
            print_table(Table(["size", "last used", "for", "model"], rows))
        bound = f"at most {size(limit)}" if limit else "off"
        say(f"{len(entries)} compiled model(s), {size(total)}, in {folder}. ULNA_CACHE_LIMIT has the cache {bound}.")
        if not cache_upkeep.is_trusted():
            remark("The cache is not used, since others own that folder or can write to it.")
    return 0


def add_c_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tflite", action="store_true", help="for TFLite's C API, in place of ulna.h")


def c_flags(options: argparse.Namespace) -> int:
    package = Path(_native.__file__).parent.as_posix()
    library = "tensorflowlite_c" if options.tflite else "ulna"
    flags = [f"-I{package}/include", f"-L{package}/lib", f"-Wl,-rpath,{package}/lib", f"-l{library}"]
    if sys.platform == "win32":  # which finds DLLs on PATH, and whose shells know only double quotes
        print(*(f'"{flag}"' if " " in flag else flag for flag in flags if not flag.startswith("-Wl")))
    else:
        print(shlex.join(flags))
    return 0
