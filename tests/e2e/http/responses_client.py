"""Calls /v1/responses, and validates each reply and event against openai-python's types."""

import pydantic
from openai.types.responses import Response, ResponseStreamEvent

PATH = "/v1/responses"
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


def whole(server, body):
    status, text = server.request(PATH, body)
    assert status == 200, text
    return Response.model_validate_json(text, strict=True)


def streamed(server, body):
    status, text = server.request(PATH, body | {"stream": True})
    assert status == 200, text
    events = []
    for block in text.removesuffix("\n\n").split("\n\n"):
        name, data = block.split("\n")
        events.append(EVENT.validate_json(data.removeprefix("data: "), strict=True))
        assert name == f"event: {events[-1].type}"
    assert [event.sequence_number for event in events] == list(range(len(events)))
    return events


def without_ids(response):
    return [item.model_dump(exclude={"id", "call_id"}) for item in response.output]
