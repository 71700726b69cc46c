"""Holds parts of requests to the official SDKs' own types: `shapes.py < parts.json`, each part being [kind, value]."""

import json
import sys

from anthropic.types.beta import BetaToolResultBlockParam
from openai.types.responses import ResponseInputItemParam
from pydantic import TypeAdapter

KINDS = {"result": TypeAdapter(BetaToolResultBlockParam), "item": TypeAdapter(ResponseInputItemParam)}

for kind, value in json.load(sys.stdin):
    KINDS[kind].validate_python(value)
