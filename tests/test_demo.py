import json

import jsonschema

from examples import agent, demo


def test_the_demo_prints_valid_json_and_nothing_else(capsys):
    demo.main()
    person = json.loads(capsys.readouterr().out)
    jsonschema.validate(person, demo.SCHEMA)
    assert (person["name"], person["age"]) == ("Mara Olsen", 34)


def test_the_agent_calls_both_tools_and_answers_from_their_results(capsys):
    agent.main()
    *calls, answer = capsys.readouterr().out.split("}\n")
    assert [call.partition(" ->")[0] for call in calls] == [
        "get_weather({'city': 'Oslo'})",
        "get_time({'city': 'Lima'})",
    ]
    assert "-3" in answer and "9:20" in answer
