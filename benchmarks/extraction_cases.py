"""Short texts with the fields to extract. The people and events are made up; texts and labels are
model-written.

Each record starts with open-ended fields, which are not scored, so that they can starve those that are.
"""

import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field


class Person(BaseModel):
    summary: str = Field(description="One short sentence about the person.")
    skills: list[str]
    name: str = Field(description="First and last name.")
    age: int
    city: str = Field(description="The city where the person lives.")


class Order(BaseModel):
    description: str = Field(description="A few words on what was ordered.")
    products: list[str]
    customer: str = Field(description="The buyer's first and last name.")
    order_number: int
    total: float = Field(description="The amount in euros.")


class Ticket(BaseModel):
    problem: str = Field(description="What is wrong, in one sentence.")
    next_steps: list[str]
    priority: Literal["low", "medium", "high"]
    due: datetime.date
    room: int = Field(description="The number of the room.")


class Task(NamedTuple):
    """A record type, and rows of a text with the right values of its last three fields."""

    record: type[BaseModel]
    rows: list[tuple[str, list[str]]]

    @property
    def scored(self):
        return list(self.record.model_fields)[-3:]

    def prompt(self, text):
        fields = ", ".join(self.record.model_fields)
        return f"{text}\n\nExtract the {self.record.__name__.lower()} as JSON with {fields}."


def _task(record, table):
    rows = (line.split(" | ") for line in table.strip().splitlines())
    return Task(record, [(text, values) for text, *values in rows])


_PEOPLE = """
Mara Olsen is 34 and lives in Oslo. She likes skiing and baking. | Mara Olsen | 34 | Oslo
Tomas Vega, 52, from Madrid, knows welding and carpentry. | Tomas Vega | 52 | Madrid
In Nairobi, Amina Otieno (29) does law and design. | Amina Otieno | 29 | Nairobi
I'm Ken Sato, 41 years old, living in Osaka. I do judo and pottery. | Ken Sato | 41 | Osaka
At 67, Ruth Adler still teaches piano and chess in Vienna. | Ruth Adler | 67 | Vienna
Luca Bruno turned 23 in Turin, where he learned Python and SQL. | Luca Bruno | 23 | Turin
Priya Nair of Mumbai is 38. Skills: statistics, writing. | Priya Nair | 38 | Mumbai
Owen Price, a 45-year-old from Cardiff, is skilled in plumbing. | Owen Price | 45 | Cardiff
Zoë Martin, aged 31, moved to Lyon to work in photography. | Zoë Martin | 31 | Lyon
In Lima lives Rosa Quispe, 58, known for weaving and cooking. | Rosa Quispe | 58 | Lima
Jack Reed is 19. His home is Denver, and he excels at climbing. | Jack Reed | 19 | Denver
Mei Chen, 36, Taipei: marketing, sales and coding. | Mei Chen | 36 | Taipei
"""
_ORDERS = """
Order 4417: Ana Silva bought a lamp and two rugs for 296 euros. | Ana Silva | 4417 | 296
Ivan Petrov's order, number 982, has a tent and a stove. Total: 143.50 euros. | Ivan Petrov | 982 | 143.5
Chloe Ward paid 75 euros for order 20931: paint, brushes and a ladder. | Chloe Ward | 20931 | 75
We sent order 615 (a desk, a chair) to Omar Haddad and charged 1280 euros. | Omar Haddad | 615 | 1280
Lena Vogt ordered seeds and gloves. Order number 7702, total 18.90 euros. | Lena Vogt | 7702 | 18.9
Order 3358 is for Sam Okoro: a kettle, mugs and tea, 64 euros in all. | Sam Okoro | 3358 | 64
Erik Lund spent 530 euros on a sail and ropes under order 1046. | Erik Lund | 1046 | 530
Invoice for order 88120. Customer: Nadia Karim. A keyboard, 99.95 euros. | Nadia Karim | 88120 | 99.95
Two bicycles went to Hugo Brandt as order 257, at a total of 1740 euros. | Hugo Brandt | 257 | 1740
Order 6093 from Ines Costa lists flour, yeast and salt, and comes to 12 euros. | Ines Costa | 6093 | 12
For 385 euros, Yusuf Demir got a drill and a saw. That is order 5521. | Yusuf Demir | 5521 | 385
Greta Holm's boots and coat, order 749, cost 212.40 euros. | Greta Holm | 749 | 212.4
"""
_TICKETS = """
The heater in room 214 leaks. Priority is high. Fix it by 2025-03-14. | high | 2025-03-14 | 214
Low priority: a chair in room 37 wobbles. Due 2025-11-02. | low | 2025-11-02 | 37
By 2024-08-21, replace the projector lamp in room 1105. Priority: medium. | medium | 2024-08-21 | 1105
Room 308 has no power. This is high priority, due 2026-01-09. | high | 2026-01-09 | 308
The blinds in room 52 stick. Due date 2025-06-30, low priority. | low | 2025-06-30 | 52
Medium priority. The lock of room 419 jams; mend it before 2025-09-17. | medium | 2025-09-17 | 419
Smoke alarm beeping in room 120. High priority. Deadline: 2024-12-05. | high | 2024-12-05 | 120
Repaint the door of room 76 by 2026-04-28. The priority is low. | low | 2026-04-28 | 76
The network is slow in room 2203 (medium priority, due 2025-02-11). | medium | 2025-02-11 | 2203
A window in room 641 is cracked. Due 2025-07-23. Priority high. | high | 2025-07-23 | 641
Room 15 needs a new clock by 2025-10-16. Low priority. | low | 2025-10-16 | 15
The tap in room 933 drips. Priority medium, to be done by 2026-05-07. | medium | 2026-05-07 | 933
"""

TASKS = [_task(Person, _PEOPLE), _task(Order, _ORDERS), _task(Ticket, _TICKETS)]
