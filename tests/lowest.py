"""Print the lowest declared version of each dependency that needs no torch, for pip to install."""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    for requirement in (*project["dependencies"], *project["optional-dependencies"]["hub"]):
        name, lowest = re.match(r"([\w-]+)>=([\w.]+)", requirement).groups()
        print(f"{name}=={lowest}")
