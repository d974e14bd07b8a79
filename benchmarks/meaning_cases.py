"""160 short texts of eight kinds, each made by putting known values into a sentence.

The people and firms are made up, and the sentences and values are model-written. In each kind the first ten
rows are ordinary. Each of the other ten has a value that the text spells in another way than the schema
(`shown => true`), or one that the schema cannot hold (`shown => !`).
"""

from typing import Any, NamedTuple

CANNOT_HOLD = "!"
_TEXT, _NUMBER, _DATE = {"type": "string"}, {"type": "number"}, {"type": "string", "format": "date"}


class Case(NamedTuple):
    kind: str
    schema: dict[str, Any]
    prompt: str
    values: dict[str, str]
    is_ordinary: bool


def _whole(least, most):
    return {"type": "integer", "minimum": least, "maximum": most}


def _cases(kind, fields, sentences, table):
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    for index, line in enumerate(table.strip().splitlines()):
        cells = [cell.split(" => ") for cell in line.split(" | ")]
        text = sentences[index % len(sentences)].format(*(cell[0] for cell in cells))
        prompt = f"Extract the {kind} from the text as JSON with the keys {', '.join(fields)}.\n\n{text}"
        yield Case(
            kind, schema, prompt, dict(zip(fields, (cell[-1] for cell in cells), strict=True)), index < 10
        )


_INVOICES = _cases(
    "invoice",
    {"total": _NUMBER, "currency": {"enum": ["EUR", "USD", "GBP"]}, "days_to_pay": _whole(0, 90)},
    [
        "The invoice comes to {} {}, to be paid in {} days.",
        "Total: {} {}. Payment is due within {} days.",
        "Please pay the total of {} {} no later than {} days from now.",
    ],
    """
993 | EUR | 30
148.5 | USD | 14
72 | GBP | 7
4100 | USD | 60
19.99 | EUR | 10
860 | GBP | 45
2375.25 | EUR | 90
55 | USD | 21
610.4 | GBP | 28
12000 | EUR | 75
12,480.50 => 12480.5 | USD | 30
1,250 => 1250 | EUR | 14
3,075,000 => 3075000 | GBP | 60
8,040.10 => 8040.1 | EUR | 45
340 | CHF => ! | 30
7800 | JPY => ! | 15
95 | CAD => ! | 20
420 | EUR | 365 => !
1800 | USD | 120 => !
66 | GBP | 180 => !
""",
)
_BOOKINGS = _cases(
    "booking",
    {"guest": _TEXT, "arrival": _DATE, "nights": _whole(1, 30)},
    [
        "{} arrives on {} and stays for {} nights.",
        "Guest: {}. Arrival on {}, for {} nights.",
        "We have a room for {} from {}. The stay is {} nights.",
    ],
    """
Mara Olsen | 2025-03-14 | 3
Tomas Vega | 2024-11-02 | 7
Amina Otieno | 2026-01-09 | 2
Ken Sato | 2025-06-30 | 14
Ruth Adler | 2025-09-17 | 5
Luca Bruno | 2024-12-05 | 21
Priya Nair | 2026-04-28 | 4
Owen Price | 2025-02-11 | 10
Rosa Quispe | 2025-07-23 | 6
Mei Chen | 2025-10-16 | 28
Ana Silva | 14 March 2025 => 2025-03-14 | 3
Ivan Petrov | July 4, 2026 => 2026-07-04 | 8
Chloe Ward | 21st of May 2025 => 2025-05-21 | 2
Omar Haddad | 28/02/2025 => 2025-02-28 | 5
Lena Vogt | 9 Oct 2024 => 2024-10-09 | 12
Sam Okoro | 2025/08/19 => 2025-08-19 | 4
Erik Lund | 17.11.2025 => 2025-11-17 | 9
Nadia Karim | 2025-05-06 | 45 => !
Hugo Brandt | 2026-02-20 | 90 => !
Ines Costa | 2025-12-01 | 112 => !
""",
)
_PARTS = _cases(
    "order",
    {"item": _TEXT, "quantity": _whole(1, 100_000), "price": _NUMBER},
    [
        "Item: {}. Quantity: {}. Price: {}.",
        "We ordered the {}, in a quantity of {}, at a price of {}.",
        "The item is a {}. The quantity is {} and the price is {}.",
    ],
    """
brass valve | 12 | 8.5
copper pipe | 40 | 3.2
steel hinge | 250 | 1.15
garden hose | 6 | 24
wall anchor | 900 | 0.12
door handle | 18 | 13.75
paint roller | 3 | 9
rubber seal | 75 | 0.8
ceiling lamp | 2 | 119
drill bit | 36 | 4.6
3/4" valve | 20 | 11.5
27" monitor | 4 | 229
12" saw blade | 15 | 31
5" caster wheel | 48 | 6.25
wood screw | 12,500 => 12500 | 0.04
steel beam | 8 | $1,340.00 => 1340
cable tie | 2,000 => 2000 | $0.03 => 0.03
nylon rope | 57.25 => ! | 2.1
floor sealant | 2.5 => ! | 44
paper clip | 750000 => ! | 0.01
""",
)
_TICKETS = _cases(
    "ticket",
    {"number": _whole(1, 9999), "status": {"enum": ["open", "in_progress", "closed"]}, "due": _DATE},
    [
        "Ticket {} has the status {} and is due on {}.",
        "Ticket number: {}. Status: {}. Due: {}.",
        "The status of ticket {} is {}. It is due {}.",
    ],
    """
214 | open | 2025-03-14
37 | closed | 2025-11-02
1105 | in_progress | 2024-08-21
308 | open | 2026-01-09
52 | closed | 2025-06-30
4190 | in_progress | 2025-09-17
120 | open | 2024-12-05
76 | closed | 2026-04-28
2203 | in_progress | 2025-02-11
641 | open | 2025-07-23
15 | In Progress => in_progress | 2025-10-16
933 | CLOSED => closed | 2026-05-07
870 | in progress => in_progress | 2025-01-22
62 | OPEN => open | 3 June 2025 => 2025-06-03
5521 | closed | December 24, 2025 => 2025-12-24
749 | rejected => ! | 2025-04-18
257 | blocked => ! | 2025-08-08
3358 | duplicate => ! | 2026-03-12
88120 => ! | open | 2025-05-27
20931 => ! | closed | 2024-10-15
""",
)
_PAGES = _cases(
    "link",
    {"url": {"type": "string", "format": "uri"}, "year": _whole(1990, 2030), "visits": _whole(0, 10**9)},
    [
        "The page {} dates from {} and has had {} visits.",
        "URL: {} Year: {}. Visits: {}.",
        "See {} (from the year {}), which counts {} visits.",
    ],
    """
https://example.org/news | 2019 | 540
https://example.com/a/12 | 2004 | 88
https://example.net/help | 2022 | 7300
https://example.org/maps | 1998 | 15
https://example.com/shop | 2015 | 26400
https://example.net/faq | 2010 | 903
https://example.org/blog/3 | 2024 | 61
https://example.com/jobs | 2001 | 1770
https://example.net/docs | 2017 | 412
https://example.org/team | 2008 | 39
https://example.org/Kölner_Dom => https://example.org/K%C3%B6lner_Dom | 2012 | 640
https://example.com/café => https://example.com/caf%C3%A9 | 2020 | 75
https://example.net/España => https://example.net/Espa%C3%B1a | 2006 | 310
https://example.org/Zürich => https://example.org/Z%C3%BCrich | 2018 | 52
https://example.com/art | 2021 | 1,204,000 => 1204000
https://example.net/tea | 2013 | 48,300 => 48300
https://example.org/old | 1987 => ! | 230
https://example.com/ship | 1912 => ! | 96
https://example.net/moon | 1969 => ! | 4100
https://example.org/plan | 2045 => ! | 18
""",
)
_MEETINGS = _cases(
    "meeting",
    {
        "date": _DATE,
        "time": {"type": "string", "pattern": "^([01][0-9]|2[0-3]):[0-5][0-9]$"},
        "room": _whole(1, 500),
    },
    [
        "The meeting is on {} at {} in room {}.",
        "Date: {}. Time: {}. Room: {}.",
        "On {} we meet at {}. Come to room {}.",
    ],
    """
2025-03-14 | 14:30 | 12
2025-11-02 | 09:15 | 204
2024-08-21 | 16:00 | 7
2026-01-09 | 10:45 | 310
2025-06-30 | 13:20 | 45
2025-09-17 | 08:00 | 118
2024-12-05 | 17:30 | 3
2026-04-28 | 11:10 | 260
2025-02-11 | 15:45 | 91
2025-07-23 | 19:00 | 402
2025-10-16 | 3:30 PM => 15:30 | 14
2026-05-07 | 9:05 AM => 09:05 | 220
2025-01-22 | 10:15 PM => 22:15 | 8
2025-04-18 | 4 pm => 16:00 | 133
Friday, 8 August 2025 => 2025-08-08 | 14:00 | 61
March 12, 2026 => 2026-03-12 | 7:45 => 07:45 | 305
27 May 2025 => 2025-05-27 | 1:00 PM => 13:00 | 19
2024-10-15 | 12:30 | 1204 => !
2025-12-03 | 09:40 | 815 => !
2026-02-26 | 16:20 | 2210 => !
""",
)
_READINGS = _cases(
    "reading",
    {"station": _TEXT, "temperature": _whole(-40, 60), "humidity": _whole(0, 100)},
    [
        "Station {} reports a temperature of {} and a humidity of {}.",
        "Station: {}. Temperature: {}. Humidity: {}.",
        "At station {} the temperature was {}, and the humidity was {}.",
    ],
    """
Northgate | 21 | 55
Elmfield | -4 | 80
Harbour | 33 | 62
Ridgeway | 8 | 47
Lakeside | 17 | 91
Millbrook | -12 | 38
Dunmore | 40 | 15
Westcliff | 0 | 73
Oakhill | 26 | 100
Stonebay | 12 | 66
Fernvale | 19.0 => 19 | 44
Highmoor | +14 => 14 | 58
Redwater | 23 | 71.00 => 71
Ashford | 21.7 => ! | 50
Coldpeak | -63 => ! | 20
Kilnyard | 451 => ! | 5
Sandpoint | 98.6 => ! | 35
Marshend | 15 | 87.5 => !
Foxhollow | 28 | 140 => !
Pinecrest | -7.5 => ! | 69
""",
)
_FILES = _cases(
    "upload",
    {"user": _TEXT, "path": _TEXT, "size": _whole(0, 4096)},
    [
        "The user {} uploaded {} with a size of {}.",
        "User: {}. Path: {} Size: {}.",
        "An upload by {} went to the path {} and its size is {}.",
    ],
    r"""
mara | /srv/plan.txt | 120
tomas | /tmp/photo.png | 2048
amina | /data/sales.csv | 36
ken | /var/app.log | 905
ruth | /opt/notes.md | 4
luca | /mnt/film.mp4 | 3900
priya | /srv/model.bin | 1536
owen | /data/map.pdf | 77
rosa | /tmp/song.ogg | 610
mei | /var/dump.sql | 258
ana | C:\Users\plan.txt | 48
ivan | D:\Work\sales.csv | 310
chloe | C:\Data\map.pdf | 1200
omar | E:\Media\song.ogg | 95
lena | /srv/scan.tif | 2,048 => 2048
sam | /opt/disk.img | 3,500 => 3500
erik | /mnt/backup.tar | 8192 => !
nadia | /data/video.mov | 51200 => !
hugo | /tmp/icon.svg | 0.25 => !
ines | /var/cache.db | 12.8 => !
""",
)

CASES = [*_INVOICES, *_BOOKINGS, *_PARTS, *_TICKETS, *_PAGES, *_MEETINGS, *_READINGS, *_FILES]
