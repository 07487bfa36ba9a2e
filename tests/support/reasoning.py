"""Makes a random model reason, and checks where a budget has closed that reasoning."""

import codecs

OPEN_REASONING = "{% for m in messages %}{{ m.content }}{% endfor %}<think>"


def assert_closed_at(budget, choice):
    """Takes a gRPC choice with logprobs. Returns whether the budget fell inside a character."""
    pieces = [entry.token.piece for entry in choice.logprobs]
    reasoning = b"".join(pieces[:budget])
    rest, marker, _ = b"".join(pieces[budget:]).partition(b"</think>")
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    decoder.decode(reasoning)
    unfinished = decoder.getstate()[0]
    # All that comes before the marker is the end of a character, and a line break.
    assert marker and (reasoning + rest).endswith(b"\n")
    assert len((unfinished + rest.removesuffix(b"\n")).decode()) == (1 if unfinished else 0)
    return bool(unfinished)
