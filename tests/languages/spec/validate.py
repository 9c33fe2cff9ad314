"""Checks a description against OpenAPI 3.1's own schema, and each example against its schema."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema_rs
import schemathesis

SPEC: dict[str, Any] = json.loads(Path(sys.argv[1]).read_text())


def objects(value: object, place: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(value, dict):
        yield place, value
        for name, inner in value.items():
            yield from objects(inner, f"{place} {name}")
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from objects(inner, f"{place} {index}")


def resolve(value: dict[str, Any]) -> dict[str, Any]:
    if "$ref" not in value:
        return value
    target = SPEC
    for name in value["$ref"].split("/")[1:]:
        target = target[name]
    return target


def main() -> None:
    schemathesis.openapi.from_dict(SPEC).validate()
    checked, mistakes = 0, []
    for place, holder in objects(SPEC, "#"):
        resolve(holder)
        if "schema" not in holder:
            continue
        schema = {**holder["schema"], "components": SPEC["components"]}
        validator = jsonschema_rs.Draft202012Validator(schema, validate_formats=True)
        examples = [resolve(it)["value"] for it in holder.get("examples", {}).values()]
        for example in examples + ([holder["example"]] if "example" in holder else []):
            checked += 1
            mistakes += [f"{place}: {error.message}" for error in validator.iter_errors(example)]
    if mistakes or not checked:
        sys.exit("\n".join([f"of {checked} examples:", *mistakes]))


if __name__ == "__main__":
    main()
