"""Short ways to write the schemas that many tests need."""


def record(optional=(), **fields):
    required = [name for name in fields if name not in optional]
    return {"type": "object", "properties": fields, "required": required, "additionalProperties": False}


def array(items, **more):
    return {"type": "array", "items": items, **more}


def unique(items, **more):
    return array(items, uniqueItems=True, **more)
