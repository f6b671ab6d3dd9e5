"""`ulna inspect`, `ulna profile`, `ulna diff` and `ulna devices`."""

import argparse
import contextlib
from pathlib import Path

from ulna import tools
from ulna.cli import inputs
from ulna.cli import options as shared
from ulna.cli.output import print_json, print_table, say
from ulna.core import machine
from ulna.errors import UnsupportedError, require
from ulna.formats import parse
from ulna.formats.source import Source
from ulna.internals import Internals
from ulna.runtime import Runtime
from ulna.tools.feeding import Feed, completed
from ulna.tools.peer_tensors import PEER_TENSORS
from ulna.tools.tables import Table
from ulna.tools.views import Report, View, view_of

_SLOWEST_SHOWN = 15


def _add_common(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)
    shared.add_shapes(parser)
    shared.add_json(parser)
    shared.add_html(parser)
    parser.add_argument("--dot", type=Path, metavar="FILE", help="also write the graph for Graphviz")


def _export(report: Report, options: argparse.Namespace, verb: str) -> View | None:
    """Writes the files and the JSON that were asked for. Returns what is left to show as text."""
    if options.html:
        options.html.write_text(tools.to_html(report, f"{verb} of {Path(options.model).name}"), encoding="utf-8")
    if options.dot:
        options.dot.write_text(tools.to_dot(report), encoding="utf-8")
    if options.json:
        print_json(report)
        return None
    return view_of(report)


def _print_summary(view: View, layers: Table) -> None:
    for fact in view.facts:
        say(fact)
    for table in (*view.other_tables, layers):
        if table.rows:
            say()
            print_table(table)


def _feed(options: argparse.Namespace, source: Source) -> Feed:
    given = inputs.one_run(options, options.inputs, options.model, source)
    return completed(source, given, shared.given_shapes(options, options.model))


def add_inspect(parser: argparse.ArgumentParser) -> None:
    _add_common(parser)
    inputs.add_arguments(parser, required=False)
    shared.add_backends(parser)
    parser.add_argument("--layers", action="store_true", help="list every step, with its backend and kernel")


def inspect(options: argparse.Namespace) -> int:
    shapes, given = shared.given_shapes(options, options.model), None
    if options.inputs or options.zeros:
        with contextlib.suppress(UnsupportedError):  # which the report tells of
            given = inputs.one_run(options, options.inputs, options.model, parse(options.model, options.signature))
    report = tools.inspect(options.model, options.backends, shapes=shapes, signature=options.signature, inputs=given)
    if view := _export(report, options, "Inspection"):
        _print_summary(view, view.layers if options.layers else Table([], []))
        if report.steps and not options.layers:
            say()
            say("--layers lists the steps.")
    return 1 if report.problems else 0


def add_profile(parser: argparse.ArgumentParser) -> None:
    _add_common(parser)
    inputs.add_arguments(parser, required=False)
    shared.add_backends(parser)
    shared.add_threads(parser)
    parser.add_argument("--runs", type=shared.positive, default=30, metavar="N", help="how many runs to time (30)")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="also write a trace for Perfetto or Chrome")
    parser.add_argument("--layers", action="store_true", help=f"list every step, not only the slowest {_SLOWEST_SHOWN}")


def profile(options: argparse.Namespace) -> int:
    model = shared.load_model(options)
    report = tools.profile(model, _feed(options, Internals(model).source), runs=options.runs, trace=options.trace)
    if view := _export(report, options, "Profile"):
        order = sorted(range(len(report.layers)), key=lambda step: -report.layers[step].seconds)
        shown = order if options.layers else order[:_SLOWEST_SHOWN]
        _print_summary(view, Table(view.layers.headings, [view.layers.rows[step] for step in shown]))
        if rest := order[len(shown) :]:
            share = sum(report.layers[step].share for step in rest)
            say(f"The other {len(rest)} step(s) take {share:.1%}; --layers lists them.")
    return 0


def add_diff(parser: argparse.ArgumentParser) -> None:
    _add_common(parser)
    inputs.add_arguments(parser, required=False)
    shared.add_threads(parser)
    add = parser.add_argument
    add("--backends", type=shared.names, metavar="A,B", help="the reference, then the one to check (CpuRef,CpuAcc)")
    add("--against", choices=PEER_TENSORS, help="use another engine as the reference")
    add("--every-layer", action="store_true", help="compare fused layers one by one")
    add("--tolerance", type=float, default=1e-3, help="for floats, as a fraction of a tensor's largest (0.001)")


def diff(options: argparse.Namespace) -> int:
    if options.against:
        sides = [options.against, *(options.backends or ["CpuAcc"])]
        require(len(sides) == 2, f"with --against, expected one backend, found {options.backends}")
    else:
        sides = options.backends or ["CpuRef", "CpuAcc"]
        require(len(sides) == 2, f"expected two backends, such as CpuRef,CpuAcc, found {sides}")
        sides = sides[::-1] if sides[1] == "CpuRef" else sides  # CpuRef is always the reference
    report = tools.diff(
        options.model,
        _feed(options, parse(options.model, options.signature)),
        reference=sides[0],
        backend=sides[1],
        every_layer=options.every_layer,
        tolerance=options.tolerance,
        signature=options.signature,
        threads=options.threads,
    )
    if view := _export(report, options, "Diff"):
        if view.layers.rows:
            print_table(view.layers)
            say()
        for fact in view.facts:  # the verdict comes last, where it stays on the screen
            say(fact)
    return 0 if report.first_divergence is None else 1


def add_devices(parser: argparse.ArgumentParser) -> None:
    shared.add_json(parser)


def devices(options: argparse.Namespace) -> int:
    from ulna.backends.opencl import list_devices

    backends, opencl = Runtime().backends(), list_devices()
    cpu = {"isa": machine.best_isa(), "isas": machine.supported_isas(), "threads": machine.default_threads()}
    if options.json:
        print_json({"backends": backends, "cpu": cpu, "opencl": opencl})
        return 0
    details = {
        "CpuAcc": f"{cpu['isa']}, {cpu['threads']} thread(s); this CPU can run {', '.join(machine.supported_isas())}",
        "CpuRef": "NumPy",
        "GpuAcc": "".join(device.name for device in opencl.devices if device.selected),
    }
    table = Table(["backend", "available", ""], [])
    for name, support in backends.items():
        table.rows.append([name, "yes" if support else "no", support.reason or details.get(name, "")])
    print_table(table)
    say()
    found = Table(["OpenCL device", "name", "kind", "platform", "version", "driver", ""], [])
    for d in opencl.devices:
        found.rows.append([str(d.index), d.name, d.kind, d.platform, d.version, d.driver, "selected" * d.selected])
    print_table(found if found.rows else Table(["OpenCL library", "outcome"], [[*row] for row in opencl.tried]))
    return 0
