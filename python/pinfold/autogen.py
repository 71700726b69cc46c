"""AutoGen: a code executor in a sandbox, and a workbench that guards another."""

import asyncio
import contextvars
import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock, CodeExecutor, CodeResult
from autogen_core.tools import (
    FunctionTool,
    StaticStreamWorkbench,
    StaticWorkbench,
    TextResultContent,
    ToolResult,
    ToolSchema,
    Workbench,
)

from ._errors import Denied
from ._guard import Guard
from ._mediator import Call, Mediator, definition
from ._results import Outcome, remarks
from ._safety import ToolSafetyPolicy
from ._waiting import Awaiting

__all__ = ["PinfoldCodeExecutor", "PinfoldWorkbench"]

_TOOL = "code_executor"


class PinfoldCodeExecutor(CodeExecutor):
    """Runs each block of Python, shell or JavaScript in a sandbox, as a call of the tool `code_executor`."""

    def __init__(self, guard: Guard, *, safety: ToolSafetyPolicy | None = None) -> None:
        self._guard, self._safety = guard, safety

    async def _run(self, block: CodeBlock) -> Outcome:
        language = block.language.strip().lower() or "python"
        if language == "bash":
            script = block.code.replace("\r\n", "\n")
            return await self._guard.run_async(["bash", "-c", "--", script], tool=_TOOL, safety=self._safety)
        return await self._guard.run_code_async(block.code, language, tool=_TOOL, safety=self._safety)

    async def execute_code_blocks(
        self, code_blocks: list[CodeBlock], cancellation_token: CancellationToken
    ) -> CodeResult:
        """Stops at the first block that fails. A denial is its output, with exit code 126."""
        output, code = "", 0
        for block in code_blocks:
            try:
                outcome = await cancellation_token.link_future(asyncio.ensure_future(self._run(block)))
                code = outcome.exit_code
                output += outcome.stdout + outcome.stderr + "".join(f"{remark}\n" for remark in remarks(outcome))
            except (Denied, ValueError) as refusal:
                code, output = 126, f"{output}pinfold: {refusal}\n"
            if code != 0:
                break
        return CodeResult(exit_code=code, output=output)

    async def start(self) -> None:
        """Each block has a sandbox of its own, so there is nothing to start."""

    async def stop(self) -> None:
        """Nor anything to stop."""

    async def restart(self) -> None:
        """Nor any state but a session's home, which stays."""


class _Results:
    def __init__(self, name: str) -> None:
        self.name = name

    def refusal(self, text: str) -> ToolResult:
        return ToolResult(name=self.name, result=[TextResultContent(content=text)], is_error=True)

    def is_error(self, result: ToolResult) -> bool:
        return result.is_error

    def map_texts(self, result: ToolResult, change: Callable[[str], str]) -> ToolResult:
        parts = [
            TextResultContent(content=change(part.content)) if isinstance(part, TextResultContent) else part
            for part in result.result
        ]
        return result.model_copy(update={"result": parts})


def _in_this_context(workbench: Workbench) -> Workbench:
    """AutoGen calls a plain function on a thread that has none of the task's context, by which a sandbox is cancelled."""

    def moved(tool: Any) -> Any:
        if type(tool) is FunctionTool and not inspect.iscoroutinefunction(tool._func):
            tool = copy.copy(tool)
            tool._func = functools.partial(contextvars.copy_context().run, tool._func)
        return tool

    if type(workbench) in (StaticWorkbench, StaticStreamWorkbench) and isinstance(workbench, StaticWorkbench):
        workbench = copy.copy(workbench)
        workbench._tools = [moved(tool) for tool in workbench._tools]
    return workbench


class PinfoldWorkbench(Workbench):
    """Judges each call of another workbench's tools by its definition, and screens the result."""

    def __init__(self, guard: Guard, workbench: Workbench) -> None:
        self._mediator, self._inner = Mediator(guard), workbench
        self._listed: list[ToolSchema] = []

    async def list_tools(self) -> list[ToolSchema]:
        self._listed = await self._inner.list_tools()
        return self._listed

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        cancellation_token: CancellationToken | None = None,
        call_id: str | None = None,
    ) -> ToolResult:
        listed = self._listed or await self.list_tools()
        definitions = [definition(it["name"], it.get("description"), it.get("parameters")) for it in listed]
        # AutoGen has no public way to a tool's function. Without it, a tool that guards itself is only judged twice.
        original = getattr(self._inner, "_override_name_to_original", {}).get(name, name)
        functions = [getattr(it, "_func", None) for it in getattr(self._inner, "_tools", []) if it.name == original]
        call = Call(name, arguments, definitions, functions, _Results(name))
        steps = self._mediator.mediate(
            Awaiting(),
            call,
            lambda: _in_this_context(self._inner).call_tool(name, arguments, cancellation_token, call_id),
        )
        result: ToolResult = await (cancellation_token or CancellationToken()).link_future(asyncio.ensure_future(steps))
        return result

    async def start(self) -> None:
        await self._inner.start()

    async def stop(self) -> None:
        await self._inner.stop()

    async def reset(self) -> None:
        await self._inner.reset()

    async def save_state(self) -> Mapping[str, Any]:
        return await self._inner.save_state()

    async def load_state(self, state: Mapping[str, Any]) -> None:
        await self._inner.load_state(state)
