from collections.abc import Sequence

from edge_agent.analysis.nilm.solvers.problem import Problem, States

MAX_CHAIN_STATES: int
MAX_JOINT_STATES: int

def viterbi(problem: Problem, stretch: int | None = None) -> States: ...
def viterbi_each(problems: Sequence[Problem]) -> list[States]: ...
