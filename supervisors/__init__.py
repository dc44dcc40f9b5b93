"""Supervision for trio programs: named task trees, on-demand resources and whole process trees."""

from supervisors.on_demand import Generation, OnDemand, TooManyFailures
from supervisors.process import (
    KeeperUnavailable,
    OutputTooLarge,
    ProcessTree,
    adopt_orphans,
    open_process_tree,
    raise_descriptor_limit,
    run_process_tree,
    spawn_independent,
)
from supervisors.tree import (
    Child,
    Node,
    Supervisor,
    named,
    open_companions,
    open_supervisor,
    snapshot,
)

__all__ = [
    "Child",
    "Generation",
    "KeeperUnavailable",
    "Node",
    "OnDemand",
    "OutputTooLarge",
    "ProcessTree",
    "Supervisor",
    "TooManyFailures",
    "adopt_orphans",
    "named",
    "open_companions",
    "open_process_tree",
    "open_supervisor",
    "raise_descriptor_limit",
    "run_process_tree",
    "snapshot",
    "spawn_independent",
]
