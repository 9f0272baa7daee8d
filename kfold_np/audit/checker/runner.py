"""Running the problems at each batch size, and combining the findings into one result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kfold_np.audit.checker.expectation import (
    GradientFunction,
    Problem,
    compute_expectation,
    sample_probe_batches,
)
from kfold_np.audit.checker.result import REFERENCE_TARGET, CheckResult, build_result
from kfold_np.audit.checker.verdict import (
    Finding,
    Verdict,
    classify_bias,
    classify_trend,
    get_worst_verdict,
    select_series,
)
from kfold_np.audit.estimator_adapter import EstimatorError, takes_generator
from kfold_np.audit.moments import ProgressCallback, ignore_progress
from kfold_np.errors import InputError

SAMPLE_COUNT = 400
# Sampling at the largest N has the highest precision per unit of cost.
LARGEST_SIZE_SAMPLE_COUNT = 2000
SEEDING_FUNCTIONS = {"default_rng", "RandomState", "Random", "seed", "manual_seed", "PRNGKey"}


@dataclass
class CheckRunner:
    functions: list[Callable[..., Any]]  # The user's functions.
    problems: list[Problem]
    accepted_targets: list[str]  # One of these targets must match on every problem.
    gamma: float = 1.0
    show: ProgressCallback = ignore_progress
    # If given, the expectation of each problem's function is the only target.
    references: dict[Problem, GradientFunction] = field(default_factory=dict)
    findings: dict[str, list[Finding]] = field(default_factory=dict)  # Keyed by target name.
    errors: dict[str, str] = field(default_factory=dict)  # Error messages, keyed by problem name.

    def run_check(self, sizes: Sequence[int]) -> CheckResult:
        sizes, notes = _select_sizes(self.problems[0], sizes)
        cases = [(x, N) for x in self.problems for N in sizes if max(x.max_size, sizes[0]) >= N]
        self._run_cases(cases, sizes[-1])
        if self.findings and (counterexample := self._select_counterexample()):
            trend_cases = [(counterexample.problem, N) for N in sizes[-3:]]
            self._run_cases([case for case in trend_cases if case not in cases], sizes[-1])
        self._require_verdict()
        target = self._select_target(self.accepted_targets)
        result = build_result(
            self.findings[target],
            self._select_counterexample(),
            target,
            self._find_other_target(target),
            self.gamma,
            notes + ([self._describe_errors()] if self.errors else []),
        )
        if not result and any(map(_seeds_own_generator, self.functions)):
            raise InputError(
                "no verdict: the function seeds a generator, so it draws the same numbers for "
                "every batch. Give it a parameter named rng and draw from that. With its fixed "
                f"seed, the result is:\n{result}"
            )
        return result

    def _run_cases(self, cases: list[tuple[Problem, int]], largest_size: int) -> None:
        for index, (problem, N) in enumerate(cases):

            def show_case_progress(fraction: float, index: int = index) -> None:
                self.show((index + fraction) / len(cases))

            is_largest = N == largest_size <= problem.max_size
            sample_count = LARGEST_SIZE_SAMPLE_COUNT if is_largest else SAMPLE_COUNT
            try:
                self._run_case(problem, N, sample_count, show_case_progress)
            except EstimatorError as error:
                self.errors.setdefault(problem.name, f"at N = {N}, {error}")

    def _run_case(
        self, problem: Problem, N: int, sample_count: int, show: ProgressCallback
    ) -> None:
        actual = compute_expectation(
            problem, N, takes_generator(self.functions[0]), sample_count, show
        )
        targets = {name: problem.get_target(name, N) for name in problem.targets}
        if self.references:
            reference = replace(problem, compute_gradients=self.references[problem])
            is_random = takes_generator(self.functions[1])
            expected = compute_expectation(reference, N, is_random, sample_count, show)
            targets = {REFERENCE_TARGET: expected}
        for name, target in targets.items():
            self.findings.setdefault(name, []).append(classify_bias(problem, N, actual, target))

    def _select_target(self, names: list[str]) -> str:
        """Return the target in `names` with the best verdict, and then the smallest angles."""

        def get_distance(name: str) -> tuple[Verdict, float]:
            findings = self.findings[name]
            return get_worst_verdict(findings), sum(finding.angle for finding in findings)

        return min(names, key=get_distance)

    def _find_other_target(self, target: str) -> tuple[str, Verdict] | None:
        """Return a known target that has a better verdict than the accepted `target`."""
        best = self._select_target(list(self.findings))
        verdict = get_worst_verdict(self.findings[best])
        is_better = verdict < get_worst_verdict(self.findings[target]) and not self.errors
        return (best, verdict) if is_better else None

    def _select_counterexample(self) -> Finding | None:
        """Select the most severe problem at the largest N, and then its most severe finding."""
        findings = self.findings[self._select_target(self.accepted_targets)]
        verdict = get_worst_verdict(findings)
        if verdict == Verdict.UNBIASED:
            return None

        def get_severity(index: int) -> tuple[bool, bool, bool, int, bool, float]:
            finding = findings[index]
            return (
                all(self.findings[x][index].verdict >= verdict for x in self.accepted_targets),
                finding.problem.can_rotate,
                not finding.is_sampled,
                finding.N,
                classify_trend(select_series(findings, finding.problem)) == "persists",
                round(finding.get_bias_interval(verdict)[0], 3),
            )

        indices = [i for i, finding in enumerate(findings) if finding.verdict == verdict]
        problem = findings[max(indices, key=get_severity)].problem
        series = [x for x in select_series(findings, problem) if x.verdict == verdict]
        return max(series, key=lambda x: round(x.get_bias_interval(verdict)[0], 3))

    def _require_verdict(self) -> None:
        """Raise an InputError if no finding is conclusive, or if a problem was skipped.

        The verdict "biased" remains valid, since a skipped problem cannot have a worse verdict.
        """
        findings = self.findings and self.findings[self._select_target(self.accepted_targets)]
        if not findings or (self.errors and get_worst_verdict(findings) != Verdict.BIASED):
            raise InputError(f"no verdict: {self._describe_errors()}")
        if not any(finding.is_conclusive for finding in findings):
            raise InputError(
                "no verdict: the gradients are so large that rounding or sampling error could "
                "hide any bias"
            )

    def _describe_errors(self) -> str:
        return (
            f"{len(self.errors)} of {len(self.problems)} problems were skipped "
            f"({', '.join(self.errors)}). On the first, {next(iter(self.errors.values()))}"
        )


def _select_sizes(problem: Problem, sizes: Sequence[int]) -> tuple[list[int], list[str]]:
    """Return `sizes` without each N at which all probe batches fail, such as an odd N."""
    errors = {N: error for N in sizes if (error := _find_size_error(problem, N))}
    if len(errors) == len(sizes):
        raise errors[sizes[0]]
    notes = [f"N = {', '.join(map(str, errors))} skipped: {error}" for error in errors.values()]
    return [N for N in sizes if N not in errors], notes[:1]


def _find_size_error(problem: Problem, N: int) -> EstimatorError | None:
    errors = []
    for batch in sample_probe_batches(problem.groups, N):
        try:
            problem.compute_gradients(batch[None])
            return None
        except EstimatorError as error:
            errors.append(error)
    return errors[0]


def _seeds_own_generator(function: Callable[..., Any]) -> bool:
    """Return whether the code of `function` names a seeding function. Callees are not inspected."""
    code = getattr(getattr(function, "func", function), "__code__", None)
    names = code.co_names if code and not takes_generator(function) else ()
    return not SEEDING_FUNCTIONS.isdisjoint(names)
