"""Ordinary networks in plain C, as an engineer would write them for speed, behind our interface.

They fold their scaling in, unroll what is small, and keep sums in registers. Unlike our C, they
test no float for NaN, and no sum for overflow.
"""

import math

import numpy as np

from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.c_text import quantised, single, table

PRELUDE = """#include "agent.h"
#define IN_FLASH
#define INLINE static inline __attribute__((always_inline))
INLINE {0} clamped({0} x, {0} low, {0} high)
{{
    x = x > low ? x : low;
    return x < high ? x : high;
}}
"""
RESETS = """
void agent_reset_with_seed(agent_state *agent, uint32_t seed)
{
    (void)seed;
    for (unsigned i = 0; i < sizeof *agent; i++)
        ((volatile char *)agent)[i] = 0;
}
void agent_reset(agent_state *agent) { agent_reset_with_seed(agent, 0); }
"""


def header(io: Interface, fields: str) -> str:
    return (
        f"#ifndef AGENT_H\n#define AGENT_H\n#include <stdint.h>\n"
        f"#define AGENT_OBSERVATION_SIZE {io.size}\n#define AGENT_ACTION_SIZE {io.actions.size}\n"
        f"typedef struct {{ {fields} }} agent_state;\nvoid agent_reset(agent_state *agent);\n"
        f"void agent_reset_with_seed(agent_state *agent, uint32_t seed);\n"
        f"{signature(io)};\n#endif\n"
    )


def signature(io: Interface) -> str:
    given = f"agent_act(agent_state *agent, const {io.kind} *observation"
    return f"int {given})" if io.returns_action else f"void {given}, {io.action_kind} *action)"


def function(io: Interface, lines: list[str]) -> str:
    return "\n    ".join([f"{signature(io)}\n{{", *lines]) + "\n}\n" + RESETS


def inputs(io: Interface, center, gain) -> tuple[list[str], np.ndarray]:
    """Statements that read x0, x1 and so on, and what 1 in each is of its entry.

    An integer has 14 bits, which span 16 deviations or more to each side of its centre.
    """
    if not io.is_integer:
        return [f"const float x{n} = observation[{n}];" for n in range(io.size)], np.ones(io.size)
    shifts = np.ceil(np.log2(16 / np.abs(gain)) + io.bits - 13).clip(0).astype(int)
    middles = quantised(center, io.bits - shifts)
    lines = [
        f"const int32_t x{n} = clamped(observation[{n}] >> {shift}, {c - 8192}, {c + 8191});"
        for n, (shift, c) in enumerate(zip(shifts, middles, strict=True))
    ]
    return lines, 2.0 ** (shifts - io.bits)


def relu(io: Interface, center, gain, layers: list, is_whole: bool) -> tuple[str, str]:
    """One hidden layer, wholly unrolled. Each of `layers` is weights[neuron, input] and a bias.

    In integers, a unit whose outgoing weights round to zero costs nothing, unless it `is_whole`.
    """
    (weights, bias), (outgoing, offsets) = layers
    lines, units = inputs(io, center, gain)
    weights, bias = weights * gain * units, bias - weights @ (center * gain)
    kind, spell, level, unit = "float", single, "h", 1.0
    if io.is_integer:  # Each neuron's own scale goes into its outgoing weights.
        scales = np.abs(weights).max(axis=1) / 127
        outgoing = outgoing * scales * 64
        unit = np.abs(outgoing).max() / 127
        if is_whole:
            outgoing = np.copysign(np.maximum(np.abs(outgoing), unit), outgoing)
        scaled = (weights.T / scales).T, bias / scales, outgoing / unit, offsets / unit
        weights, bias, outgoing, offsets = (quantised(each, 0) for each in scaled)
        kind, spell, level = "int32_t", str, "(h >> 6)"

    def term(weight, name: str) -> str:  # An M0 has no negative constant in one instruction.
        return f" {'-' if weight < 0 else '+'} {name} * {spell(abs(weight))}" if weight else ""

    lines += ["(void)agent;", f"{kind} h;"]
    lines += [f"{kind} y{n} = {spell(offset)};" for n, offset in enumerate(offsets)]
    for row, own, column in zip(weights, bias, outgoing.T, strict=True):
        lines.append(f"h = {spell(own)}{''.join(term(w, f'x{n}') for n, w in enumerate(row))};")
        updates = [f"y{n} = y{n}{term(w, level)};" for n, w in enumerate(column) if w]
        lines.append(f"if (h > 0) {{ {' '.join(updates)} }}")
    lines += [f"(void)x{n};" for n in range(io.size)]
    lines += decision(io, [f"y{n}" for n in range(len(offsets))], unit)
    return header(io, "char unused;"), PRELUDE.format(kind) + function(io, lines)


def decision(io: Interface, outputs: list[str], unit: float = 1.0) -> list[str]:
    """The highest of the outputs, or each as a share of its action's range."""
    if io.returns_action:
        lines = ["int best = 0;", f"{'int32_t' if io.is_integer else 'float'} top = {outputs[0]};"]
        lines += [
            f"if ({y} > top) {{ top = {y}; best = {n}; }}" for n, y in enumerate(outputs) if n
        ]
        return [*lines, f"return best + {io.actions.starts[0]};"]
    ranges, lines = io.actions.ranges, []
    for n, y in enumerate(outputs):
        numbers = ranges.center[n], ranges.low[n], ranges.high[n]
        if io.is_integer:
            factor = ranges.radius[n] * unit * 2**io.action_bits
            shift = max(7 - math.floor(math.log2(factor)), 0)
            center, low, high = quantised(numbers, io.action_bits)
            rise = f"({y} >> {shift}) * {round(factor * 2**shift)}"
        else:
            (center, low, high), rise = map(single, numbers), f"{y} * {single(ranges.radius[n])}"
        lines.append(
            f"action[{n}] = clamped({rise}{f' + {center}' * bool(numbers[0])}, {low}, {high});"
        )
    return lines


def _product(name: str, weights: np.ndarray, bias: np.ndarray, is_integer: bool) -> str:
    """A function for y = weights·x + bias. In integers, x and y have 10 bits after the point."""
    (rows, columns), width = weights.shape, 3 if is_integer else 16
    blocks = math.ceil(rows / width)
    width = math.ceil(rows / blocks)
    weights = np.pad(weights, [(0, blocks * width - rows), (0, 0)])
    bias = np.pad(bias, (0, blocks * width - rows))
    kind, stored, result, total = "float", "float", "s{0}", ""
    if is_integer:  # Stored plus 128, since an M0 reads an unsigned byte sooner.
        bits = math.floor(math.log2(127.5 / np.abs(weights).max()))
        weights, bias = quantised(weights, bits).clip(-127, 127) + 128, quantised(bias, bits + 10)
        kind, stored, result = "int32_t", "uint8_t", f"(s{{0}} - excess) >> {bits}"
        total = f"int32_t excess = 0; for (int i = 0; i < {columns}; i++) excess += 128 * x[i];"
    count = max(n for n in range(1, 32 // width + 1) if columns % n == 0)
    laid = weights.reshape(blocks, width, columns).transpose(0, 2, 1)
    sums = ", ".join(f"s{n} = b[{n}]" for n in range(width))
    terms = " ".join(
        f"s{n} += x[{i}] * w[{i * width + n}];" for i in range(count) for n in range(width)
    )
    stores = " ".join(f"y[{n}] = {result.format(n)};" for n in range(width))
    excess = ", int32_t excess" * is_integer
    return f"""{table(f"W_{name}", laid, stored)}
{table(f"B_{name}", bias, kind)}
static __attribute__((noinline)) void {name}_block(
    const {kind} *x, const {stored} *w, const {kind} *b, {kind} *y{excess})
{{
    {kind} {sums};
    const {kind} *end = x + {columns};
    do {{ {terms} x += {count}; w += {count * width}; }} while (x != end);
    {stores}
}}
static {kind} {name}_out[{blocks * width}];
static void {name}(const {kind} *x)
{{
    {total}
    for (int n = 0; n < {blocks * width}; n += {width})
        {name}_block(x, W_{name} + n * {columns}, B_{name} + n,
                     {name}_out + n{", excess" * is_integer});
}}
"""


def gru(io: Interface, model) -> tuple[str, str]:
    """Of `backprop_scores.GRU`. Like our agent, it gives its answer so far after each sample."""
    own = {name: each.detach().double().numpy() for name, each in model.named_parameters()}
    width, is_integer = model.width, io.is_integer
    center, gain = model.scaler.mean_, 1 / model.scaler.scale_
    kind = "int32_t" if is_integer else "float"
    if is_integer:
        curve = table("TANH", quantised(np.tanh((np.arange(512) - 255.5) / 64), 10), "int16_t")
        parts = [
            curve,
            "INLINE int32_t squashed(int32_t x) { return TANH[clamped(x >> 4, -256, 255) + 256]; }",
            "INLINE int32_t gate(int32_t x) { return (squashed(x >> 1) + 1024) >> 1; }",
            "INLINE int32_t times(int32_t a, int32_t b) { return a * b >> 10; }",
        ]
        factors = np.ldexp(gain, 10 + 16 - io.bits + 4)
        lines = [
            f"x[{n}] = ((observation[{n}] - {c}) >> 4) * {round(factor / 16)} >> 12;"
            for n, (c, factor) in enumerate(zip(quantised(center, io.bits), factors, strict=True))
        ]
    else:
        parts = [
            "INLINE float squashed(float x) { x = clamped(x, -3, 3); /* A Pade approximant. */",
            "    return x * (27 + x * x) / (27 + 9 * x * x); }",
            "INLINE float gate(float x) { return 0.5f + 0.5f * squashed(0.5f * x); }",
            "INLINE float times(float a, float b) { return a * b; }",
        ]
        scaling = enumerate(zip(map(single, center), map(single, gain), strict=True))
        lines = [f"x[{n}] = (observation[{n}] - {c}) * {g};" for n, (c, g) in scaling]
    lines, signal = [f"{kind} x[{io.size}];", *lines], "x"
    for n in range(model.layers):
        for name in ("ih", "hh"):
            numbers = own[f"gru.weight_{name}_l{n}"], own[f"gru.bias_{name}_l{n}"]
            parts.append(_product(f"{name}{n}", *numbers, is_integer))
        lines += [
            f"ih{n}({signal});",
            f"hh{n}(agent->h[{n}]);",
            f"for (int j = 0; j < {width}; j++) {{",
            f"    const {kind} *a = ih{n}_out + j, *b = hh{n}_out + j;",
            f"    const {kind} reset = gate(a[0] + b[0]), kept = gate(a[{width}] + b[{width}]);",
            f"    const {kind} fresh = squashed(a[{2 * width}] + times(reset, b[{2 * width}]));",
            f"    agent->h[{n}][j] = fresh + times(kept, agent->h[{n}][j] - fresh);",
            "}",
        ]
        signal = f"agent->h[{n}]"
    parts.append(_product("readout", own["readout.weight"], own["readout.bias"], is_integer))
    classes = range(len(model.classes))
    lines += [f"readout({signal});", *(f"agent->y[{n}] += readout_out[{n}];" for n in classes)]
    lines += decision(io, [f"agent->y[{n}]" for n in classes])
    fields = f"{kind} h[{model.layers}][{width}], y[{len(classes)}];"
    return header(io, fields), "\n".join([PRELUDE.format(kind), *parts, function(io, lines)])
