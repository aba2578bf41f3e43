"""The forms of an MDP, its checks, and reading one from Gymnasium."""

import gymnasium
import numpy as np
import pandas as pd
import polars as pl
import pytest
from gymnasium.spaces import Discrete
from scipy import sparse

from fastml.rl import MDP, ValueIteration
from fastml.solvers.rl.planning import fit_value_iteration
from tests.support.rl import Scripted, random_arrays, toy

FORMS = {
    "cube": lambda table: table,
    "fortran": np.asfortranarray,
    "lists": lambda table: table.tolist(),
    "rows": lambda table: table.reshape(15, 5),
    "csr": lambda table: sparse.csr_matrix(table.reshape(15, 5)),
    "csc": lambda table: sparse.csc_array(table.reshape(15, 5)),
    "sparse cube": sparse.coo_array,
    "by action": lambda table: [sparse.csr_array(table[:, action]) for action in range(3)],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_process(form, rng):
    transitions, paid = random_arrays(5, 3)[0], rng.normal(size=(5, 3, 5))
    mdp = MDP(FORMS[form](transitions), FORMS[form](paid))
    assert (mdp.n_states, mdp.n_actions) == (5, 3)
    np.testing.assert_allclose(mdp.transitions.toarray(), transitions.reshape(15, 5))
    np.testing.assert_allclose(mdp.rewards, (transitions * paid).sum(2))


def test_rewards_by_state_and_rounded_probabilities(dtype):
    mdp = MDP(random_arrays(5, 3)[0].astype(dtype), np.arange(5))
    np.testing.assert_array_equal(mdp.rewards, np.arange(5).repeat(3).reshape(5, 3))
    np.testing.assert_allclose(mdp.transitions.sum(1), 1, rtol=1e-15)


def test_input_is_neither_changed_nor_shared():
    transitions, rewards = random_arrays(5, 3)
    rows, start = sparse.csr_array(transitions.reshape(15, 5)), np.full(5, 0.2)
    mdp = MDP(rows, rewards, start=start)
    np.testing.assert_array_equal(rows.toarray(), transitions.reshape(15, 5))
    given = rows.data, rows.indices, rows.indptr, rewards, start
    assert not any(np.shares_memory(ours, theirs) for ours in mdp.process for theirs in given)
    with pytest.raises(ValueError, match="read-only"):
        mdp.rewards[0, 0] = 1


@pytest.mark.parametrize("terminal", [4, [4], {4}, np.arange(5) == 4], ids=str)
def test_terminal_and_unavailable_rows_are_not_used(terminal):
    transitions, rewards = random_arrays(5, 3)
    available = np.ones((5, 3), bool)
    available[1, 2] = available[4] = False
    transitions[~available] = rewards[~available] = np.nan
    mdp = MDP(transitions, rewards, terminal, available=available)
    np.testing.assert_array_equal(mdp.start, [0.25] * 4 + [0])
    np.testing.assert_array_equal(np.argwhere(~mdp.available), [[1, 2]])
    assert mdp.transitions[:, [4]].nnz == mdp.transitions[12:].nnz == 0
    assert not mdp.rewards[4].any()


def changed(table, place, value):
    table = table.copy()
    table[place] = value
    return table


P, R = random_arrays(5, 3)
FAULTS = {
    "of state 3, action 1 sum to 0.9,": {"transitions": changed(P, (3, 1), P[3, 1] * 0.9)},
    "of state 2, action 0 sum to 0,": {"transitions": changed(P, (2, 0), 0)},
    "of state 0, action 2 is -0.5": {"transitions": changed(P, (0, 2), [1.5, -0.5, 0, 0, 0])},
    "of state 4, action 2 is nan": {"transitions": changed(P, (4, 2, 0), np.nan)},
    "reward of state 1, action 2 is -inf": {"rewards": changed(R, (1, 2), -np.inf)},
    "reward of state 0, action 0 is nan": {"rewards": P * np.nan},
    r"\(states, actions, states\)": {"transitions": P.transpose(1, 0, 2)},
    "one square matrix": {"transitions": [sparse.eye_array(5), sparse.eye_array(4)]},
    "real numbers": {"transitions": "lake"},
    "rewards must have shape": {"rewards": R.T},
    "shape of the transitions": {"rewards": np.zeros((5, 2, 5))},
    "Terminal states must be whole numbers from 0 to 4; got -1": {"terminal": [-1]},
    "give it as booleans": {"terminal": [0, 0, 0, 0, 1]},
    "mask of terminal states": {"terminal": [True]},
    "Start states": {"start": 5},
    "sum to 1": {"start": np.ones(5)},
    "boolean array": {"available": np.ones((5, 3))},
    "State 2 has no available action": {"available": changed(np.isfinite(R), 2, False)},
}


@pytest.mark.parametrize("message", FAULTS)
def test_bad_input_names_its_cause(message):
    with pytest.raises(ValueError, match=message):
        MDP(**{"transitions": P, "rewards": R} | FAULTS[message])


@pytest.mark.parametrize("table", [list, pd.DataFrame, lambda r: pl.DataFrame(r, orient="row")])
def test_termination_can_belong_to_an_outcome(table):
    rows = [(1, 1, 1.0, 0, 0.0, False), (0, 0, 0.5, 0, 4.0, True), (0, 0, 0.5, 0, 2.0, False)]
    mdp = MDP.from_outcomes(table(rows), start=1)
    np.testing.assert_array_equal(mdp.rewards, [[3, -np.inf], [-np.inf, 0]])
    np.testing.assert_array_equal(mdp.transitions.toarray(), [[0.5, 0], [0, 0], [0, 0], [1, 0]])
    np.testing.assert_array_equal(mdp.start, [0, 1])


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ([], ValueError, "must be rows"),
        ([(0, 0, 1, 1, 0)], ValueError, "State 1 has no available action"),
        ([(0, 0.5, 1, 0, 0)], ValueError, "Actions must be whole"),
        ([(0, 0, 1, 0, 0, 2)], ValueError, "terminated"),
        ([(0, 0, 0.5, 0, 0)], ValueError, "state 0, action 0 sum to 0.5"),
        ([(10**9, 10**9, 1, 0, 0)], MemoryError, "GB"),
    ],
)
def test_bad_outcomes(rows, error, message):
    with pytest.raises(error, match=message):
        MDP.from_outcomes(rows)


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("successors", lambda a: changed(a, 3, 6)),
        ("successors", lambda a: changed(a, 3, -1)),
        ("successors", lambda a: a.astype(np.int64)),
        ("indptr", lambda a: changed(a, 3, 10**9)),
        ("indptr", lambda a: a[:-1]),
        ("probabilities", lambda a: a / 2),
        ("outcome_rewards", lambda a: a + 1),
        ("outcome_rewards", lambda a: a[1:]),
        ("rewards", lambda a: changed(a, 0, np.nan)),
        ("rewards", lambda a: changed(a, 0, -np.inf)),
        ("start", lambda a: a[1:]),
    ],
)
def test_an_edited_process_reaches_no_kernel(field, change):
    process = MDP(P, P).process
    with pytest.raises(ValueError, match=r"process|start"):
        fit_value_iteration(process._replace(**{field: change(getattr(process, field))}), 0.9)


@pytest.mark.parametrize(
    ("name", "value"),
    [("FrozenLake-v1", 0.542026), ("Taxi-v4", 6.327464), ("CliffWalking-v1", -12.247898)],
)
def test_gymnasium_termination_is_honoured(name, value):
    solved = ValueIteration(0.99).fit(gymnasium.make(name))
    assert toy(name).start @ solved.value_ == pytest.approx(value, abs=1e-6)


def test_a_table_in_spaces_that_do_not_start_at_zero():
    env = Scripted(Discrete(3, start=10), Discrete(2, start=-1), 10, None)
    env.P = {10: {-1: [(1, 10, 0, False)], 0: [(1, 11, 0, False)]}, 11: {-1: [(1, 99, 8, True)]}}
    solved = ValueIteration(0.5).fit(MDP.from_gymnasium(env))
    np.testing.assert_allclose(solved.value_, [4, 8, 0])
    np.testing.assert_array_equal(solved.predict([10, 11]), [0, -1])


def test_a_table_that_is_not_the_problem_is_refused():
    doubled = gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda r: 2 * r)
    for env, message in [
        (doubled, "TransformReward may change"),
        (gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle"),
        (gymnasium.make("Blackjack-v1"), "no table"),
        (gymnasium.make("CartPole-v1"), "must be discrete"),
    ]:
        with pytest.raises(ValueError, match=message):
            MDP.from_gymnasium(env)
