"""The actions. Each takes the strings of its input, and returns its observation."""

import difflib
import inspect
import os
import posixpath
import shlex
import shutil
from collections import defaultdict
from collections.abc import Awaitable, Callable

import igym
from igym.errors import RequestRejected
from igym_adapters.common import Prompts, find_script, language_of
from igym_adapters.mlab.assistant import BLOCK, TEMPERATURE, Assistant
from igym_tools import python, read_file, shell, write_file

FINAL_ANSWER = "Final Answer"
TOLD = {tool.name for tool in (python, read_file, shell, write_file)}
"""The tools whose result is an action's observation."""
_MOST_LINES = 100
_MOST_BLOCKS = 10
_LONGEST_SCRIPT = 400_000


class Actions:
    """MLAB's actions, which the model chooses from by name."""

    def __init__(self, ctx: igym.Context, texts: Prompts, assistant: Assistant, brief: str) -> None:
        self._ctx = ctx
        self._texts = texts
        self._assistant = assistant
        self._brief = brief
        self._backups: defaultdict[str, list[str]] = defaultdict(list)
        self._timeout = 0.0
        self.changed_files = False
        """Whether the last action may have changed a file."""
        self.code = ""
        """What the last action ran."""
        self._table: dict[str, Callable[..., Awaitable[str]]] = {
            "List Files": self.list_files,
            "Copy File": self.copy_file,
            "Execute Script": self.execute_script,
            "Inspect Script Lines": self.inspect_lines,
            "Understand File": self.understand_file,
            "Edit Script (AI)": self.edit_script,
            "Undo Edit Script": self.undo_edit,
            "Request Help": self.request_help,
            FINAL_ANSWER: self.final_answer,
            # As in the original, the prompt leaves these out, but for Reflection with retrieval.
            "Reflection": self.reflect,
            "Read File": self.read,
            "Write File": self.write,
            "Append File": self.append,
            "Python REPL": self.repl,
            "Edit Script Segment (AI)": self.edit_segment,
            "Append Summary to Research Log": self.append_to_log,
            "Retrieval from Research Log": self.retrieve,
        }

    def find(self, name: str) -> str | None:
        """The action of this name in any letter case, as the table spells it."""
        return next((known for known in self._table if known.lower() == name.lower()), None)

    def keys(self, name: str) -> list[str]:
        return list(inspect.signature(self._table[name]).parameters)

    async def run(self, name: str, arguments: dict[str, str], timeout: float) -> str:
        """Take an action and return its observation, which may describe a failure."""
        self._timeout, self.changed_files, self.code = timeout, False, ""
        try:
            return await self._table[name](**arguments)
        except (igym.ToolError, RequestRejected, OSError, ValueError) as error:
            return self._texts.render("failed", error=error)

    # Files

    async def list_files(self, dir_path: str) -> str:
        return str(await self._ctx.call(read_file, path=dir_path or "."))

    async def read(self, file_name: str) -> str:
        return str(await self._ctx.call(read_file, path=file_name))

    async def write(self, file_name: str, content: str) -> str:
        self.changed_files = True
        return await self._ctx.call(write_file, path=file_name, content=content)

    async def append(self, file_name: str, content: str) -> str:
        self.changed_files = True
        await self._ctx.workspace.write(file_name, content, append=True)
        return self._texts.render("done")

    async def copy_file(self, source: str, destination: str) -> str:
        self.changed_files = True
        await self._ctx.call(copy, source=source, destination=destination)
        return self._texts.render("done")

    async def inspect_lines(
        self, script_name: str, start_line_number: str, end_line_number: str
    ) -> str:
        start, end = self._range(start_line_number, end_line_number, _MOST_LINES)
        return str(await self._ctx.call(read_file, path=script_name, start=start, end=end))

    async def understand_file(self, file_name: str, things_to_look_for: str) -> str:
        most = _MOST_BLOCKS * BLOCK
        text = await self._ctx.workspace.read(file_name, limit=most + 1)
        if not text.strip() or "\0" in text:
            raise self._error("not_text", file=file_name)
        notes = await self._assistant.read(file_name, text[:most], things_to_look_for)
        return self._texts.render("understood", notes=notes, partial=len(text.encode()) > most)

    # Running code

    async def execute_script(self, script_name: str) -> str:
        self.code = await self._ctx.workspace.read(script_name, limit=_LONGEST_SCRIPT)
        self.changed_files = True
        command = f"python -u -- {shlex.quote(script_name)}"
        return str(await self._ctx.call(shell, command=command, timeout=self._timeout))

    async def repl(self, command: str) -> str:
        self.code, self.changed_files = command, True
        return str(await self._ctx.call(python, code=command, timeout=self._timeout))

    # Editing

    async def edit_script(self, script_name: str, edit_instruction: str, save_name: str) -> str:
        old = await self._script(script_name)
        new = await self._rewrite(old, edit_instruction, save_name, segment=False)
        return await self._save(old, new, save_name)

    async def edit_segment(
        self,
        script_name: str,
        start_line_number: str,
        end_line_number: str,
        edit_instruction: str,
        save_name: str,
    ) -> str:
        start, end = self._range(start_line_number, end_line_number, None)
        old = await self._script(script_name)
        lines = old.splitlines(keepends=True)
        part = "".join(lines[start - 1 : end])
        lines[start - 1 : end] = [await self._rewrite(part, edit_instruction, save_name, True)]
        return await self._save(old, "".join(lines), save_name)

    async def undo_edit(self, script_name: str) -> str:
        if not (backups := self._backups[posixpath.normpath(script_name)]):
            raise self._error("no_backup", file=script_name)
        await self.write(script_name, backups[-1])
        return self._texts.render("undone", file=script_name, code=backups.pop())

    async def _script(self, name: str, missing: str = "") -> str:
        try:
            text = await self._ctx.workspace.read(name, limit=_LONGEST_SCRIPT + 1)
        except FileNotFoundError:
            return missing
        if len(text.encode()) > _LONGEST_SCRIPT or "\0" in text:
            raise self._error("not_a_script", file=name)
        return text

    async def _rewrite(self, code: str, instruction: str, name: str, segment: bool) -> str:
        request = self._texts.render(
            "edit", file=name, code=code, instruction=instruction, segment=segment
        )
        messages = [igym.system(self._brief), igym.user(request)]
        reply = await self._ctx.llm(messages, temperature=TEMPERATURE)
        for languages in () if reply.refusal else ([language_of(name)], None):
            if script := find_script(reply.text, languages, truncated=reply.truncated):
                return script.code
        raise self._error("no_code", truncated=reply.truncated)

    async def _save(self, old: str, new: str, name: str) -> str:
        replaced = await self._script(name, missing=old)
        await self.write(name, new)
        self._backups[posixpath.normpath(name)].append(replaced)
        lines = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="")
        return self._texts.render("edited", file=name, diff="\n".join(list(lines)[2:]))

    # The rest

    async def reflect(self, things_to_reflect_on: str) -> str:
        return await self._assistant.reflect(things_to_reflect_on)

    async def append_to_log(self, content: str) -> str:
        self._assistant.log.append(content)
        return self._texts.render("done")

    async def retrieve(self, current_plan: str) -> str:
        return await self._assistant.retrieve(current_plan)

    async def request_help(self, request: str) -> str:
        return self._texts.render("no_help")

    async def final_answer(self, final_answer: str) -> str:
        return final_answer

    def _range(self, start: str, end: str, most: int | None) -> tuple[int, int]:
        first, last = (int(n) if n.strip().isdecimal() else 0 for n in (start, end))
        if not 1 <= first <= last or (most and last - first > most):
            raise self._error("bad_range", most=most)
        return first, last

    def _error(self, prompt: str, /, **values: object) -> igym.ToolError:
        return igym.ToolError(self._texts.render(prompt, **values))


@igym.tool(idempotent=True, version="1")
def copy(workspace: igym.ToolContext, source: str, destination: str) -> None:
    """Copy a file. Copying one onto itself leaves it as it is."""
    with workspace.open(source) as reading, workspace.open(destination, "ab") as writing:
        if not os.path.sameopenfile(reading.fileno(), writing.fileno()):
            writing.truncate(0)
            shutil.copyfileobj(reading, writing)
