"""Token-level advantages for a language model, on [batch, tokens] with a response mask.

Prompt, tool-output and padding tokens are masked, so credit passes over them undiscounted.
"""

import numpy as np

import fastpg

#                 prompt  reply  tool   reply  padding
mask = np.array([[0, 0, 1, 1, 0, 0, 1, 1, 0], [0, 0, 0, 1, 1, 1, 0, 0, 0]])
scores = np.array([1.0, -1.0])
values = np.where(mask, 0.25, np.nan)  # whatever lies under the mask is never read

# A masked step does not exist, nor does its reward: the score goes on the last unmasked token.
last_token = mask.shape[1] - 1 - mask[:, ::-1].argmax(axis=1)
rewards = np.zeros(mask.shape)
rewards[np.arange(len(mask)), last_token] = scores

advantages = fastpg.gae(rewards, values, gamma=1.0, lam=1.0, mask=mask, axis=-1, last_value=0)
print(advantages)
print(fastpg.normalize_advantages(advantages, mask=mask).round(2))
assert np.array_equal(advantages, mask * (scores[:, None] - 0.25))
