"""The records and constants that Python and the kernels share. Importing them costs nothing."""

# ruff: noqa: F403
from fastpg.records.heads import *
from fastpg.records.hosts import *
from fastpg.records.launch import *
from fastpg.records.policies import *
from fastpg.records.rollouts import *
from fastpg.records.sequences import *
from fastpg.records.training import *
