"""Draws JSON Schemas from the keywords that the server enforces, and values that may satisfy them.

Nothing here decides what is valid. That is left to jsonschema.
"""

import random
from typing import Any

Schema = Any

KEYS = ["a", "ab", "b", "x1", "x2", "é", 'q"', "a/b"]
LETTERS = ["a", "b", "x", "1", " ", '"', "\\", "\n", "/", "é", "日", "😀", "{", ",", "<"]
NUMBERS = [0, 1, 2, 3, 6, -1, -12, 100, 0.5, -0.25, 2.5, 1e-8, 5e-8, 1e-7, 15 * 10**15, 2**53 + 1]
# Each pattern comes with some texts that match it.
PATTERNS = {
    "^[a-c]+$": ["a", "abc"],
    "^x[0-9]$": ["x1"],
    "^a": ["a", 'a"\n'],
    "b$": ["\\b"],
    "1": ['"1"'],
    "^a|b$": ["a😀", "éb"],
    r'^"[^"]*"$': ['""', '"\\"'],
    r"^\S+( \S+)?$": ["é 日", "\\"],
    r"^(?!a)(?=.*1).{2,4}$": ["b1", '1"/'],
    r"^\D\W?$": ["é\n", "x"],
    r"^(\\|\n|é|😀){2}$": ["\\\n", "😀é"],
    r"^[\s\S]{2,20}$": ["\n\n"],
}
FORMATS = {
    "date": ["2024-02-29"],
    "time": ["23:59:01.5+02:00"],
    "date-time": ["1999-12-31T00:00:00Z"],
    "duration": ["P1DT2M", "P3W"],
    "email": ["a.b+c@d-e.org"],
    "ipv4": ["10.0.0.255"],
    "ipv6": ["::1", "1:2::ffff:1.2.3.4"],
    "uuid": ["123e4567-e89b-12d3-a456-426614174000"],
    "uri": ["a:b", "https://u@x.org:80/%20?q#f"],
    "uri-reference": ["../a?b", ""],
    "uri-template": ["/a{?b,c*}"],
    "json-pointer": ['/a~1"/0'],
    "relative-json-pointer": ["0#", "12/a"],
    "regex": [r"^(a|\d+)$"],  # last, since only the plainer ones can be written
}
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


class SchemaGenerator:
    """An `explicit` schema states each type, and what other items and properties may be.

    The server narrows nothing in such a schema, so every valid value can be written.
    """

    def __init__(self, seed: int, explicit: bool) -> None:
        self.random = random.Random(seed)
        self.explicit = explicit
        self.refers = False

    def maybe(self, chance: float = 0.3) -> bool:
        return self.random.random() < chance

    def some(self, items: Any, most: int) -> list[Any]:
        return self.random.sample(list(items), self.random.randint(1, most))

    def document(self, kind: str | None = None) -> Schema:
        schema = self.typed(kind or self.random.choice(TYPES[2:]), 2)
        if self.refers:
            schema["$defs"] = {"part": self.typed(self.random.choice(TYPES[2:]), 1)}
        return schema

    def schema(self, depth: int) -> Schema:
        if self.maybe(0.08):
            self.refers = True
            return {"$ref": "#/$defs/part"}
        if self.maybe(0.06):
            return self.maybe(0.7)
        if self.maybe(0.12):
            values = [self.any_value(1) for _ in range(3)]
            return {"enum": values} if self.maybe(0.6) else {"const": values[0]}
        kinds = TYPES if depth > 0 else TYPES[:5]
        if self.maybe(0.15):
            options = [self.typed(self.random.choice(kinds), depth - 1) for _ in range(2)]
            return {self.random.choice(["anyOf", "oneOf"]): options}
        return self.typed(self.random.choice(kinds), depth)

    def typed(self, kind: str, depth: int) -> Schema:
        schema = self.keywords(kind, depth)
        if self.explicit or self.maybe(0.8):
            schema["type"] = [kind, "null"] if kind != "null" and self.maybe(0.1) else kind
        for applicator in ["allOf", "anyOf", "oneOf"]:
            if self.maybe(0.12):
                count = self.random.randint(2, 3)
                schema[applicator] = [self.keywords(kind, depth - 1) for _ in range(count)]
        if kind in TYPES[2:5] and self.maybe(0.1):
            schema["enum"] = [self.value(schema, {}, 0) for _ in range(6)]
        return schema

    def counts(self, name: str, most: int) -> Schema:
        schema = {f"min{name}": self.random.randint(0, 2)} if self.maybe() else {}
        return schema | ({f"max{name}": self.random.randint(1, most)} if self.maybe() else {})

    def keywords(self, kind: str, depth: int) -> Schema:
        if kind == "string":
            schema = self.counts("Length", self.random.choice([4, 40]))
            if self.maybe():
                schema["pattern"] = self.random.choice(list(PATTERNS))
            if self.maybe(0.2):
                schema["format"] = self.random.choice(
                    list(FORMATS)[: -1 if self.explicit else None]
                )
            return schema
        if kind in ("integer", "number"):
            low, high = sorted(self.random.sample(NUMBERS, 2))
            bounds = {self.random.choice(["minimum", "exclusiveMinimum"]): low}
            bounds[self.random.choice(["maximum", "exclusiveMaximum"])] = high
            schema = {name: bound for name, bound in bounds.items() if self.maybe(0.6)}
            return schema | ({"multipleOf": self.random.randint(2, 6)} if self.maybe(0.2) else {})
        if kind == "array":
            return self.array_keywords(depth)
        return self.object_keywords(depth) if kind == "object" else {}

    def array_keywords(self, depth: int) -> Schema:
        schema = self.counts("Items", 4)
        if self.maybe():
            schema["prefixItems"] = [self.schema(depth - 1) for _ in self.some("ab", 2)]
        if self.maybe(0.6) or (self.explicit and "prefixItems" in schema):
            schema["items"] = self.schema(depth - 1)
        if not self.explicit and self.maybe(0.1):
            schema["unevaluatedItems"] = self.schema(depth - 1)
        return schema

    def object_keywords(self, depth: int) -> Schema:
        schema = self.counts("Properties", 4)
        if self.maybe(0.7):
            schema["properties"] = {key: self.schema(depth - 1) for key in self.some(KEYS, 4)}
        if self.maybe(0.6):
            schema["required"] = self.some(schema.get("properties", KEYS), 1)
            schema["required"] += [key for key in KEYS[:3] if self.maybe(0.1)]
        if self.maybe(0.2):
            patterns = self.some(PATTERNS, 2)
            schema["patternProperties"] = {text: self.schema(depth - 1) for text in patterns}
        if self.maybe(0.4) or self.explicit:
            schema["additionalProperties"] = self.maybe(0.6) and self.schema(depth - 1)
        if self.maybe(0.1):
            names = [{"enum": self.some(KEYS, 6)}, {"maxLength": 2}, {"pattern": "^[a-c]+$"}]
            schema["propertyNames"] = self.random.choice(names)
        if not self.explicit and self.maybe(0.1):
            schema["unevaluatedProperties"] = self.schema(depth - 1)
        return schema

    def any_value(self, depth: int) -> Any:
        return self.value(
            {"type": self.random.choice(TYPES if depth > 0 else TYPES[:5])}, {}, depth
        )

    def value(self, schema: Schema, document: Schema, depth: int = 3) -> Any:
        """Returns a value that follows some of the schema's keywords, and so may be valid."""
        if not isinstance(schema, dict) or depth < 0:
            return self.any_value(0)
        if "$ref" in schema:
            return self.value(document["$defs"]["part"], document, depth - 1)
        if "const" in schema or "enum" in schema:
            return self.random.choice(schema.get("enum") or [schema["const"]])
        for applicator in ["allOf", "anyOf", "oneOf"]:
            if applicator in schema:
                schema = self.random.choice(schema[applicator]) | schema
        kinds = schema.get("type", TYPES[:5])
        match kinds if isinstance(kinds, str) else self.random.choice(kinds):
            case "boolean":
                return self.maybe(0.5)
            case "integer":
                return int(self.random.choice(NUMBERS))
            case "number":
                return self.random.choice(NUMBERS)
            case "string":
                known = FORMATS.get(schema.get("format")) or PATTERNS.get(schema.get("pattern"))
                letters = self.random.choices(LETTERS, k=self.random.randint(0, 4))
                return self.random.choice(known or ["".join(letters)])
            case "array":
                items = [*schema.get("prefixItems", []), *[schema.get("items")] * 3]
                count = self.random.randint(0, 3)
                return [self.value(item, document, depth - 1) for item in items[:count]]
            case "object":
                listed = schema.get("properties", {})
                keys = [key for key in KEYS if self.maybe(0.5 if key in listed else 0.1)]
                keys += schema.get("required", [])
                self.random.shuffle(keys)
                others = schema.get("additionalProperties")
                return {
                    key: self.value(listed.get(key, others), document, depth - 1) for key in keys
                }
        return None
