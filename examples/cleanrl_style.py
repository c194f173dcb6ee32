"""A CleanRL-style actor-critic loop in torch. The three lines marked `fastpg` are the adoption.

They replace the reversed loop over time, and also get time limits and filler steps right.
"""

import gymnasium as gym
import torch
from torch import nn

import fastpg

STEPS, ENVS = 32, 16
torch.manual_seed(0)
torch.set_num_threads(1)
envs = gym.make_vec("CartPole-v1", ENVS)
actor, critic = (nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, n)) for n in (2, 1))
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=0.01)

next_obs, ended = torch.tensor(envs.reset(seed=0)[0]), False
obs, actions = torch.zeros(STEPS, ENVS, 4), torch.zeros(STEPS, ENVS, dtype=torch.long)
rewards, terminated, truncated = torch.zeros(3, STEPS, ENVS)
episodes = []

for _ in range(150):
    for t in range(STEPS):
        obs[t], actions[t] = (
            next_obs,
            torch.distributions.Categorical(logits=actor(next_obs)).sample(),
        )
        outcome = envs.step(actions[t].numpy())[:4]
        next_obs, rewards[t], terminated[t], truncated[t] = map(torch.tensor, outcome)
    values, last_value = critic(obs).squeeze(-1), critic(next_obs).squeeze(-1)

    ends = fastpg.next_step_autoreset(  # fastpg
        values, terminated, truncated, last_value=last_value, ended_before=ended
    )
    advantages = fastpg.gae(rewards, values, gamma=0.99, lam=0.95, **ends)  # fastpg
    real, ended = ends["mask"], torch.logical_or(terminated[-1], truncated[-1])  # fastpg

    log_probs = torch.distributions.Categorical(logits=actor(obs)).log_prob(actions)
    policy_loss = -log_probs * (advantages - advantages[real].mean()) / advantages[real].std()
    value_loss = (values - (values.detach() + advantages)) ** 2
    optimizer.zero_grad()
    (policy_loss + 0.5 * value_loss)[real].mean().backward()
    optimizer.step()
    episodes.append(float((terminated + truncated).sum()))

length = 50 * STEPS * ENVS / sum(episodes[-50:])
print(f"mean episode length {length:.0f}")
assert length > 100
