import json

import jsonschema

from examples import demo


def test_the_demo_prints_valid_json_and_nothing_else(capsys):
    demo.main()
    person = json.loads(capsys.readouterr().out)
    jsonschema.validate(person, demo.SCHEMA)
    assert (person["name"], person["age"]) == ("Mara Olsen", 34)
