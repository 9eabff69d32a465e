"""Bound JSON against the `jsonschema` package."""

import json
import random

import jsonschema
import pytest
from text.binding.random_schemas import random_schema, random_value


def dump(value, **layout):
    return json.dumps(value, ensure_ascii=False, **layout)


def validator_of(schema):
    return jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)(schema)


def check_walks(schema, walks):
    validator = validator_of(schema)
    for walk in walks:
        value = json.loads(walk["text"])
        assert not walk["ended"] or validator.is_valid(value), (schema, walk["text"])


def check(bind, schema, values):
    """The binding takes exactly the valid ones."""
    result = bind(schema=schema, texts=[dump(value) for value in values], walks=20)
    validity = [validator_of(schema).is_valid(value) for value in values]
    assert list(zip(values, result["accepts"], strict=True)) == list(zip(values, validity, strict=True))
    assert True in validity and False in validity
    check_walks(schema, result["walks"])


def test_real_schemas(bind, outside_data):
    cases = [json.loads(line) for line in (outside_data / "schemas.jsonl").read_text().splitlines()]
    missed = {}
    for case in cases:
        result = bind(schema=case["schema"], texts=[dump(test["data"]) for test in case["tests"]], walks=2)
        if "error" in result:
            missed[case["name"]] = result["error"]
            continue
        for test, accepted in zip(case["tests"], result["accepts"], strict=True):
            assert test["valid"] or not accepted, (case["name"], test["data"])
            if test["valid"] and not accepted:
                missed[case["name"]] = "a valid instance is not accepted"
        check_walks(case["schema"], result["walks"])
    print(f"{len(cases) - len(missed)} of {len(cases)} schemas pass", json.dumps(missed, indent=1))
    assert len(missed) <= 0.06 * len(cases)


@pytest.mark.parametrize("negations", [False, True])
def test_random_schemas(bind, negations):
    """Nothing invalid ever passes. Everything valid does, unless a negation narrows the schema."""
    generator = random.Random(5)
    valid = accepted = 0
    for _ in range(1000):
        schema = random_schema(generator, negations)
        values = [random_value(generator) for _ in range(30)]
        # Required keys must come in the schema's order, so each value is tried in several.
        orders = [[dump(shuffled(value, generator)) for _ in range(12)] for value in values]
        result = bind(schema=schema, texts=sum(orders, []), walks=4)
        check_walks(schema, result.get("walks", []))
        validator = validator_of(schema)
        for index, value in enumerate(values):
            is_valid = validator.is_valid(value)
            is_accepted = any(result.get("accepts", [])[12 * index : 12 * index + 12])
            assert is_valid == is_accepted or (is_valid and negations), (schema, value, result.get("error"))
            valid += is_valid
            accepted += is_accepted
    assert accepted > 0.85 * valid > 1000


def shuffled(value, generator):
    if isinstance(value, dict):
        return {key: shuffled(value[key], generator) for key in generator.sample(list(value), len(value))}
    return [shuffled(item, generator) for item in value] if isinstance(value, list) else value


NUMBERS = [0, 1, -1, 7, 10, 99, 100, 101, 1000, -40, -41, 0.1, 0.3, 0.999, -0.5, 1.5, 2**63 - 1, 2**63]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": -40, "maximum": 100},
        {"type": "integer", "exclusiveMinimum": 0, "multipleOf": 5},
        {"type": "integer", "maximum": 2**63 - 1},
        {"type": "number", "minimum": 0.1, "exclusiveMaximum": 1},
        {"type": "number", "exclusiveMinimum": -41, "maximum": 0.3},
        {"type": "number", "multipleOf": 0.5, "maximum": 1000},
        {"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 1, "exclusiveMinimum": True},
        {"enum": [7, 0.3, -41, 2**63]},
        {"type": "integer", "not": {"enum": [0, 100]}},
    ],
    ids=json.dumps,
)
def test_numbers(bind, schema):
    check(bind, schema, NUMBERS)


def test_a_pattern_meets_a_length(bind):
    schema = {"type": "string", "pattern": "^(ab)+😀?$", "minLength": 5, "maxLength": 6}
    check(bind, schema, ["abab", "abab😀", "ababab", "ababab😀", "ababa"])


def test_an_escape_is_one_character_and_hides_no_key(bind):
    texts = [r'"\ud83d\ude00\u00e9"', r'"\n\/"', r'"\ud83d\ude00"', r'"\ud83da"', '"a\nb"']
    assert bind(schema={"minLength": 2, "maxLength": 2}, texts=texts)["accepts"] == [1, 1, 0, 0, 0]
    schema = {"properties": {"a": {"type": "integer"}}, "additionalProperties": True}
    texts = ['{"a": 1, "b": ""}', r'{"\u0061": ""}', '{"a": 1, "a": ""}']
    assert bind(schema=schema, texts=texts)["accepts"] == [1, 0, 0]


def test_required_keys_keep_their_order_and_others_go_anywhere(bind):
    schema = {"properties": {key: {} for key in "abc"}, "required": ["c", "a"], "additionalProperties": {}}
    texts = [dump(dict.fromkeys(keys), indent=2) for keys in ["abc", "bac", "xacb", "ca"]]
    assert bind(schema=schema, texts=texts)["accepts"] == [1, 1, 1, 0]


def test_keys_are_invented_only_where_a_schema_invites_them(bind):
    listed = {"properties": {"a": {}}}
    schemas = [
        listed,
        {"allOf": [listed, {"required": ["b"]}]},
        listed | {"minProperties": 2},
        {"type": "object"},
    ]
    assert [bind(schema=one, texts=['{"a": 1, "b": 2}'])["accepts"][0] for one in schemas] == [0, 1, 1, 1]


def test_keys_from_a_list_come_once_each(bind):
    schema = {"propertyNames": {"enum": ["a", "b"]}, "minProperties": 2}
    texts = ['{"b": 1, "a": 1}', '{"a": 1, "a": 1}', '{"a": 1, "c": 1}']
    assert bind(schema=schema, texts=texts)["accepts"] == [1, 0, 0]


def test_a_tree(bind):
    children = {"type": "array", "items": {"$ref": "#/$defs/a%20node"}}
    node = {"type": "object", "properties": {"children": children}, "additionalProperties": False}
    values = [{}, {"children": [{"children": [{}]}, {}]}, {"children": [{"children": [1]}]}]
    check(bind, {"$defs": {"a node": node}, "$ref": "#/$defs/a%20node"}, values)


def test_what_could_never_end_is_never_begun(bind):
    endless = {"type": "object", "properties": {"next": {"$ref": "#endless"}}, "required": ["next"]}
    schema = {"properties": {"a": {"$anchor": "endless", **endless}}, "type": "object"}
    check(bind, schema, [{}, {"a": {"next": {}}}])


def test_alternatives_that_part_only_at_the_end_of_deep_nesting(bind):
    options = [{"type": "object", "properties": {"x": {"$ref": "#"}}, "required": [key]} for key in "abc"]
    deep = '{"x": ' * 60 + '{"a": 1}' + ', "b": 1}' * 60
    assert bind(schema={"anyOf": options}, texts=[deep, deep.replace("a", "d")])["accepts"] == [True, False]


def test_free_values_do_not_nest_without_end(bind):
    assert bind(schema={}, texts=["[" * depth + "]" * depth for depth in (64, 65)])["accepts"] == [
        True,
        False,
    ]
    chain = {"type": "object", "properties": {"c": {"$ref": "#"}}}
    texts = ['{"c": ' * depth + "{}" + "}" * depth for depth in (64, 65)]
    assert bind(schema=chain, texts=texts)["accepts"] == [True, False]


def test_a_union_of_many_tagged_objects(bind):
    options = [{"properties": {"kind": {"const": f"k{n}"}, f"f{n}": {"type": "integer"}}} for n in range(100)]
    schema = {"type": "object", "required": ["kind"], "oneOf": options}
    check(bind, schema, [{"kind": "k7", "f7": 1}, {"kind": "k7", "f7": ""}, {"kind": "k100"}])


def test_large_unions_without_a_required_tag(bind):
    def fields(n):
        return {f"a{n}": {"type": "integer"}, f"b{n}": {"type": "string"}}

    by_key = [{"type": "object", "properties": fields(n), "required": [f"a{n}"]} for n in range(30)]
    check(bind, {"oneOf": by_key}, [{"a7": 1, "b7": ""}, {"a7": 1, "a8": 1}])
    by_default = [{"type": "object", "properties": {"kind": {"const": n}} | fields(n)} for n in range(30)]
    check(bind, {"oneOf": by_default}, [{"kind": 7, "b7": ""}, {"b7": ""}])
    check(bind, {"oneOf": [{"const": f"c{n}", "title": "C"} for n in range(3000)]}, ["c2999", "c"])


def test_a_set_of_listed_values(bind):
    schema = {"type": "array", "items": {"enum": ["a", "b", 1, 1.0]}, "uniqueItems": True, "minItems": 2}
    check(bind, schema, [["b", 1, "a"], ["a"], ["a", "a"], [1, "b"], [1, 1]])


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("date", "2024-02-29", "2100-02-29"),
        ("time", "23:59:01.5+02:00", "24:00:00Z"),
        ("date-time", "2000-02-29T08:30:00Z", "2021-04-31T08:30:00Z"),
        ("duration", "P1Y2MT3H", "PT"),
        ("email", "ada.l+x@mail.example.org", "ada..l@example.org"),
        ("hostname", "a-1.example.org", "-a.example.org"),
        ("ipv4", "10.0.255.1", "10.0.256.1"),
        ("ipv6", "fe80::1:ab", "1::2::3"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123e4567"),
        ("uuid4", "123e4567-e89b-42d3-a456-426614174000", "123e4567-e89b-12d3-a456-426614174000"),
        ("uri", "https://u@example.org:80/a%20b?q=1#x", "example.org/a"),
        ("uri-reference", "../a?b", "a b"),
        ("json-pointer", "/a~1b/0", "/a~2"),
        ("regex", r"^(ab|[a-z]+)\d{2,10}$", "(a"),
    ],
)
def test_formats(bind, name, good, bad):
    result = bind(schema={"type": "string", "format": name}, texts=[dump(good), dump(bad)], walks=50)
    assert result["accepts"] == [True, False]
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    for walk in result["walks"]:
        assert not walk["ended"] or checker.conforms(json.loads(walk["text"]), name)


def inside(schema):
    return {"type": "object", "properties": {"x": schema}}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (inside({"contains": {}}), "'contains' at #/properties/x"),
        (inside({"uniqueItems": True}), "'uniqueItems' at #/properties/x"),
        (inside({"minProperties": 3}), "'minProperties' at #/properties/x"),
        (inside({"unevaluatedProperties": False}), "'unevaluatedProperties' at #/properties/x"),
        (inside({"pattern": r"(a)\1"}), "'pattern' at #/properties/x"),
        (inside({"type": "text"}), "'type' at #/properties/x"),
        (inside({"maxLength": -1}), "'maxLength' at #/properties/x"),
        (inside({"$ref": "https://example.org/x.json"}), "'$ref' at #/properties/x"),
        (inside("string"), "#/properties/x is no schema"),
        ({"$defs": {"p": {"$ref": "#/$defs/q"}, "q": {"$ref": "#/$defs/p"}}, "$ref": "#/$defs/p"}, "circle"),
        ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, "circle"),
        ({"type": "integer", "minimum": 1.2, "maximum": 1.8}, "no JSON value"),
        ({"type": "integer", "not": {"multipleOf": 2}}, "'not' at #"),
        ({"enum": list(range(100_000))}, "more than 100000 values"),
        (
            {"allOf": [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(40)]},
            "'anyOf'",
        ),
        ({"type": "string", "pattern": "^(ab)+$", "minLength": 10**9}, "too complex"),
        (
            inside({"format": "time", "type": "string", "maxLength": 8}) | {"required": ["x"]},
            "at #/properties/x",
        ),
        ({"name": "city", "schema": {"type": "string"}}, "no JSON Schema"),
        ([], "must be an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(bind, schema, words):
    assert words in bind(schema=schema)["error"]
