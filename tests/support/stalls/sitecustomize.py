"""Notes each step that holds a bridge's event loop for long. Python loads it from PYTHONPATH.

It measures the CPU time of the loop's thread, so a loaded machine does not count against a step.
"""

import functools
import os
import sys
import time

LIMIT_SECONDS = 0.25


class Stopwatch:
    """A trio instrument."""

    def before_task_step(self, task):
        self.modules, self.began = len(sys.modules), time.thread_time()

    def after_task_step(self, task):
        spent = time.thread_time() - self.began
        # An import is paid once, and no caller controls its size.
        if spent > LIMIT_SECONDS and len(sys.modules) == self.modules:
            frames = [f"{frame.f_code.co_name}:{line}" for frame, line in task.iter_await_frames()]
            with open(os.environ["STALLS_FILE"], "a") as file:
                print(f"{spent:.2f} s in {task.name}, before {' > '.join(frames)}", file=file)


class AtLoad:
    """Waits for a bridge to load its engine, since an unused one must not import trio."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "mcp_agents.commands.lifetime":
            import trio

            trio.run = functools.partial(trio.run, instruments=[Stopwatch()])


sys.meta_path.insert(0, AtLoad)
