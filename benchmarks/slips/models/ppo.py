"""Proximal policy optimisation: a recurrent actor and critic, advantages, and the clipped loss."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

import shapetape as st
from shapetape import Dim, Index2D, OwnedTape, Tape, Tensor0D, Tensor2D, Tensor3D, nn

T = TypeVar("T", bound=Tape)
rng = np.random.default_rng(0)


class Steps(Dim, varying=True): ...


class Envs(Dim): ...


class Observation(Dim): ...


class Hidden(Dim): ...


class Actions(Dim): ...


@dataclass
class Config:
    observation: Observation = Observation(5)
    hidden: Hidden = Hidden(8)
    actions: Actions = Actions(3)
    discount: float = 0.99
    clip: float = 0.2


class Agent(nn.Module):
    def __init__(self, cfg: Config) -> None:
        self.encoder = nn.Linear(cfg.observation, 2 * cfg.hidden)
        self.memory = nn.LSTM(2 * cfg.hidden, cfg.hidden)
        self.actor = nn.Linear(cfg.hidden, cfg.actions)
        self.critic = nn.Linear(cfg.hidden, 1)

    def forward(
        self, seen: Tensor3D[Steps, Envs, Observation, T]
    ) -> tuple[Tensor3D[Steps, Envs, Actions, T], Tensor2D[Steps, Envs, T]]:
        h, _ = self.memory(self.encoder(seen).tanh())
        return self.actor(h).log_softmax(-1), self.critic(h).squeeze(-1)


def advantages_of(
    rewards: Tensor2D[Steps, Envs], values: Tensor2D[Steps, Envs], cfg: Config
) -> Tensor2D[Steps, Envs]:
    steps, envs = rewards.shape
    following = st.concat([values[1:], st.zeros(1, envs)], axis=0)
    surprises = rewards + cfg.discount * following - values
    advantages, running = st.zeros(steps, envs), st.zeros(envs)
    for t in reversed(range(steps)):
        running = surprises[t] + cfg.discount * 0.95 * running
        advantages[t] = running
    return advantages


def clipped_loss(
    agent: Agent,
    seen: Tensor3D[Steps, Envs, Observation],
    actions: Index2D[Steps, Envs],
    old_log_probs: Tensor2D[Steps, Envs],
    rewards: Tensor2D[Steps, Envs],
    cfg: Config,
) -> Tensor0D[OwnedTape]:
    log_probs, values = agent(seen.trace())
    advantages = advantages_of(rewards, values.detach(), cfg)
    taken = log_probs.take_along_axis(actions.unsqueeze(-1), axis=-1).squeeze(-1)
    ratio = (taken - old_log_probs).exp()
    gain = st.minimum(ratio * advantages, ratio.clamp(1 - cfg.clip, 1 + cfg.clip) * advantages)
    entropy = -(log_probs.exp() * log_probs).sum(axis=-1)
    return nn.mse_loss(values, advantages + values.detach()) - (gain + 0.01 * entropy).mean()


def main() -> None:
    cfg = Config()
    steps, envs = Steps(6), Envs(4)
    seen, actions = st.randn(rng, steps, envs, cfg.observation), st.randint(rng, 0, cfg.actions, steps, envs)
    old, rewards = -st.rand(rng, steps, envs), st.randn(rng, steps, envs)
    print(clipped_loss(Agent(cfg), seen, actions, old, rewards, cfg).item())


if __name__ == "__main__":
    main()
