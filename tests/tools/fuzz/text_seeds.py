"""Seeds and dictionary words for the targets that read templates and models' replies."""

import json
from collections.abc import Iterator

from tests.parity.text import template_cases as cases
from tests.parity.text.template_conversations import PARAMETERS
from tests.support.scripted_styles import STYLES, calls_text, chat_template

TEMPLATE_WORDS = ["{{", "}}", "{%", "%}", "{%-", "-%}", "{#", "#}", " | ", " is ", "[::-1]", "**"]
REPLY_WORDS = [
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "<|python_tag|>"),
    *("<function=f>", "<function=g>", "</function>", "<parameter=", "</parameter>"),
    *("[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", '"name": "f"', '"arguments": ', '"parameters": '),
    *('"$ref": "#/properties/', '"anyOf": [', '"allOf": [', "\\u00e9"),
]


def template_seeds() -> Iterator[bytes]:
    def seed(source: str, variables: dict[str, object]) -> bytes:
        used = {name: value for name, value in variables.items() if name in source}
        return source.encode() + b"\xff" + json.dumps(used).encode()

    variables = cases.VARIABLES | {"messages": cases.MESSAGES, "tools": cases.TOOLS}
    expressions = [f"{{{{ {line} }}}}" for line in cases.EXPRESSIONS]
    templates = [chat_template(style, "template") for style in STYLES]
    for source in [*expressions, *cases.STATEMENTS, *cases.FAILURES, *templates]:
        yield seed(source, variables)


def reply_seeds() -> Iterator[bytes]:
    calls = [("f", {"text": 'é\n"', "number": 1.5, "list": [{}]}), ("g", {"days": 2})]
    # STYLES is in the order of ToolStyle, which starts with none.
    for number, style in enumerate(STYLES, start=1):
        text = calls_text(style, *calls)
        for phase, start in enumerate(["<think>\nHm.\n</think>\n\n", "Hm.</think>So.\n", ""]):
            reply = bytes([number + 6 * phase, 3]) + (start + text).encode()
            yield reply
            yield reply + b"\xff" + json.dumps(PARAMETERS).encode()
