"""Plan the treatment of a chronic illness: `python examples/treatment_planning.py`.

The illness, the treatments and every number are invented. This is not medical advice.

Each month a patient has a severity, and a strain that treatment has put on the body. The strong
drug works best, but it adds strain, and it cannot be given at the highest. The reward is the
quality of the month lived. A cure or death ends the course.
"""

from itertools import product

import numpy as np

from fastml.rl import MDP, MonteCarloEvaluation, QLearning, ValueIteration, evaluate_policy

SEVERITIES = ["mild", "moderate", "severe", "critical"]
STRAINS = ["none", "some", "high"]
TREATMENTS = ["rest", "gentle", "strong"]
REST, GENTLE, STRONG = range(3)
SHAPE = len(SEVERITIES), len(STRAINS)

GAMMA = 0.99  # a month
QUALITY = [0.9, 0.75, 0.5, 0.25]  # of a month at each severity, before strain
QUALITY_LOST = 0.1  # to each level of strain
CURE = 1 / (1 - GAMMA)  # all months to come, in full health
# For each treatment, the chances that the illness eases and worsens, and that the strain does.
ILLNESS = [(0.02, 0.20), (0.15, 0.13), (0.45, 0.08)]
STRAIN = [(0.70, 0.00), (0.15, 0.05), (0.00, 0.60)]
FRAILTY = 0.12  # what each level of strain adds to the chance of worsening


def steps(down: float, up: float) -> list[tuple[int, float]]:
    return [(-1, down), (0, 1 - down - up), (1, up)]


def illness() -> MDP:
    outcomes = []
    for state, (severity, strain) in enumerate(np.ndindex(SHAPE)):
        for treatment in (REST, GENTLE) if strain == len(STRAINS) - 1 else (REST, GENTLE, STRONG):
            eases, worsens = ILLNESS[treatment]
            changes = product(steps(eases, worsens + FRAILTY * strain), steps(*STRAIN[treatment]))
            for (sicker, chance), (wearier, further_chance) in changes:
                cured, dead = severity + sicker < 0, severity + sicker == len(SEVERITIES)
                after = np.ravel_multi_index((severity + sicker, strain + wearier), SHAPE, "clip")
                reward = QUALITY[severity] - QUALITY_LOST * strain + CURE * cured
                outcomes.append(
                    (state, treatment, chance * further_chance, after, reward, cured or dead)
                )
    return MDP.from_outcomes(outcomes, start=np.ravel_multi_index((2, 0), SHAPE))


def main() -> dict[str, float]:
    mdp = illness()
    plan = ValueIteration(GAMMA).fit(mdp)
    print("The best treatment of an invented illness, by severity and strain:\n")
    print(" " * 10 + "".join(f"{strain:8}" for strain in STRAINS))
    for severity, row in zip(SEVERITIES, plan.policy_.reshape(SHAPE), strict=True):
        print(f"{severity:10}" + "".join(f"{TREATMENTS[treatment]:8}" for treatment in row))

    policies = {
        "value iteration": plan.policy_,
        "Q-learning": QLearning(GAMMA, n_episodes=200_000, random_state=0).fit(mdp).policy_,
        "always gentle": np.full(mdp.n_states, GENTLE),
        "strong if allowed": np.where(mdp.available[:, STRONG], STRONG, GENTLE),
    }
    print("\nDiscounted months in full health for a severe case: exact, and from 10,000 courses\n")
    values = {}
    for name, policy in policies.items():
        values[name] = mdp.start @ evaluate_policy(mdp, policy, GAMMA)
        trial = MonteCarloEvaluation(policy, GAMMA, random_state=0).fit(mdp)
        estimate = f"{trial.start_value_:.1f} +- {trial.start_standard_error_:.1f}"
        print(f"{name:18}{values[name]:6.1f}   {estimate}")
    return values


if __name__ == "__main__":
    main()
