"""Short texts about made-up people, with the fields to extract. Texts and labels are model-written."""

from typing import NamedTuple


class Case(NamedTuple):
    text: str
    name: str
    age: int
    city: str
    skills: tuple[str, ...]


_TABLE = """
Mara Olsen is 34 and lives in Oslo. She likes skiing and baking. | Mara Olsen | 34 | Oslo | skiing, baking
Tomas Vega, 52, from Madrid, knows welding and carpentry. | Tomas Vega | 52 | Madrid | welding, carpentry
In Nairobi, Amina Otieno (29) does law and design. | Amina Otieno | 29 | Nairobi | law, design
I'm Ken Sato, 41 years old, living in Osaka. I do judo and pottery. | Ken Sato | 41 | Osaka | judo, pottery
At 67, Ruth Adler still teaches piano and chess in Vienna. | Ruth Adler | 67 | Vienna | piano, chess
Luca Bruno turned 23 in Turin, where he learned Python and SQL. | Luca Bruno | 23 | Turin | Python, SQL
Priya Nair of Mumbai is 38. Skills: statistics, writing. | Priya Nair | 38 | Mumbai | statistics, writing
Owen Price, a 45-year-old from Cardiff, is skilled in plumbing. | Owen Price | 45 | Cardiff | plumbing
Zoë Martin, aged 31, moved to Lyon to work in photography. | Zoë Martin | 31 | Lyon | photography
In Lima lives Rosa Quispe, 58, known for weaving and cooking. | Rosa Quispe | 58 | Lima | weaving, cooking
Jack Reed is 19. His home is Denver, and he excels at climbing. | Jack Reed | 19 | Denver | climbing
Nadia Karim (Cairo, 27) speaks French and writes Java. | Nadia Karim | 27 | Cairo | French, Java
Erik Lund, 63, left Malmo and now teaches sailing in Bergen. | Erik Lund | 63 | Bergen | sailing
Mei Chen, 36, Taipei: marketing, sales and coding. | Mei Chen | 36 | Taipei | marketing, sales, coding
With 20 years of nursing behind him, Sam Okoro, 48, lives in Lagos. | Sam Okoro | 48 | Lagos | nursing
Ana Silva is a 25-year-old in Porto who knows drawing and dance. | Ana Silva | 25 | Porto | drawing, dance
Ivan Petrov lives in Sofia. He is 55. Skills: driving, fishing. | Ivan Petrov | 55 | Sofia | driving, fishing
Meet Chloe Ward, 30, from Perth. She does surfing and editing. | Chloe Ward | 30 | Perth | surfing, editing
Omar Haddad has 3 children, is 44, and does tailoring in Amman. | Omar Haddad | 44 | Amman | tailoring
Lena Vogt, 72, of Bremen, excels at gardening and singing. | Lena Vogt | 72 | Bremen | gardening, singing
"""

CASES = [
    Case(text, name, int(age), city, tuple(skills.split(", ")))
    for text, name, age, city, skills in (line.split(" | ") for line in _TABLE.strip().splitlines())
]
