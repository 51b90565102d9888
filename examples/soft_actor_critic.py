"""Teach an agent to swing a pendulum up and hold it there, by soft actor-critic.

python examples/soft_actor_critic.py --episodes 25
"""

import argparse
import math
from typing import Literal as L
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from tqdm import trange

import shapetape as st
from shapetape import Dim, Tape, Tensor1D, Tensor2D, nn, optim
from shapetape.distributions import Normal

T = TypeVar("T", bound=Tape)

DISCOUNT, TARGET_ENTROPY = 0.98, -1.0
PENDULUMS, TICKS, BATCH = 8, 200, 128


class Row(Dim): ...


class Pendulums:
    """Pendulums side by side, each with a motor that is too weak to lift it in one swing. Angle 0 is up."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.angle, self.spin = rng.uniform(-math.pi, math.pi, PENDULUMS), rng.uniform(-1, 1, PENDULUMS)

    def observe(self) -> NDArray[np.float64]:
        """A row of three numbers between -1 and 1 for each."""
        return np.stack([np.cos(self.angle), np.sin(self.angle), self.spin / 8], axis=1)

    def turn(self, torque: NDArray[np.float32]) -> NDArray[np.float64]:
        """Apply torques between -1 and 1 for one tick, and give the rewards, which are at most 0."""
        tilt = (self.angle + math.pi) % math.tau - math.pi
        rewards: NDArray[np.float64] = -(tilt**2 + 0.1 * self.spin**2 + 0.004 * torque**2)
        self.spin = np.clip(self.spin + 0.75 * np.sin(self.angle) + 0.3 * torque, -8, 8)
        self.angle = self.angle + 0.05 * self.spin
        return rewards


class Transitions(NamedTuple):
    """A batch of single steps."""

    states: Tensor2D[Row, L[3]]
    actions: Tensor1D[Row]
    rewards: Tensor1D[Row]
    next_states: Tensor2D[Row, L[3]]


class Actor(nn.Module):
    """A normal distribution for each state, squashed between -1 and 1."""

    def __init__(self) -> None:
        self.net = nn.Linear(3, 64) >> nn.ReLU() >> nn.Linear(64, 64) >> nn.ReLU() >> nn.Linear(64, 2)

    def forward(
        self, states: Tensor2D[Row, L[3], T], rng: np.random.Generator
    ) -> tuple[Tensor1D[Row, T], Tensor1D[Row, T]]:
        """An action for each state, and the logarithm of its density."""
        mean, log_scale = self.net(states).unbind(axis=1)
        normal = Normal(mean, log_scale.clamp(-10, 2).exp())
        drawn = normal.rsample(rng)
        log_slope = 2 * (math.log(2) - drawn - (-2 * drawn).softplus())
        return drawn.tanh(), normal.log_prob(drawn) - log_slope


class Critics(nn.Module):
    """Two estimates of an action's value. The lower one is used, since errors favour the higher."""

    def __init__(self) -> None:
        self.nets = [
            nn.Linear(4, 64) >> nn.ReLU() >> nn.Linear(64, 64) >> nn.ReLU() >> nn.Linear(64, 1)
            for _ in range(2)
        ]

    def forward(self, states: Tensor2D[Row, L[3], T], actions: Tensor1D[Row, T]) -> Tensor2D[Row, L[2], T]:
        both = st.concat(states, actions[:, None], axis=1)
        return st.concat(self.nets[0](both), self.nets[1](both), axis=1)


def train(episodes: int, rng: np.random.Generator) -> list[float]:
    """The mean return of each episode."""
    actor, critics, log_temperature = Actor(), Critics(), nn.Parameter(st.zeros())
    target = optim.AveragedModel(critics, decay=0.995)
    critic_optimizer = optim.Adam(critics, lr=2e-3)
    actor_optimizer = optim.Adam([*actor.parameters(), log_temperature], lr=2e-3)
    act = st.compile(actor)

    @st.compile
    def learn(batch: Transitions) -> None:
        temperature = log_temperature.exp().detach()
        next_actions, next_log_probs = actor(batch.next_states, rng)
        next_values = target(batch.next_states, next_actions).min(axis=1) - temperature * next_log_probs
        # Without detach(), the next line would raise: the actor took part, on states that were not traced.
        goal = (batch.rewards + DISCOUNT * next_values).detach()
        errors = critics(batch.states.trace(), batch.actions.trace()) - goal[:, None]
        critic_optimizer.step(errors.square().mean().backward(wrt=critics))

        states = batch.states.trace()
        actions, log_probs = actor(states, rng)
        actor_loss = (temperature * log_probs - critics(states, actions).min(axis=1)).mean()
        temperature_loss = -log_temperature * (log_probs.detach().trace().mean() + TARGET_ENTROPY)
        actor_optimizer.step((actor_loss + temperature_loss).backward(wrt=actor_optimizer))
        target.update_parameters(critics)

    # Each row is a state, an action, a reward and the next state.
    memory, filled, returns = np.zeros((episodes * TICKS * PENDULUMS, 8), np.float32), 0, []
    for _ in (bar := trange(episodes, unit="episode")):
        pendulums, total = Pendulums(rng), 0.0
        for _ in range(TICKS):
            states = pendulums.observe()
            actions = act(Tensor2D[Row, L[3]](states), rng)[0].numpy()
            rewards = pendulums.turn(actions)
            memory[filled : filled + PENDULUMS] = np.column_stack(
                [states, actions, rewards, pendulums.observe()]
            )
            filled, total = filled + PENDULUMS, total + rewards.mean()
            rows = Tensor2D[Row, L[8]](memory[rng.integers(filled, size=BATCH)])
            learn(Transitions(rows[:, :3], rows[:, 3], rows[:, 4], rows[:, 5:]))
        returns.append(total)
        bar.set_postfix(reward=f"{total:.0f}", refresh=False)
    return returns


def main() -> None:
    """Read the command line, train and report."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--episodes", type=int, default=25)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.episodes < 1 or args.seed < 0:
        parser.error("there must be at least 1 episode, and the seed must be at least 0")

    st.seed(args.seed)
    returns = train(args.episodes, np.random.default_rng(args.seed))
    print(f"mean return: {returns[0]:.0f} at first, {returns[-1]:.0f} at last")


if __name__ == "__main__":
    main()
