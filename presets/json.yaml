# An object and not any JSON value: allowed a scalar, a model answers `false` and stops.
description: The default, allowing only a JSON object
extends: default
constraint:
  json_schema: {type: object}
