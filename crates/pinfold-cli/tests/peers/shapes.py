"""`shapes.py KIND < parts.json` prints whether each part of a request has the type that its official SDK gives it."""

import json
import sys

from anthropic.types.beta import BetaToolResultBlockParam
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter, ValidationError

shape = TypeAdapter({"result": BetaToolResultBlockParam, "item": ResponseInputItemParam}[sys.argv[1]])


def fits(part):
    try:
        shape.validate_python(part)
    except ValidationError:
        return False
    return True


print(json.dumps([fits(part) for part in json.load(sys.stdin)]))
