"""Writes random float64 kernels that have no races, and whose values stay near 1."""

import random
from dataclasses import dataclass, replace

GRID, BLOCK = 2, 64
N = 3  # The static argument `n`.

HEAD = """
struct Pair { double a, b; };
__device__ double squash(double v) { return 2 * v / (1 + v * v); }
__device__ __noinline__ Pair turn(Pair p, double* sum) {
  if (p.a > 0.11) *sum = 0.5 * *sum + squash(p.b);
  return {squash(p.a * p.b + 0.3), 0.7 * p.a - 0.2 * p.b};
}
__global__ void k(int n, const int* keys, double a, const double* x, const double* w,
                  double* state, double* y, double* totals) {
  __shared__ double shared[64];
  const int t = threadIdx.x, i = blockIdx.x * 64 + t;
  double* mine = state + blockIdx.x * 64;
  double v0 = x[i], v1 = w[t % 8], v2 = a * v0, v3 = 0.4;
  double local[4] = {v0, v1, 0.2, v0 * v1};
  shared[t] = v0 - v1;
"""
TAIL = """\
  y[i] += v0 + 0.9 * v1 + 0.8 * v2 + 0.7 * v3 + local[t % 4] + shared[t];
}
"""


@dataclass(frozen=True)
class Place:
    """What is true where a statement stands."""

    depth: int = 0
    together: str = "block"  # Which threads are sure to get here together: "block", "warp" or "".
    # What a thread may do to `shared` and `mine` until the next barrier: use its "own" element,
    # "read" any, or "add" to any.
    access: str = "own"
    counters: tuple = ()  # Of the loops around it.
    rounds: int = 1  # How many times it can run.
    may_break: bool = False


class RandomKernel:
    """`source` defines the kernel `k`. `max_steps` is None unless data decides a loop's length."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        # A shuffle must not read a lane that has returned.
        self.lanes_return = self.random.random() < 0.3
        self.iterations, self.needs_bound, self.names = 0, False, 0
        self.source = HEAD + "".join(f"  {line}\n" for line in self.body(Place(), 6)) + TAIL
        self.max_steps = self.iterations if self.needs_bound else None

    def pick(self, *choices):
        return self.random.choice(choices)

    def number(self):
        return f"{self.random.uniform(0.1, 0.9):.3f}"

    def variable(self):
        return f"v{self.random.randrange(4)}"

    def index(self, place, size):
        offset = self.random.randrange(size)
        counters = (f"t + {each}" for each in place.counters)
        start = self.pick("t", "t * 5", "t / 2", "keys[i]", "n", *counters, *place.counters)
        return f"({start} + {offset}) % {size}"

    def element(self, place):
        """An element that the thread may read and write."""
        local = f"local[{self.index(place, 4)}]"
        if place.access != "own":
            return self.pick(local, "y[i]")
        chosen = f"(*({self.condition(place)[0]} ? &{local} : {self.pick('shared', 'mine')} + t))"
        return self.pick(local, "y[i]", "shared[t]", "shared[t]", "mine[t]", chosen)

    def operand(self, place):
        kind = self.random.random()
        if place.access == "read" and kind < 0.5:
            return f"{self.pick('shared', 'shared', 'mine')}[{self.index(place, BLOCK)}]"
        if kind < 0.65:
            return self.variable()
        if kind < 0.8:
            return self.element(place)
        array = self.pick("x", "w", "(keys[i] % 2 ? x : w)")
        return self.pick("a", "x[i]", f"{array}[{self.index(place, 8)}]", self.number())

    def value(self, place):
        p, q, r = (self.operand(place) for _ in range(3))
        return self.pick(
            p,
            f"0.6 * {p} - 0.5 * {q}",
            f"squash({p} * {q} + {r})",
            f"{p} * squash({q})",
            f"{p} / (1 + {q} * {q})",
            f"fma(squash({p}), {q}, 0.3 * {r})",
            f"{self.pick('fmax', 'fmin')}({p}, {q} + {self.number()}) * 0.8",
            f"sqrt(0.3 + 0.5 * {p} * {p})",
            f"fabs({p} - {self.number()}1)",
            f"({p} > {self.number()}1 ? {q} : -{r})",
            f"{self.pick('tanh', 'exp')}(squash({p}))",
        )

    def condition(self, place):
        """A test, and which threads agree on it."""
        counters = [(f"{each} % 2", "") for each in place.counters]
        return self.pick(
            (f"blockIdx.x == {self.pick(0, 1)}", "block"),
            (f"n > {self.pick(1, 2, 5)}", "block"),
            (f"keys[blockIdx.x] % {self.pick(2, 3)}", "block"),
            (f"x[blockIdx.x] > -{self.number()}", "block"),
            (f"t / 32 == {self.pick(0, 1)}", "warp"),
            (f"t % {self.pick(2, 3, 5)}", ""),
            (f"t < {self.random.randrange(1, BLOCK)}", ""),
            (f"keys[i] > {self.pick(1, 2, 3)}", ""),
            (f"{self.variable()} > {self.number()}1 - 0.5", ""),
            (f"{self.variable()} > {self.variable()} + {self.number()}1", ""),
            *counters,
        )

    def body(self, place, length=None):
        lines = []
        for _ in range(length or self.random.randint(1, 3)):
            kinds = [self.assignment] * 3 + [self.store] * 2 + [self.call, self.atomic]
            if place.depth < 3:
                kinds += [self.branch, self.branch, self.switch]
                kinds += [self.loop] * (4 if place.rounds < 8 else 0)
                kinds += [self.exchange] * 5 * (place.together == "block" and place.access == "own")
            kinds += [self.shuffle] * 3 * bool(place.together and not self.lanes_return)
            kinds += [self.jump] * 2 * place.may_break + [self.leave] * (place.depth > 0)
            lines += self.pick(*kinds)(place)
        return lines

    def nested(self, place, together="block", **changes):
        weakest = min(place.together, together, key=["", "warp", "block"].index)
        inside = replace(place, depth=place.depth + 1, together=weakest, **changes)
        return [f"  {line}" for line in self.body(inside)]

    def assignment(self, place):
        v, other, value = self.variable(), self.variable(), self.value(place)
        swap = f"{{ double old = {v}; {v} = {other}; {other} = old; }}"
        return [self.pick(f"{v} = {value};", f"{v} += 0.3 * ({value});", swap)]

    def store(self, place):
        update = self.pick("=", "+= 0.3 *", "*= squash")
        return [f"{self.element(place)} {update} ({self.value(place)});"]

    def call(self, place):
        pair = f"{{{self.variable()}, {self.operand(place)}}}"
        results = f"{self.variable()} = p.a; {self.variable()} += 0.3 * p.b;"
        return [f"{{ Pair p = turn({pair}, &{self.element(place)}); {results} }}"]

    def atomic(self, place):
        return [f"atomicAdd(totals + {self.index(place, 4)}, 0.1 * ({self.value(place)}));"]

    def shuffle(self, place):
        mode, width = self.pick("", "_up", "_down", "_xor"), self.pick(32, 32, 16, 4)
        lane = self.random.randrange(1, width) if mode else self.index(place, 32)
        moved = f"__shfl{mode}_sync(~0u, {self.variable()}, {lane}, {width})"
        v = self.variable()
        return [f"{v} = {self.pick(moved, f'0.5 * {v} + 0.5 * {moved}')};"]

    def exchange(self, place):
        if self.random.random() < 0.25:
            inside = replace(place, access="add")
            target = f"{self.pick('shared', 'mine')} + {self.index(place, BLOCK)}"
            lines = [f"atomicAdd({target}, 0.02 * ({self.value(inside)}));"]
        else:
            lines = [f"{self.variable()} += 0.4 * shared[{self.index(place, BLOCK)}];"]
            lines += self.nested(place, access="read", may_break=False)
        return ["__syncthreads();", *lines, "__syncthreads();"]

    def branch(self, place):
        test, together = self.condition(place)
        lines = [f"if ({test}) {{", *self.nested(place, together)]
        if self.random.random() < 0.5:
            lines += ["} else {", *self.nested(place, together)]
        return [*lines, "}"]

    def switch(self, place):
        lines = ["switch (keys[i]) {"]
        for label in ("case 0", "case 1", "case 3", "default"):
            ending = self.pick(" break;", " break;", "")
            lines.append(f"  {label}: {self.assignment(place)[0]}{ending}")
        return [*lines, "}"]

    def loop(self, place):
        self.names += 1
        j = f"j{self.names}"
        outer = [(f"{j} = 0; {j} <= {each} % 3; ++{j}", "", False) for each in place.counters]
        header, together, needs_bound = self.pick(
            (f"{j} = 0; {j} < 3; ++{j}", "block", False),
            (f"{j} = 0; {j} < n; ++{j}", "block", False),
            (f"{j} = n; {j} > 0; --{j}", "block", False),
            (f"{j} = n + 1; {j} > 0; {j} >>= 1", "block", False),
            (f"{j} = 0; {j} <= t / 32; ++{j}", "warp", False),
            (f"{j} = t; {j} < 50 * n; {j} += blockDim.x", "", False),
            (f"{j} = 0; {j} < t % 4; ++{j}", "", False),
            (f"{j} = 0; {j} < keys[blockIdx.x] / 2 + 1; ++{j}", "block", True),
            (f"{j} = 1; {j} < keys[i]; ++{j}", "", True),
            (f"{j} = 0; {j} < n && {self.variable()} < {self.number()}1; ++{j}", "", False),
            *outer,
        )
        self.needs_bound |= needs_bound
        self.iterations += 3 * place.rounds
        may_break = not together or self.random.random() < 0.2
        lines = self.nested(
            place,
            "" if may_break else together,
            counters=(*place.counters, j),
            rounds=3 * place.rounds,
            may_break=may_break,
        )
        pragma = self.pick([], ["#pragma unroll 1"])
        return [*pragma, f"for (int {header}) {{", *lines, "}"]

    def jump(self, place):
        return [f"if ({self.condition(place)[0]}) {self.pick('break', 'continue')};"]

    def leave(self, place):
        if self.lanes_return:
            return [f"if (t > 40 && {self.condition(place)[0]}) return;"]
        if not place.together:
            return self.assignment(place)
        test = f"t >= 32 && blockIdx.x == {self.pick(0, 1)}"
        return [f"if ({test}) {{ y[i] += {self.variable()}; return; }}"]
