"""Options that several algorithms have."""

from fastpg.learning.optimizers import OPTIMIZERS
from fastpg.runtime.checks import non_negative, positive
from fastpg.training.options import Option, Real, one_of

episodes_per_update = Option(10, "Whole episodes that an update takes.")
exact_discounting = Option(
    False,
    "Weight step t by a further gamma^t, as the exact gradient of the discounted return does.",
)

optimizer: Option[str] = Option("adam", "adam or sgd.", one_of(OPTIMIZERS))
learning_rate = Real(0.05, "The optimiser's step size.", non_negative)

max_kl = Real(0.01, "The mean KL divergence that one update may move the policy by.", positive)
damping = Real(0.01, "Added to the Fisher matrix; more leans to the plain gradient.", positive)
cg_iterations = Option(10, "Of conjugate gradients, to find the natural gradient.")
