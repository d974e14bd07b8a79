"""Pass 2: from a formula to its normal form, which has no "and", "or" or "not" left at its top level.

"A string and not x" becomes one `StringShape` with the excluded word x.
"""
