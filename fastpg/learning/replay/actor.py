"""Moving a policy towards the actions that the critics prefer."""

import math
from collections.abc import Callable

import numpy as np

from fastpg.learning.gradients import parameter_units
from fastpg.learning.losses import Loss, clipped_surrogate
from fastpg.learning.minibatches import Lesson, Minibatches, make_behavior, make_trainee
from fastpg.learning.moves import allowed_params
from fastpg.learning.optimizers import Adam
from fastpg.learning.replay.steps import Paths, Steps
from fastpg.learning.replay.whitening import Whitening
from fastpg.policies.base import Policy
from fastpg.policies.standardizer import Standardizer
from fastpg.records import Decisions
from fastpg.runtime.arrays import Array

_DRAWS = 4  # actions that are compared in each state
_VISITS, _MOST_EPOCHS = 480, 3  # a round's states times its epochs
_BATCH_SIZE, _RATE = 160, 2.5e-3
_SLOWING = 1.4  # it slows faster than the critics do, so that it does not chase their errors
_PULL_TO_EVEN, _PULL_TO_RANGE = 0.1, 0.3  # the anchors' weights, beside advantages of about 1
_ANCHOR_REACH = 2.0  # standard deviations
_CLIP_RANGE = 0.6


def _surrogate(log_ratio: Array, advantage: Array, clip_range: float) -> Array:
    """An anchor may start so unlikely that its ratio would overflow within a round."""
    return clipped_surrogate(np.minimum(log_ratio, 20), advantage, clip_range)


_SURROGATE = Loss(_surrogate)


class Actor:
    """A working copy of a policy, which takes states and learns on whitened observations.

    It follows the likelihood-ratio gradient of several draws in each state, so any action suits.
    That gradient vanishes once all the draws are alike, so each state also has an *anchor* to
    imitate: choices at random, and amounts within the range that has been tried.
    """

    def __init__(self, policy: Policy, adam: Adam, typical: Steps, steps: Steps, key: int) -> None:
        self._adam, self._policy = adam, policy.copy()
        policy, model, actions = self._policy, self._policy.model, policy.action_format
        policy.key, policy.draws = key, 0
        policy.bounds = Policy.bounds  # the user's are for raw parameters, and apply at the end
        seen = typical.states[:, : model.inputs]
        self._whitening = None if model.table else Whitening(model.inputs)
        if self._whitening:
            self._whitening.fit(seen, len(steps.states))
            policy.params = self._converted(policy.params, self._whitening.white_layer)
            model.standardizer = Standardizer(model.inputs, model.hidden[0])

        output_units = policy.distribution.output_units(policy.given_own)
        self._units = parameter_units(policy, seen, output_units, by_fan_in=False)
        self._units[model.size :] = 0  # the noise would collapse, so the learner schedules it
        tried = steps.actions.min(axis=0), steps.actions.max(axis=0)
        self._range = np.clip(tried, actions.low, actions.high)
        self._reach = np.zeros(actions.size)  # an anchor any farther would have no probability
        std = policy.distribution.std(policy.own_params(policy.params))
        np.place(self._reach, actions.choices == 0, _ANCHOR_REACH * std if std.size else 0)
        self._even = policy.copy()
        self._even.params = np.append(np.zeros(model.size), policy.params[model.size :])

    @property
    def params(self) -> Array:
        """As the user's policy would have them."""
        if not self._whitening:
            return self._policy.params
        return self._converted(self._policy.params, self._whitening.raw_layer)

    def draw(self, states: Array, masks: Array) -> tuple[Array, Array]:
        """An action for each state, and its log-probability."""
        return self._policy.choose(self._seen(states), masks)[1:]

    def as_judged(self, steps: Steps) -> tuple[Array, Array]:
        """The next actions and the steps' log-ratios, for the policy that the critics value.

        With choices alone that is the greedy one, which is deployed. A random one can fly well by
        mixing its choices, while its likeliest ones crash.
        """
        policy, seen = self._policy, self._seen(steps.states)
        greedy = policy.action_format.discrete
        following = policy.choose(self._seen(steps.next_states), steps.next_masks, greedy=greedy)[1]
        if greedy:
            agrees = (policy.choose(seen, steps.masks, greedy=True)[1] == steps.actions).all(axis=1)
            return following, np.where(agrees, 0.0, -np.inf)
        log_probs = policy.log_probs_of(steps.decisions(seen), policy.params)
        return following, log_probs - steps.log_probs

    def lesson(
        self,
        paths: Paths,
        value_of: Callable[[Array, Array], Array],
        pace: float,
        rng: np.random.Generator,
    ) -> Lesson:
        """Training on states of these paths, which the caller must run and then give to `adopt`.

        As `pace` falls from 1, it takes shorter steps, and sees more states fewer times.
        """
        epochs = math.ceil(_MOST_EPOCHS * pace)
        picked = rng.choice(np.argwhere(paths.live), _VISITS // epochs).T
        states, masks = paths.steps.states[*picked], paths.steps.masks[*picked]
        policy, seen = self._policy, self._seen(states)
        rows, all_masks = (np.tile(each, (_DRAWS + 1, 1)) for each in (seen, masks))
        _, draws, _ = policy.choose(rows[len(seen) :], all_masks[len(seen) :])
        values = value_of(np.tile(states, (_DRAWS, 1)), draws).reshape(_DRAWS, -1)
        pull = _PULL_TO_EVEN if policy.action_format.choices.any() else _PULL_TO_RANGE
        weights = np.append(np.full(len(seen), _DRAWS * pull), _comparable(values))
        shown = np.concatenate([self._anchors(seen, masks), draws])

        minibatches = Minibatches(epochs, _BATCH_SIZE, _RATE * pace**_SLOWING)
        key = (policy.key + policy.draws) % 2**63
        training = self._units, self._adam, minibatches, key
        trainee = make_trainee(policy.model, policy.params, *training, rows, weights, [_CLIP_RANGE])
        taken = Decisions(rows, all_masks, masks.shape[1], shown)
        behavior = make_behavior(policy, trainee, taken, policy.log_probs_of(taken, policy.params))
        return Lesson(trainee, _SURROGATE, policy.model, behavior)

    def adopt(self, lesson: Lesson) -> None:
        policy, size = self._policy, self._policy.model.size
        params = np.append(lesson.trainee.model.params[:size], policy.params[size:])
        policy.params = allowed_params(policy, params)

    def _seen(self, states: Array) -> Array:
        observations = np.ascontiguousarray(states[:, : self._policy.model.inputs])
        return self._whitening(observations) if self._whitening else observations

    def _converted(self, params: Array, convert: Callable[[Array], Array]) -> Array:
        params = params.copy()
        first_layer = self._policy.model.matrices(params)[0]
        first_layer[:] = convert(first_layer)
        return params

    def _anchors(self, seen: Array, masks: Array) -> Array:
        actions = self._policy.action_format
        modes = self._policy.choose(seen, masks, greedy=True)[1]
        anchors = modes.clip(*self._range).clip(modes - self._reach, modes + self._reach)
        if actions.choices.any():
            anchors = np.where(actions.choices > 0, self._even.choose(seen, masks)[1], anchors)
        return np.asarray(anchors, actions.dtype)


def _comparable(values: Array) -> Array:
    """Advantages of about 1, so that states near the goal, where little is at stake, count too."""
    advantages = values - values.mean(axis=0)
    stakes = np.sqrt(np.square(advantages).mean(axis=0))
    return np.asarray(2 * advantages / (stakes + (stakes.mean() or 1)))
