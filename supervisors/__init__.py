"""Supervision for trio programs: named task trees, on-demand resources and whole process trees."""

from supervisors.on_demand import Generation, OnDemand, TooManyFailures
from supervisors.process import (
    OutputTooLarge,
    ProcessTree,
    adopt_orphans,
    open_process_tree,
    run_process_tree,
    spawn_independent,
)
from supervisors.tree import Child, Node, Supervisor, open_companions, open_supervisor, snapshot

__all__ = [
    "Child",
    "Generation",
    "Node",
    "OnDemand",
    "OutputTooLarge",
    "ProcessTree",
    "Supervisor",
    "TooManyFailures",
    "adopt_orphans",
    "open_companions",
    "open_process_tree",
    "open_supervisor",
    "run_process_tree",
    "snapshot",
    "spawn_independent",
]
