"""The records and constants that Python and the kernels share. Importing them costs nothing."""

# ruff: noqa: F403
from fastpg.layouts.hosts import *
from fastpg.layouts.launch import *
from fastpg.layouts.policies import *
from fastpg.layouts.rollouts import *
from fastpg.layouts.sequences import *
from fastpg.layouts.training import *
