"""What is worth compiling. It is decided by counts and sizes, and never by a clock, so that numbers are repeatable."""

from __future__ import annotations

from dataclasses import dataclass

from gradcore.core.steps import Route, Step

#: A tape is compiled at this run if the thread has done little else that was new since its first.
STEADY_RUNS = 3
#: Outside these counts of primitives, a tape has to earn its compilation.
FEWEST_PRIMITIVES_ON_TRUST = 8
MOST_PRIMITIVES_ON_TRUST = 12_000
#: Trust is a budget of `compile_cost`, or a loop over a hundred tapes would compile each, and evict it again.
MOST_TRUST = 2e6
#: Tapes of the same ops share their kernels if, while one of them came round, others ran this often.
RUNS_OF_OTHER_SIZES = 4
MOST_FAMILIES = 1 << 12
#: Compiling may cost this share of what it could have saved so far.
SHARE_FOR_COMPILING = 0.25


def compile_cost(primitives: int) -> float:
    """Estimated microseconds, like `Outline.saving`."""
    return 100_000 + planning_cost(primitives)


def planning_cost(primitives: int) -> float:
    """The part of `compile_cost` that is left when the kernels are at hand."""
    return 400 + 100 * primitives


@dataclass
class Family:
    """The tapes that differ only in their sizes, as when each batch has its own length."""

    #: Of those that had no program.
    runs: int = 0
    sizes_vary: bool = False
    has_kernels: bool = False

    def cost(self, primitives: int) -> float:
        return planning_cost(primitives) if self.has_kernels else compile_cost(primitives)


def _primitives(route: Route) -> int:
    return sum([step.outline.primitives for step, _ in route.scheduled()])


class Budget:
    """One thread's account for one device, since it began or was last seeded."""

    def __init__(self, opens_sizes: bool) -> None:
        self._opens_sizes = opens_sizes
        self._novelty, self._trust = 0.0, MOST_TRUST
        #: By name, what compiling each kind of op would have saved so far.
        self._savings: dict[str, float] = {}
        self._families: dict[int, Family] = {}

    def earn(self, route: Route) -> None:
        self._trust += SHARE_FOR_COMPILING * route.last.saving

    def family_of(self, route: Route) -> Family:
        if len(self._families) > MOST_FAMILIES:
            self._families.clear()
        return self._families.get(route.last.family) or self._families.setdefault(route.last.family, Family())

    def allows(self, route: Route) -> bool:
        """Count a run of a route that has no program, and say whether it now deserves one."""
        saving, family = route.last.saving, self.family_of(route)
        route.runs += 1
        if route.runs == 1:
            route.family_runs = family.runs
            self._novelty += saving**2  # So that many small tapes count for less than one of its own size.
        family.runs += 1
        if self._opens_sizes and family.runs - route.family_runs - route.runs >= RUNS_OF_OTHER_SIZES:
            family.sizes_vary = True
        route.novelty = [*route.novelty[1 - STEADY_RUNS :], self._novelty]
        if route.runs < STEADY_RUNS:
            return False
        primitives = _primitives(route)
        trusted = FEWEST_PRIMITIVES_ON_TRUST <= primitives <= MOST_PRIMITIVES_ON_TRUST
        steady = self._novelty - route.novelty[0] < saving**2
        if trusted and steady and self._trust > 0:
            self._trust = min(self._trust, MOST_TRUST) - family.cost(primitives)
            return True
        return SHARE_FOR_COMPILING * route.runs * saving >= family.cost(primitives)

    def allows_alone(self, step: Step) -> bool:
        """The same for one step of a tape that runs op by op."""
        outline, name = step.outline, step.operation.name
        # Its kernels serve every size, so all ops of its name pay for them together. Each size pays for its plan.
        saved = self._savings[name] = self._savings.get(name, 0) + outline.saving
        outline.runs += 1
        repays_its_plan = outline.saving * (outline.runs + 3) >= planning_cost(outline.primitives)
        return repays_its_plan and saved >= compile_cost(outline.primitives)


def why_not_allowed(route: Route) -> str:
    if route.runs < STEADY_RUNS:
        return "is new: its ops, shapes or options differ from those of every tape that has come twice"
    if _primitives(route) < FEWEST_PRIMITIVES_ON_TRUST:
        return "is too short to have repaid compiling yet"
    if _primitives(route) > MOST_PRIMITIVES_ON_TRUST:
        return "is too long to have repaid compiling yet"
    return "repeats, but among so many others that compiling it would not have paid yet"
