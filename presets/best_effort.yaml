# For a pipeline that must have a record from every text. Read `altered` to see which values gave way.
description: Extraction that is always valid in time, even if values must be shortened
extends: extraction
may_shorten: true
