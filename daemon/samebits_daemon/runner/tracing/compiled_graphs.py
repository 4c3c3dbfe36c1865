"""The graphs that Inductor would be given, run op by op, and the regions that they are cut into."""

import linecache
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx

from samebits_daemon.model.traces import Site
from samebits_daemon.runner.tracing.value_recorder import Graph
from samebits_daemon.torch_core.errors import UnsupportedError
from samebits_daemon.torch_core.ops import is_view

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_NEVER_NAMED = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[2]}/", "<")


@dataclass(frozen=True)
class RunGraph:
    """One run of a forward or a backward graph."""

    values: dict[fx.Node, Any]
    ops: dict[fx.Node, tuple[Site, int]]  # those that compute, with their positions

    def region(self, ops: Collection[fx.Node]) -> tuple[fx.GraphModule, list[Tensor]]:
        """A graph of only these ops, and the inputs that it had in this run."""
        graph, inputs = fx.Graph(), list[Tensor]()
        inside: dict[fx.Node, None] = {}
        for node in self.values:
            if node in ops or (_only_selects(node) and node.args[0] in inside):
                inside[node] = None
        copies: dict[fx.Node, fx.Node] = {}
        for node in dict.fromkeys(n for each in inside for n in each.all_input_nodes):
            if node not in inside:
                if not isinstance(self.values[node], Tensor):
                    raise UnsupportedError(f"{node.name} is not a tensor, so no region can take it")
                copies[node] = graph.placeholder(node.name)
                inputs.append(self.values[node].detach())
        for node in inside:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta = {}
        used = (node for node in inside if any(user not in inside for user in node.users))
        graph.output([copies[node] for node in used if isinstance(self.values[node], Tensor)])
        return fx.GraphModule(torch.nn.Module(), graph), inputs


class GraphRunner:
    """A backend for torch.compile that compiles nothing, and keeps every value."""

    def __init__(self, modules: Mapping[str, torch.nn.Module], recorded: Graph) -> None:
        self._paths = {str(id(module)): path for path, module in modules.items()}
        self._recorded = recorded
        self.runs: list[RunGraph] = []

    def backend(self) -> Callable[..., Any]:
        from torch._dynamo.backends.common import aot_autograd
        from torch._functorch._aot_autograd.utils import make_boxed_func

        def compiler(backward: bool, module: fx.GraphModule, _inputs: object) -> Any:
            return make_boxed_func(partial(self._run, module, backward))

        return aot_autograd(
            fw_compiler=lambda *given: compiler(False, *given),
            bw_compiler=lambda *given: compiler(True, *given),
        )

    def _run(self, module: fx.GraphModule, backward: bool, *inputs: Any) -> Any:
        interpreter = fx.Interpreter(module, garbage_collect_values=False)
        outputs, ops = interpreter.run(*inputs), {}
        for node, value in interpreter.env.items():
            if isinstance(node.target, torch._ops.OpOverload):
                site = self._site(node, backward)
                args, kwargs = interpreter.fetch_args_kwargs_from_env(node)
                self._recorded.add(node.target, args, kwargs, value, site)
                if not _only_selects(node):
                    ops[node] = site, self._recorded.position
        self.runs.append(RunGraph(interpreter.env, ops))
        return outputs

    def _site(self, node: fx.Node, backward: bool) -> Site:
        modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or ()
        # A module's key is its id, with a suffix if it is called again.
        known = [path for key in modules if (path := self._paths.get(key.partition("@")[0]))]
        frames: Sequence[tuple[str, str]] = _FRAME.findall(node.meta.get("stack_trace") or "")
        site = Site(backward, known[-1] if known else "")
        for file, line in reversed(frames):
            if not file.startswith(_NEVER_NAMED):
                code = linecache.getline(file, int(line)).strip()
                return site._replace(source=f"{file}:{line}", code=code)
        return site


def _only_selects(node: fx.Node) -> bool:
    is_op = isinstance(node.target, torch._ops.OpOverload)
    return node.target is operator.getitem or (is_op and is_view(node.target))
