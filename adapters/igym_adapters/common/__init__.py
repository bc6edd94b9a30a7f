"""What the scaffolds share: prompts, the briefing, default caps and text helpers.

    texts = await Prompts.load(ctx, Path(__file__).with_name("prompts.toml"), override=prompts)
    briefing = await brief(ctx, texts)
    caps = Caps(ctx, steps, default_steps=20, default_seconds=86_400)
    while not (left := await caps.left(done)).spent:
        request = texts.render("draft", briefing=briefing.text, budget=left.describe(texts))
        reply = await ctx.llm(request)
        plan, code = plan_and_code(reply.text)
        ...

Prompts
    A TOML file of Jinja templates, `name = '''...'''`, which holds all of a scaffold's wording.
    The run stores them. A user's file may use the placeholders and attributes that the built-in
    template of the same name uses. The names in this folder's prompts.toml are taken.
brief
    `.task` (instruction, submission, how it is scored), `.environment` (workspace, packages,
    hardware, network), `.data` (a preview, or ""), and `.text`, which is all three.
    Raise `task_too_long(overflow)` when a request with nothing else in it is still too long.
Caps
    A scaffold's own step and time caps, which apply only when the user gives no limit.
    `Left` has `.steps`, `.seconds`, `.budget`, `.spent`, `.timeout(s)` and `.describe(texts)`.
settings
    Annotations for numbers, and for files that are checked before a run starts.
Recorder
    For a scaffold with one workspace: submits each new version, and words its verdict.
carries_on
    Whether to go on from `ctx.attempts()` and `ctx.conversations()`, after a restart.
Replies
    `plan_and_code` and `find_script` find the one whole program in a reply, `code_blocks` every
    fence. `apply_reply` makes the changes that a reply asks for in some files.
Text
    `fenced`, `clip` and `duration`, which templates have as filters.
"""

from igym.formatting import clip
from igym_adapters.common.briefing import Briefing, brief, task_too_long
from igym_adapters.common.caps import Caps, Left
from igym_adapters.common.edits import EditError, apply_reply, has_edits, named_files
from igym_adapters.common.prompts import Prompts
from igym_adapters.common.recorder import Recorder
from igym_adapters.common.replies import code_blocks, find_script, language_of, plan_and_code
from igym_adapters.common.restarts import carries_on
from igym_adapters.common.text import duration, fenced

__all__ = [
    "Briefing", "Caps", "EditError", "Left", "Prompts", "Recorder", "apply_reply", "brief",
    "carries_on", "clip", "code_blocks", "duration", "fenced", "find_script", "has_edits",
    "language_of", "named_files", "plan_and_code", "task_too_long",
]  # fmt: skip
