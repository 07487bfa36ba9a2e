"""--chat-template: what the template is given, and the limits on what it may do."""

import openai
import pytest

from tests.support.grpc_client import connect, pb
from tests.support.openai_client import openai_client
from tests.support.server import Server

HI = [{"role": "user", "content": "Hi"}]
# It has no tools, and takes one system message, which must come first. The variable `hazard` makes
# it exceed a limit.
TEMPLATE = """\
{%- macro again() %}{{ again() }}{% endmacro %}
{%- if hazard == 'loops' %}
    {%- for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}
{%- elif hazard == 'recurses' %}{{ again() }}
{%- elif hazard == 'writes' %}
    {%- set line = 'x' * 99999 %}{% for a in range(99999) %}{{ line }}{% endfor %}
{%- endif %}
{%- if refuse %}{{ raise_exception('not today') }}{% endif %}
{{- greeting }}
{%- for message in messages %}
    {%- if message.role == 'developer' or message.role == 'system' and not loop.first %}
        {{- raise_exception('the system message must come first') }}
    {%- endif %}
    {{- message.role }}:{{ message.content or '' }}
    {%- for call in message.tool_calls or [] %}{{ call.function.arguments.city }}{% endfor %};
{%- endfor %}"""


@pytest.fixture(scope="module")
def server(tiny_model, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "chat.jinja"
    template.write_text(TEMPLATE)
    with Server(tiny_model, "--threads", 1, "--chat-template", template) as server:
        yield server


def test_a_given_template_gets_its_variables_and_may_refuse(server):
    def chat(client, **variables):
        return client.chat.completions.create(
            model="any",
            messages=HI,
            max_tokens=1,
            extra_body={"chat_template_kwargs": variables},
        )

    with openai_client(server) as client:
        assert chat(client, greeting="Ahoy").usage.prompt_tokens == len("Ahoyuser:Hi;")
        with pytest.raises(openai.BadRequestError, match="not today"):
            chat(client, refuse=True)


def test_past_tool_arguments_reach_the_template_as_an_object(server):
    arguments = '{"city": "Oslo"}'
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    history = [{"role": "assistant", "content": None, "tool_calls": [call]}]
    assert server.render(history) == "assistant:Oslo;"
    message = {"role": "assistant", "tool_calls": [{"name": "f", "arguments_json": arguments}]}
    with connect(server) as stub:
        tokens = stub.Tokenize(pb.TokenizeRequest(messages=[message])).token_ids
    assert list(tokens) == server.tokenize("assistant:Oslo;")


def test_developer_messages_suit_a_template_with_one_leading_system_message(server):
    messages = [{"role": "developer", "content": "B"}, *HI, {"role": "developer", "content": "C"}]
    expected = "system:A\n\nB;user:Hi;user:C;"
    assert server.render([{"role": "system", "content": "A"}, *messages]) == expected
    body = {"instructions": "A", "input": messages, "max_output_tokens": 1}
    usage = server.call("/v1/responses", body)["usage"]
    assert usage["input_tokens"] == len(server.tokenize(expected))


def test_a_hosted_tool_is_left_out_so_a_template_without_tools_still_serves(server):
    body = {"input": "Hi", "max_output_tokens": 1, "tools": [{"type": "web_search"}]}
    usage = server.call("/v1/responses", body)["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (len("user:Hi;"), 1)


@pytest.mark.parametrize(
    ("hazard", "limit"), [("loops", "steps"), ("recurses", "depth"), ("writes", "output")]
)
def test_a_template_that_exceeds_a_limit_fails_only_its_request(server, hazard, limit):
    body = {"messages": HI, "chat_template_kwargs": {"hazard": hazard}}
    assert limit in server.refusal("/v1/chat/completions", body)["message"]
    assert server.render(HI) == "user:Hi;"
